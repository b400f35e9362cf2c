"""Resume an embedding model's checkpoint that a release with other defaults saved.

Version 1 stored every token, inferred other options, and counted a `-continue` classifier's
synthetic examples as input text. So the resumed run takes its inferred options, its vocabulary
(whose counts define the Huffman tree) and its buckets from the checkpoint. This applies to every
version's checkpoints, because a migrated run saves its own.
"""

from dataclasses import replace

import numpy as np

from ftkit.model.buckets import lookup_rows
from ftkit.model.tables import EmbeddingTable
from ftkit.model.weights import Weights
from ftkit.options import Options
from ftkit.text.corpus import Corpus
from ftkit.text.normalize import get_normalizer
from ftkit.text.string_array import StringArray
from ftkit.text.vocabulary import Vocabulary
from ftkit.training.protocol import Trainer

INFERRED_OPTIONS = ("architecture", "optimizer", "epoch", "dropout", "minn", "maxn", "bucket")


def is_dense_run(checkpoint: Weights) -> bool:
    """Whether the run trains dense matrices, with SGD or AdaGrad, as all of version 1's did."""
    return not checkpoint.options.is_linear and checkpoint.options.optimizer != "linear"


def reset_ignored_settings(checkpoint: Weights, options: Options) -> Weights:
    """Version 1 stored `-wordNgrams` for word vectors, which ignore it."""
    saved = checkpoint.options
    if saved.task.is_supervised or options.continueFrom:
        return checkpoint
    bucket_count = saved.bucket if saved.maxn else 0
    return replace(checkpoint, options=replace(saved, wordNgrams=1, bucket=bucket_count))


def inherit_inferred_options(options: Options, checkpoint: Weights) -> Options:
    """Give a classifier's unset options the values that the run of `checkpoint` inferred."""
    if not (options.task.is_supervised and checkpoint.options.task.is_supervised):
        return options
    names = INFERRED_OPTIONS if is_dense_run(checkpoint) else ("architecture",)
    values = {name: getattr(checkpoint.options, name) for name in names}
    if values.get("bucket") == 0:  # a model without n-grams stores 0, whatever its -bucket was
        del values["bucket"]
    options = options.with_defaults(**values)
    options.validate()
    return replace(options, explicit_options=options.explicit_options.union(values))


def matches_replayed_input(corpus: Corpus, initial: Weights, saved: Vocabulary) -> bool:
    """Whether `saved` can be the vocabulary of `initial`, `corpus` and synthetic examples.

    Version 1's examples are not reproduced, so only the counts of entries that they could not
    contain are compared. They were sampled from the words of `initial`, and then normalized.
    """
    if (
        saved.token_count <= initial.vocabulary.token_count + corpus.token_count
        or saved.terminated_entries != corpus.vocabulary.terminated_entries
    ):
        return False
    is_new = initial.vocabulary.table.lookup_ids(saved.entries) < 0
    if normalizer := get_normalizer(initial.options.normalize, initial.options.label):
        text = normalizer.normalize_chunk(
            initial.vocabulary.word_texts.to_terminated_bytes(ord("\n"))
        )
        tokens = StringArray.from_terminated_bytes(b"\0".join([*text.split(), b""]), 0)
        ids = saved.table.lookup_ids(tokens)
        is_new[ids[ids >= 0]] = False
    return np.array_equal(saved.counts[is_new], corpus.counts[: len(saved)][is_new])


def align_ngram_rows(checkpoint: Weights, trainer: Trainer) -> Weights:
    """Return `checkpoint` with the buckets of `trainer`, which has the same vocabulary.

    A bucket that had no row gets zeros, and the trainer's initial accumulator.
    """
    weights = trainer.export_weights()
    if np.array_equal(weights.buckets.ids, checkpoint.buckets.ids):  # type: ignore[arg-type]
        return checkpoint
    bucket_ids = weights.buckets.get_bucket_ids(len(weights.ngram_rows))
    arrays = dict(checkpoint.checkpoint_state)
    if len(saved_accumulator := arrays.get("input_history", np.empty(0))):
        word_count, rows = (
            weights.vocabulary.word_count,
            lookup_rows(checkpoint.hashing, bucket_ids),
        )
        accumulator = arrays["input_history"] = trainer.get_state().arrays["input_history"].copy()
        accumulator[:word_count] = saved_accumulator[:word_count]
        accumulator[word_count:][rows >= 0] = saved_accumulator[word_count + rows[rows >= 0]]
    return replace(
        checkpoint,
        ngram_rows=EmbeddingTable.from_matrix(checkpoint.read_buckets(bucket_ids)),
        buckets=weights.buckets,
        checkpoint_state=arrays,
    )
