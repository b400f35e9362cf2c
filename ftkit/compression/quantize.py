"""fastText's `quantize`: optional pruning and retraining, then product quantization."""

from dataclasses import replace

import numpy as np

from ftkit.compression import pruning
from ftkit.compression.linear import quantize_linear_model
from ftkit.compression.out_of_core import compute_squared_norms
from ftkit.compression.quantizers import QuantizerConfig, encode_rows, quantize_table
from ftkit.errors import OptionError
from ftkit.log import logger, warn
from ftkit.model.buckets import Buckets
from ftkit.model.embedder import Embedder
from ftkit.model.weights import Weights
from ftkit.options import Options
from ftkit.options.spec import MAX_INT32
from ftkit.text.sources import Input, resolve_paths
from ftkit.training import loop, warm_start
from ftkit.training.decisions import drop_predictions, log_dropped_predictions

RETRAINING_LEARNING_RATE = 0.05


def quantize_with_shared_codebook(weights: Weights, config: QuantizerConfig) -> Weights:
    """Quantize words and n-grams with the same centroids, as the one matrix of a .ftz needs."""
    word_count, ngram_count = weights.vocabulary.word_count, len(weights.ngram_rows)
    embedder, zero_row = Embedder(weights), word_count + ngram_count

    def read_rows(rows: np.ndarray) -> np.ndarray:
        word_ids = rows[rows < word_count]
        words = weights.word_rows.read_rows(word_ids)
        words = embedder.solve_word_rows(word_ids, words) if weights.precomposed_words else words
        ngram_ids = rows[(rows >= word_count) & (rows < zero_row)] - word_count
        zeros = np.zeros((np.count_nonzero(rows == zero_row), weights.dim), np.float32)
        return np.concatenate([words, weights.ngram_rows.read_rows(ngram_ids), zeros])

    table = encode_rows(read_rows, zero_row + 1, weights.dim, config)
    buckets, ngram_rows = weights.buckets, np.arange(word_count, zero_row)
    if not buckets.pruned:  # then the format needs a row for every bucket
        bucket_rows = np.full(weights.options.bucket, zero_row)
        bucket_rows[buckets.get_bucket_ids(ngram_count)] = ngram_rows
        buckets, ngram_rows = Buckets(), bucket_rows
    return replace(
        weights,
        word_rows=table[:word_count],
        ngram_rows=table[ngram_rows],
        buckets=buckets,
        precomposed_words=False,
    )


def _prune_classifier_rows(weights: Weights, cutoff: int) -> Weights:
    """Keep the rows of largest norm, as fastText does."""
    scores = pruning.compute_input_norms(weights)
    if weights.options.optimizer != "sgd":  # AdaGrad gives rare rows large norms too
        scores *= np.sqrt(pruning.count_input_uses(weights))
    scores[pruning.find_end_of_line_ids(weights)] = np.inf
    return pruning.prune_classifier(weights, pruning.select_top_rows(scores, cutoff), pruned=True)


def _prune_vector_rows(weights: Weights, cutoff: int) -> Weights:
    """Keep the most frequent words, with their vectors unchanged, and the best n-gram rows."""
    vocabulary, ngram_rows = weights.vocabulary, weights.ngram_rows
    word_count = min(vocabulary.word_count, max(cutoff // 2, cutoff - len(ngram_rows), 1))
    scores = compute_squared_norms(ngram_rows) * pruning.count_row_uses(weights)
    rows = pruning.select_top_rows(scores, cutoff - word_count)
    ngrams = pruning.PrunedTable(weights, rows, pruned=True)
    read_vectors = Embedder(weights).embed_word_ids
    return replace(
        weights,
        vocabulary=vocabulary.select_words(np.arange(word_count)),
        word_rows=encode_rows(read_vectors, word_count, weights.dim, QuantizerConfig()),
        ngram_rows=ngram_rows[ngrams.source_rows],
        buckets=ngrams.buckets,
        precomposed_words=True,
    )


def _retrain_classifier(weights: Weights, options: Options, source: Input) -> Weights:
    options = replace(
        options.with_defaults(lr=RETRAINING_LEARNING_RATE, optimizer="sgd"),
        minCount=MAX_INT32,  # no word or label joins the pruned vocabulary
        minCountLabel=MAX_INT32,
        explicit_options=options.explicit_options | {"lr", "optimizer", "minCount"},
    )
    options = warm_start.resolve_continue_options(options, weights, "the model")
    return replace(loop.train_weights(source, options, weights), options=weights.options)


def _quantize_linear_classifier(weights: Weights, options: Options) -> Weights:
    names = [f"-{name}" for name in ("retrain", "qnorm", "qout") if getattr(options, name)]
    if names := names + ["-dsub"] * (options.dsub != Options.dsub):
        logger.info(f"A linear classifier is quantized without {', '.join(names)}")
    return quantize_linear_model(weights, options.cutoff)


def quantize_model(weights: Weights, options: Options, source: Input | None = None) -> Weights:
    """Quantize `weights`. Only `options.retrain` reads the training text, `source`."""
    small = _quantize_weights(
        weights if weights.linear else drop_predictions(weights), options, source
    )
    log_dropped_predictions(weights, small)
    return small


def _quantize_weights(weights: Weights, options: Options, source: Input | None) -> Weights:
    is_supervised = weights.options.task.is_supervised
    if options.retrain:
        if not is_supervised:
            raise OptionError(
                "-retrain is for classifiers; `shrink` refits word vectors without text"
            )
        if source is None:
            raise OptionError("-retrain needs the training text, as -input")
        resolve_paths(source)
    weights.verify_checksums()
    weights = replace(weights, checkpoint_state={})
    if weights.linear:
        return _quantize_linear_classifier(weights, options)
    if 0 < options.cutoff < weights.input_row_count:
        prune_rows = _prune_classifier_rows if is_supervised else _prune_vector_rows
        weights = prune_rows(weights, options.cutoff)
        if options.retrain and source is not None:
            weights = _retrain_classifier(weights, options, source)
    elif options.retrain:
        warn("-retrain does nothing unless -cutoff removes rows")
    elif 2 * len(weights.ngram_rows) < weights.options.bucket and not weights.buckets.pruned:
        logger.info(
            "Without -cutoff, a .ftz has a row for every bucket; "
            "-cutoff or `shrink` makes a far smaller file"
        )
    output = weights.output if is_supervised else None
    if options.qout and output is not None:
        output = quantize_table(output, QuantizerConfig("pq", 2, options.qnorm))
    config = QuantizerConfig("pq", options.dsub, options.qnorm)
    return replace(quantize_with_shared_codebook(weights, config), output=output)
