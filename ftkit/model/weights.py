"""A model as plain data: the output of training, the content of a file, the input of queries."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ftkit.kernels.ngrams import Hashing
from ftkit.model.buckets import Buckets, lookup_rows
from ftkit.model.calibration import Calibration
from ftkit.model.decision_parameters import DecisionParameters
from ftkit.model.features import FeatureExtractor
from ftkit.model.sparse_table import SparseTable
from ftkit.model.tables import EmbeddingTable
from ftkit.options import POOLINGS, Options
from ftkit.tasks import REGRESSION, FeatureKind, Loss
from ftkit.text.vocabulary import Vocabulary

NO_TERM_COUNTS = np.empty(0, np.uint8)


class LinearParameters(NamedTuple):
    """What a linear classifier has in place of an output matrix. Its rows are label scores."""

    calibration: Calibration
    missing_scales: np.ndarray  # by FeatureKind: the scale of a feature with no row
    # Only `-continue` decodes it (training/linear/term_counts.py). Empty in a compressed model.
    term_counts: np.ndarray = NO_TERM_COUNTS
    slope: float = 1.0  # a regression model predicts intercept + slope * score, in float64
    intercept: float = 0.0


@dataclass(frozen=True, eq=False)
class Weights:
    options: Options
    vocabulary: Vocabulary
    word_rows: EmbeddingTable
    ngram_rows: EmbeddingTable
    buckets: Buckets
    output: EmbeddingTable | None  # word vectors need it only for further training
    precomposed_words: bool = False  # a known word's row is its vector, with no n-grams to add
    checkpoint_state: dict[str, np.ndarray] = field(default_factory=dict)
    linear: LinearParameters | None = None
    decisions: DecisionParameters | None = None
    pooling: str = ""  # the default for texts in every interface; "" leaves it to each command

    @cached_property
    def features(self) -> FeatureExtractor:
        return FeatureExtractor(self.options, self.buckets)

    @property
    def hashing(self) -> Hashing:
        return self.features.hashing

    @property
    def dim(self) -> int:
        return self.options.dim

    @property
    def output_count(self) -> int:
        vocabulary = self.vocabulary
        return vocabulary.label_count if self.options.task.is_supervised else vocabulary.word_count

    @property
    def is_float32(self) -> bool:
        return {self.word_rows.precision, self.ngram_rows.precision} == {"float32"}

    @property
    def is_quantized(self) -> bool:
        """Whether `quantize` or `shrink` has lowered the precision that training gave."""
        if isinstance(self.word_rows, SparseTable):
            return self.word_rows.is_quantized
        return not self.is_float32

    @property
    def has_weighted_pooling(self) -> bool:
        """Whether the default text vectors differ from fastText's."""
        return self.pooling not in ("", "mean")

    @property
    def input_row_count(self) -> int:
        """Rows of fastText's input matrix: the words, then every bucket that is not pruned."""
        ngram_count = len(self.ngram_rows) if self.buckets.pruned else self.options.bucket
        return self.vocabulary.word_count + ngram_count

    def verify_checksums(self) -> None:
        """Check the tables that loading did not, before they are read whole."""
        for table in self.word_rows, self.ngram_rows, self.output:
            if table is not None:
                table.verify_checksum()

    def read_input(self, rows: slice | np.ndarray) -> np.ndarray:
        """Return rows of fastText's input matrix. In `rows`, words must precede n-grams."""
        word_count = self.vocabulary.word_count
        rows = np.arange(rows.start, rows.stop) if isinstance(rows, slice) else rows
        words = self.word_rows.read_rows(rows[rows < word_count])
        ids = rows[rows >= word_count] - word_count
        ngrams = self.ngram_rows.read_rows(ids) if self.buckets.pruned else self.read_buckets(ids)
        return np.concatenate([words, ngrams]) if len(words) else ngrams

    def read_buckets(self, buckets: np.ndarray) -> np.ndarray:
        """Return the rows of `buckets`, with zeros for those that have none."""
        rows = lookup_rows(self.hashing, buckets)
        if (rows >= 0).all():
            return self.ngram_rows.read_rows(rows)
        out = np.zeros((len(rows), self.dim), np.float32)
        out[rows >= 0] = self.ngram_rows.read_rows(rows[rows >= 0])
        return out

    def _find_architecture_error(self) -> str | None:
        options = self.options
        is_sparse = [table.precision == "sparse" for table in (self.word_rows, self.ngram_rows)]
        if {*is_sparse, self.linear is not None} != {options.is_linear}:
            return f"its arrays are not those of the architecture {options.architecture}"
        if options.task is REGRESSION and not (
            self.linear
            and self.dim == 1
            and 0 < self.linear.slope < np.inf
            and np.isfinite(self.linear.intercept)
        ):
            return "a regression model needs one column, a positive slope and a finite intercept"
        if self.linear is None:
            has_output = self.output is not None or not options.task.is_supervised
            return None if has_output else "it is a classifier with no output matrix"
        shapes = [
            (array.dtype, *array.shape)
            for array in (self.linear.calibration.biases, self.linear.missing_scales)
        ]
        if shapes != [(np.float32, self.dim), (np.float32, len(FeatureKind))]:
            return "its biases or scales have the wrong type or length"
        slopes = self.linear.calibration.slopes
        if slopes.dtype != np.float32 or slopes.shape not in ((0,), (self.dim,)):
            return "its slopes have the wrong type or length"
        if not options.task.is_supervised or options.loss_type in (Loss.HS, Loss.NS):
            return f"a linear model cannot be {options.model} with the loss {options.loss}"
        return None if self.dim == self.output_count else "its dim is not its label count"

    def find_validation_error(self) -> str | None:
        """Return why kernels, which check no bounds, could not safely read this model, or None."""
        vocabulary, ids, options = self.vocabulary, self.buckets.ids, self.options
        entries = vocabulary.terminated_entries
        if (
            not 0 <= vocabulary.word_count <= len(vocabulary)
            or vocabulary.counts.min(initial=0) < 0
        ):
            return "its vocabulary's counts are out of range"
        if entries.count(0) != len(vocabulary) or entries[-1:].strip(b"\0"):
            return "its vocabulary does not have a count for each entry"
        if options.task.is_supervised and not vocabulary.label_count:
            return "it is a classifier with no labels"
        if error := self._find_architecture_error():
            return error
        if self.pooling not in ("", *(() if options.task.is_supervised else POOLINGS)):
            return f"its pooling {self.pooling!r} is unknown for {options.task.name}"
        if self.decisions and (error := self.decisions.find_validation_error(self.output_count)):
            return error
        if ids is not None and len(ids):
            if not 0 <= ids.min() <= ids.max() < options.bucket:
                return "a row belongs to a bucket that does not exist"
            if not (self.buckets.is_sorted or np.diff(np.sort(ids)).all()):
                return "two rows belong to one bucket"
        for name, table, row_count in (
            ("word", self.word_rows, vocabulary.word_count),
            ("n-gram", self.ngram_rows, options.bucket if ids is None else len(ids)),
            ("output", self.output, self.output_count),
        ):
            if table is None:
                continue
            if error := table.find_validation_error():
                return f"its {name} table {error}"
            if (len(table), table.dim) != (row_count, self.dim):
                return (
                    f"its {name} table is {len(table)} x {table.dim}, not {row_count} x {self.dim}"
                )
        return None
