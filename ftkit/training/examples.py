"""The index of a labeled corpus's examples, and their validation."""

import re
from dataclasses import dataclass

import numpy as np

from ftkit.errors import InputError
from ftkit.kernels.training.example_index import find_lines
from ftkit.log import logger, warn
from ftkit.options import Options
from ftkit.tasks import REGRESSION
from ftkit.text.corpus import Corpus
from ftkit.text.labels import warn_similar_labels
from ftkit.text.string_array import partition_by_cost
from ftkit.text.targets import Targets
from ftkit.text.vocabulary import decode_entries

HASH_CHUNK_TOKENS = 1 << 16
LABEL_HASH_BITS = 24  # holds the sum of 256 hashes of 16 bits
MIN_DISTINCT_TEXTS = 20  # to hold out unseen texts; fewer would give no usable estimate
MAX_LINE_LABELS = 200  # unless the corpus has more distinct labels
MIN_NUMERIC_LABELS = 6  # fewer values are plausible as classes
NUMBER = re.compile(r"[-+]?\d*[.,]?\d+(?:[eE][-+]?\d+)?")
NONZERO_FRACTION = re.compile(r"[.,]\d*[1-9]")


@dataclass(frozen=True, eq=False)
class ExampleIndex:
    """Example i is `corpus.ids[starts[i] : ends[i]]`: labels and words, then `</s>`."""

    corpus: Corpus
    starts: np.ndarray
    ends: np.ndarray
    label_counts: np.ndarray
    synthetic_count: int = 0  # the last examples, whose word n-grams are random and get no rows

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, indices: np.ndarray | slice) -> ExampleIndex:
        return ExampleIndex(
            self.corpus, self.starts[indices], self.ends[indices], self.label_counts[indices]
        )

    @property
    def word_counts(self) -> np.ndarray:
        return self.ends - self.starts - self.label_counts - 1

    def get_targets(self) -> Targets:
        """Return the numbers of these examples, which must be lines of the input."""
        if (targets := self.corpus.targets) is None:
            return Targets(len(self))
        line_ends = np.flatnonzero(self.corpus.ids == self.corpus.end_of_line_id)
        return targets[line_ends.searchsorted(self.starts)]

    def gather_ids(self) -> np.ndarray:
        """Return the examples' token ids, concatenated."""
        lengths = self.ends - self.starts
        offsets = np.repeat(self.ends - lengths.cumsum(), lengths)
        return self.corpus.ids[offsets + np.arange(len(offsets))]

    def _hash_examples(self) -> np.ndarray:
        """Return sums of token hashes: the labels' in the low LABEL_HASH_BITS, the words' above."""
        hashes = np.random.default_rng(0).integers(2**64, size=len(self.corpus.tokens), dtype="u8")
        hashes <<= LABEL_HASH_BITS
        hashes[self.corpus.label_ids] >>= 48
        sums, lengths = np.empty(len(self), np.uint64), self.ends - self.starts
        for chunk in partition_by_cost(lengths, HASH_CHUNK_TOKENS):
            offsets = lengths[chunk].cumsum() - lengths[chunk]
            sums[chunk] = np.add.reduceat(hashes.take(self[chunk].gather_ids()), offsets)
        return sums

    def find_originals(self) -> np.ndarray:
        """Return, for each example, the index of the first one with the same words in any order.

        A text with conflicting labels was observed several times, not copied, so each of its
        examples is an original. So is every example if there are under MIN_DISTINCT_TEXTS texts.
        """
        hashes = self._hash_examples()
        _, firsts, groups = np.unique(
            hashes >> LABEL_HASH_BITS, return_index=True, return_inverse=True
        )
        is_independent = np.full(len(firsts), len(firsts) < MIN_DISTINCT_TEXTS)
        is_independent[groups[hashes != hashes[firsts[groups]]]] = True
        return np.where(is_independent[groups], np.arange(len(self)), firsts[groups])

    def as_text(self) -> bytes:
        """Return the examples in fastText's format, one per line."""
        text = self.corpus.tokens[self.gather_ids()].to_terminated_bytes(ord(" "))
        return text.replace(b" </s> ", b"\n")


def index_examples(corpus: Corpus, options: Options, first_line_preview: str = "") -> ExampleIndex:
    """Index the lines that have both a label and text, and warn about the others.

    Raises `InputError` if no classifier can be learned from them.
    """
    vocabulary, line_count = corpus.vocabulary, corpus.counts[corpus.end_of_line_id]
    ends, label_counts = np.empty(line_count, np.int64), np.empty(line_count, np.int32)
    find_lines(
        corpus.ids,
        corpus.end_of_line_id,
        vocabulary.word_count,
        vocabulary.label_count,
        ends,
        label_counts,
    )
    lines = ExampleIndex(corpus, np.concatenate([[0], ends[:-1]]), ends, label_counts)
    has_label, has_text = label_counts > 0, lines.word_counts > 0
    labels = decode_entries(vocabulary.label_texts)
    min_count = options.minCountLabel
    qualifier = f" used {min_count} times (-minCountLabel)" if min_count > 1 else ""
    targets, is_regression = corpus.targets or Targets(line_count), options.task is REGRESSION
    if is_regression and targets.values is None:
        raise InputError("-loss mse needs a table, with -textField and -targetField")
    if not has_label.any():
        hint = (
            "check -labelField"
            if options.textField
            else f"a label starts with {options.label} (-label); "
            "for a table, give -textField and -labelField"
        )
        raise InputError(f"found no labels{qualifier} in {first_line_preview}; {hint}")
    if len(labels) == 1 and not is_regression:
        raise InputError(
            f"the only label{qualifier} is {labels[0]}; a classifier needs lines of two or more"
        )
    if not (has_label & has_text).any():
        raise InputError(f"no line has both a label and text, as in {first_line_preview}")
    if label_counts.max() > max(MAX_LINE_LABELS, len(labels)) or (
        line_count == 1 and label_counts[0] > len(labels)
    ):
        raise InputError(
            f"one line has {label_counts.max():,} labels, so its line ends seem lost; "
            "put each example on a line of its own"
        )
    for is_skipped, reason in (
        (~has_label, f"no {options.label} label{qualifier}"),
        (has_label & ~has_text, f"a {'target' if is_regression else 'label'} but no text"),
    ):
        if skipped_count := np.count_nonzero(is_skipped):
            warn(f"skipped {skipped_count:,} of {line_count:,} lines, which have {reason}")
    is_used = has_label & has_text
    if targets.weights is not None and not (is_used := is_used & (targets.weights > 0)).any():
        raise InputError("every example has the weight 0; at least one must be positive")
    if is_regression:
        return lines[is_used]
    warn_similar_labels(labels)
    _warn_numeric_labels([label.removeprefix(options.label) for label in labels])
    logger.info(f"Number of labels: {len(labels)}")
    return lines[is_used]


def _warn_numeric_labels(names: list[str]) -> None:
    """Integers are usually class ids, but numbers with fractions are usually scores."""
    numbers = list(filter(NUMBER.fullmatch, names))
    fraction = next(filter(NONZERO_FRACTION.search, numbers), None)
    if fraction and len(numbers) >= max(MIN_NUMERIC_LABELS, 0.9 * len(names)):
        warn(
            f"the labels are decimal numbers, such as {fraction}, and are learned as "
            f"{len(names):,} unordered classes; to predict a number, use -targetField"
        )
