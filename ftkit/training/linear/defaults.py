"""When a classifier is linear, and its hyperparameters, inferred from its examples."""

from dataclasses import replace

import numpy as np

from ftkit.errors import OptionError
from ftkit.options import Options, get_flag
from ftkit.tasks import REGRESSION, Loss
from ftkit.training.examples import ExampleIndex
from ftkit.training.linear.estimator import LOSS_SETTINGS

EMBEDDING_OPTIONS = ("dim", "optimizer", "pretrainedVectors")
NORMALIZATION = "nfkc,lower,spaces,punctuation,cjk"
MINN, MAXN = 2, 5
MIN_EPOCHS, MAX_EPOCHS = 3, 6
FEW_EXAMPLES, FEW_EXAMPLES_PER_LABEL = 125_000, 500  # each doubling above either saves an epoch
DROPOUT = 0.3
MIN_DROPOUT_WORDS, MIN_DROPOUT_EXAMPLES = 100, 4000  # shorter or fewer texts lose accuracy
MIN_MULTI_LABEL_FRACTION = 0.05  # of the examples, for one-vs-all
MAX_PROBABILITY_SUM_ERROR = 0.1  # soft labels are often rounded
MAX_RATE_LABELS = 2000  # the learning rate grows as the fourth root of the label count, up to here
MIN_BUCKETS, MAX_BUCKETS = 1 << 22, 1 << 25


def select_architecture(options: Options, has_distilled_vectors: bool = False) -> Options:
    """Choose the linear architecture unless an option needs fastText's, and set the defaults that
    must precede the reading of the text."""
    if not options.task.is_supervised:
        return replace(options, architecture="embedding")
    names = options.explicit_options - ({"pretrainedVectors"} if has_distilled_vectors else set())
    conflicts = [get_flag(name) for name in EMBEDDING_OPTIONS if name in names]
    conflicts += [f"-loss {options.loss}"] * (options.loss_type in (Loss.HS, Loss.NS))
    if not (conflicts or "lr" in options.explicit_options or options.export.format == "fasttext"):
        options = options.with_defaults(architecture="linear")
    if not options.is_linear:
        return options
    if conflicts:
        raise OptionError(f"{conflicts[0]} is for -architecture embedding, not linear")
    options = options.with_defaults(normalize=NORMALIZATION, optimizer="adagrad")
    if not options.bucket:
        return options
    options = options.with_defaults(wordNgrams=2, maxn=max(MAXN, options.minn))
    return options.with_defaults(minn=min(MINN, options.maxn))


def _compute_multi_label_fraction(examples: ExampleIndex) -> float:
    """Return the fraction of the examples whose labels are not one probability distribution."""
    totals = examples.label_counts
    if soft := examples.get_targets().soft_labels:
        sums = np.bincount(soft.line_indices, soft.probabilities, len(examples))
        totals = np.where(soft.counts, sums, totals)
    return float(np.mean(np.abs(totals - 1) > MAX_PROBABILITY_SUM_ERROR))


def infer_defaults(examples: ExampleIndex, options: Options) -> Options:
    corpus = examples.corpus
    ngram_count = len(corpus.ids) + int(corpus.tokens.lengths.sum())
    options = options.with_defaults(
        bucket=min(max(1 << (2 * ngram_count).bit_length(), MIN_BUCKETS), MAX_BUCKETS)
    )
    if options.task is REGRESSION:
        return options
    is_multi_label = _compute_multi_label_fraction(examples) >= MIN_MULTI_LABEL_FRACTION
    options = options.with_defaults(loss="ova" if is_multi_label else "softmax")
    label_factor = (min(corpus.vocabulary.label_count, MAX_RATE_LABELS) / 20) ** 0.25
    few_examples = min(corpus.vocabulary.label_count * FEW_EXAMPLES_PER_LABEL, FEW_EXAMPLES)
    doublings = np.log2(len(examples) / few_examples)
    is_long = np.median(examples.word_counts) >= MIN_DROPOUT_WORDS
    return options.with_defaults(
        lr=float(f"{LOSS_SETTINGS[options.loss_type].learning_rate * label_factor:.2g}"),
        epoch=int(np.clip(round(MAX_EPOCHS - doublings), MIN_EPOCHS, MAX_EPOCHS)),
        dropout=DROPOUT if is_long and len(examples) >= MIN_DROPOUT_EXAMPLES else 0.0,
    )
