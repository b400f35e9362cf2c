"""`-optimizer linear`: train the linear classifier on fastText's features, and export it as an
embedding model.

A feature's input row is its label weights, and the output matrix is a multiple of the identity.
fastText divides a text's sum of rows by their count, not by the text's norm, which changes the
scores by a positive factor; the probabilities are therefore calibrated on the mean. It also uses
raw term counts, but training with sublinear ones still gives the higher accuracy.
"""

from dataclasses import replace

import numpy as np

from ftkit.errors import OptionError
from ftkit.kernels.linear.products import multiply
from ftkit.model.buckets import Buckets
from ftkit.model.tables import EmbeddingTable
from ftkit.model.weights import Weights
from ftkit.options import Options, get_flag
from ftkit.tasks import CLASSIFICATION, FeatureKind
from ftkit.training import defaults
from ftkit.training.examples import ExampleIndex
from ftkit.training.linear import defaults as linear_defaults
from ftkit.training.linear.calibration import fit_affine
from ftkit.training.linear.estimator import LinearEstimator
from ftkit.training.linear.trainer import MAX_WEIGHT_BUDGET, LinearTrainer

CONFLICTING_OPTIONS = ("continueFrom", "pretrainedVectors", "dim")
MINN, MAXN = 2, 4
# The file stores a float for each label in every row, so those limit the bucket count.
MAX_BUCKET_FLOATS = 1 << 23
MIN_BUCKET_LIMIT, MAX_BUCKET_LIMIT = 20_000, 1_000_000
MAX_FLOATS, MAX_UNLIMITED_LABELS = 1 << 26, 200  # above both, a smaller -dim is the default
OUTPUT_SCALE = 8.0  # like a trained output row's norm, so that -continue takes steps of usual size


def is_requested(options: Options) -> bool:
    """Whether `-optimizer linear` is given, or is the default: for fastText's format, unless an
    option needs another optimizer."""
    if options.is_linear or options.task is not CLASSIFICATION:
        return False
    conflicts = [get_flag(name) for name in CONFLICTING_OPTIONS if name in options.explicit_options]
    conflicts += [f"-loss {options.loss}"] * (not options.loss_type.scores_all_outputs)
    if "optimizer" not in options.explicit_options:
        is_fasttext = options.export.format == "fasttext"
        return is_fasttext and not conflicts and "lr" not in options.explicit_options
    if options.optimizer == "linear" and conflicts:
        raise OptionError(f"{conflicts[0]} is for -optimizer sgd or adagrad, not linear")
    return options.optimizer == "linear"


def infer_defaults(examples: ExampleIndex, options: Options) -> Options:
    """Fill in the unset options of `-optimizer linear`."""
    corpus, label_count = examples.corpus, examples.corpus.vocabulary.label_count
    options = replace(options, optimizer="linear", dim=label_count)
    if options.bucket:
        minn, maxn = (1, 2) if defaults.has_unspaced_ideographs(corpus) else (MINN, MAXN)
        options = options.with_defaults(wordNgrams=2, maxn=max(maxn, options.minn))
        options = options.with_defaults(minn=min(minn, options.maxn))
    max_count = np.clip(MAX_BUCKET_FLOATS / label_count, MIN_BUCKET_LIMIT, MAX_BUCKET_LIMIT)
    bucket_count = min(defaults.estimate_ngram_count(corpus, options), max_count)
    options = options.with_defaults(bucket=1000 * int(bucket_count // 1000 + 1))
    return replace(linear_defaults.infer_defaults(examples, options), bucket=options.bucket)


def is_within_size_limit(examples: ExampleIndex, options: Options) -> bool:
    """Whether a result of `infer_defaults` gives a model of reasonable size."""
    row_count = len(examples.corpus.vocabulary) + options.bucket * options.uses_ngrams
    return options.dim <= MAX_UNLIMITED_LABELS or row_count * options.dim <= MAX_FLOATS


class MeanEstimator(LinearEstimator):
    def compute_scores(self, examples: np.ndarray) -> np.ndarray:
        """Return the mean of each example's rows, weighted by sublinear term frequency."""
        dataset, row_counts = self._dataset, np.empty(len(examples), np.float32)
        term_sizes = np.diff(dataset.term_features.offsets).astype(np.float32)
        missing_counts = np.delete(dataset.missing_counts, FeatureKind.WORD, axis=0).sum(axis=0)
        term_sizes[: len(missing_counts)] += missing_counts
        multiply(dataset.matrix, examples, term_sizes, row_counts)
        divisors = self._problem.inverse_norms[examples] * row_counts.clip(1)
        return super().compute_scores(examples) / divisors[:, None]


class FastTextTrainer(LinearTrainer):
    def _create_estimator(self, examples: np.ndarray) -> LinearEstimator:
        return MeanEstimator(self._dataset, examples, self.options)

    def export_weights(self, *, copy: bool = False) -> Weights:
        options, word_count = self.options, self._vocabulary.word_count
        scale, bias = fit_affine(*self._score_held_out(), options.loss_type.is_normalized)
        features, labels, values = self._estimators[0].select_weights(MAX_WEIGHT_BUDGET)
        rows = np.append(
            np.arange(word_count), word_count + self._dataset.buckets.get_bucket_ids(0)
        )
        # A constant in every row is also in every mean, so it acts as a bias.
        matrix = np.full(
            (word_count + options.bucket, options.dim), bias / OUTPUT_SCALE, np.float32
        )
        matrix[rows[features], labels] += values * (scale / OUTPUT_SCALE)
        output = OUTPUT_SCALE * np.eye(options.dim, dtype=np.float32)
        word_rows, ngram_rows, output_rows = map(
            EmbeddingTable.from_matrix, (*np.split(matrix, [word_count]), output)
        )
        return Weights(options, self._vocabulary, word_rows, ngram_rows, Buckets(), output_rows)
