"""`-pretrainedVectors` for the linear classifier, with the word vectors of a distilled model.

A second classifier maps the sum of a text's word vectors to label scores, which are added to the
first one's. That map is linear, so it is folded into the words' rows: the result is an ordinary
linear classifier, which also has rows for words that its training text lacks.
"""

import math

import numpy as np

from ftkit.kernels.term_counts import TERM_FREQUENCIES
from ftkit.model.csr_matrix import CsrMatrix
from ftkit.model.embedder import Embedder
from ftkit.model.index import normalize_rows
from ftkit.model.weights import Weights
from ftkit.options import Options
from ftkit.training.examples import ExampleIndex
from ftkit.training.linear.estimator import LinearEstimator
from ftkit.training.linear.targets import get_dense_targets, list_entries
from ftkit.training.linear.trainer import LinearTrainer

NORM_EXPONENT = 0.7  # a word that matters little for similarity may still decide a label
COVARIANCE_PENALTY = 10.0  # added to the diagonal of the unit vectors' scatter matrices
INITIAL_MARGIN = 3.0  # of the gold label's score over the mean score, in units of ln(label count)
LOSS_MARGIN = 3.0
STEP_COUNT = 5
MAX_EXAMPLES, MAX_TERMS = 50_000, 1 << 22  # a larger training set is sampled
MAX_SCORES = 1 << 23  # examples or words, times labels; less frequent words get no scores
MAX_ADDED_WEIGHTS = 500_000
# Candidates for the ratio of the added scores to the classifier's own, in standard deviations.
SCORE_RATIOS = (0, 0.15, 0.3, 0.6, 1, 1.6, 2.5, 4, 6)


def _fit_classifier(inputs: np.ndarray, targets: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return coefficients that score the cosine to each label's centroid under the Mahalanobis
    metric, improved by a few preconditioned gradient steps on the softmax loss with a margin."""
    label_count, weighted_inputs = targets.shape[1], weights * inputs
    sums = weighted_inputs.T @ targets
    centroids = sums / (weights.T @ targets).clip(1e-6)
    scatter = weighted_inputs.T @ inputs
    scatter[np.diag_indices_from(scatter)] += COVARIANCE_PENALTY
    coefficients = np.linalg.solve(scatter - sums @ centroids.T, centroids)
    coefficients /= np.sqrt(np.vecdot(centroids.T, coefficients.T).clip(1e-12))
    scores = inputs @ coefficients
    margins = np.vecdot(scores, targets) - scores.mean(axis=1)
    margin = max(float(margins.sum()) / max(len(margins), 1), 1e-3)
    coefficients *= INITIAL_MARGIN * math.log(label_count) / margin
    preconditioner = math.sqrt(label_count) * np.linalg.inv(scatter)
    for _ in range(STEP_COUNT):
        scores = inputs @ coefficients - LOSS_MARGIN * targets
        powers = np.exp(scores - scores.max(axis=1, keepdims=True))
        errors = targets - powers / powers.sum(axis=1, keepdims=True)
        coefficients += preconditioner @ (weighted_inputs.T @ errors)
    return coefficients


class PretrainedTrainer(LinearTrainer):
    def __init__(self, examples: ExampleIndex, options: Options, pretrained: Weights) -> None:
        super().__init__(examples, options)
        words, counts = self._vocabulary.word_texts, examples.corpus.counts
        pretrained_ids = pretrained.vocabulary.lookup_word_ids(words)
        self._is_pretrained = pretrained_ids >= 0
        # The expected frequency in new text: an even mixture of the two corpora.
        frequencies = pretrained.vocabulary.estimate_frequencies()[pretrained_ids]
        frequencies = frequencies * self._is_pretrained + counts[: len(words)] / counts.sum()
        frequencies[examples.corpus.end_of_line_id :][:1] = 0
        word_count = min(MAX_SCORES // self.options.dim, np.count_nonzero(frequencies))
        self._word_ids = np.argsort(-frequencies, kind="stable")[:word_count]
        self._word_frequencies = frequencies[self._word_ids]
        vectors = Embedder(pretrained).embed_words(words[self._word_ids], options.thread)
        norms = np.linalg.norm(vectors, axis=1, keepdims=True)
        self._vectors = normalize_rows(vectors) * norms**NORM_EXPONENT
        self._coefficients = [self._fit_coefficients(each.examples) for each in self._estimators]
        folds = zip(self._estimators[1:], self._coefficients[1:], self._held_out, strict=True)
        self._held_out_scores = np.concatenate(
            [
                self._sum_vectors(fold) @ coefficients * estimator.inverse_norms[fold, None]
                for estimator, coefficients, fold in folds
            ]
        )
        self._vector_weight = 0.0

    def _sum_vectors(self, examples: np.ndarray) -> np.ndarray:
        """Return each example's sum of word vectors, weighted by the classifier's tf."""
        matrix = self._dataset.matrix
        vector_indices = np.full(self._vocabulary.word_count + 1, -1, np.int32)
        vector_indices[self._word_ids] = np.arange(len(self._word_ids))
        rows, entries = list_entries(matrix.offsets, examples)
        columns = vector_indices.take(matrix.terms[entries], mode="clip")
        (kept,) = np.nonzero(columns >= 0)
        values = TERM_FREQUENCIES[matrix.counts[entries[kept]]]
        shape = len(examples), len(self._vectors)
        return CsrMatrix.from_entries(rows[kept], columns[kept], values, shape) @ self._vectors

    def _fit_coefficients(self, examples: np.ndarray) -> np.ndarray:
        """Return the map from vectors to scores, of shape (vector dim, label_count)."""
        dataset, rng = self._dataset, np.random.default_rng(self.options.seed % 2**64)
        examples = rng.permutation(examples)[: min(MAX_SCORES // self.options.dim, MAX_EXAMPLES)]
        term_counts = np.diff(dataset.matrix.offsets)[examples]
        examples = examples[: term_counts.cumsum().searchsorted(MAX_TERMS) + 1]
        inputs = normalize_rows(self._sum_vectors(examples))
        targets = get_dense_targets(dataset.targets, examples, dataset.label_count)
        targets /= targets.sum(axis=1, keepdims=True)
        weights = dataset.example_weights[examples, None]
        coefficients = _fit_classifier(inputs, targets, weights)
        return coefficients - coefficients.mean(axis=1, keepdims=True)

    def _select_vector_weight(self) -> float:
        """Return the weight that gives the least Brier score on the held-out examples."""
        scores, targets, weights = super()._score_held_out()
        unit = float(scores.std(axis=1).mean() / (self._held_out_scores.std(axis=1).mean() + 1e-9))

        def compute_brier_score(weight: float) -> float:
            summed = scores + weight * self._held_out_scores
            calibration = self._fit_calibration(summed, targets, weights)
            errors = calibration.compute_probabilities(summed) - targets
            return float(weights @ np.vecdot(errors, errors))

        return min((ratio * unit for ratio in SCORE_RATIOS), key=compute_brier_score)

    def _score_held_out(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        scores, targets, weights = super()._score_held_out()
        return scores + self._vector_weight * self._held_out_scores, targets, weights

    def _find_known_words(self, estimator: LinearEstimator) -> np.ndarray:
        return super()._find_known_words(estimator) | self._is_pretrained

    def _export_rows(
        self, features: np.ndarray, labels: np.ndarray, values: np.ndarray
    ) -> tuple[Weights, np.ndarray]:
        """Add the word scores that contribute the most variance, value ** 2 * frequency."""
        scores = self._vectors @ (self._vector_weight * self._coefficients[0])
        variances = (scores**2 * self._word_frequencies[:, None].astype(np.float32)).ravel()
        index = max(variances.size - MAX_ADDED_WEIGHTS - 1, 0)
        threshold = np.partition(variances, index)[index] if index else 0
        rows, columns = np.divmod(np.flatnonzero(variances > threshold), self.options.dim)
        features = np.append(features, self._word_ids[rows])
        keys, indices = np.unique(
            features * self.options.dim + np.append(labels, columns), return_inverse=True
        )
        values = np.bincount(indices, np.append(values, scores[rows, columns]))
        return super()._export_rows(*np.divmod(keys, self.options.dim), values)

    def export_weights(self, *, copy: bool = False) -> Weights:
        self._vector_weight = self._select_vector_weight()
        return super().export_weights(copy=copy)
