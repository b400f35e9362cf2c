"""Run a model on a batch of texts, independently of the shard format."""

from collections import Counter
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ftkit.model.classifier import CHUNK_PREDICTIONS, Classifier
from ftkit.model.decisions import DecisionRule
from ftkit.model.embedder import Embedder
from ftkit.model.ranked import Ranked
from ftkit.model.regressor import Regressor
from ftkit.model.sentences import SentenceEmbedder, resolve_pooling
from ftkit.model.weights import Weights
from ftkit.options import AUTO, PredictionOptions
from ftkit.options.scoring import (
    EmbeddingOptions,
    RegressionScoringOptions,
    ScoringOptions,
    ShardOptions,
)
from ftkit.parallel import chunk_slices
from ftkit.pipelines.summary import HISTOGRAM_BIN_COUNT, Summary
from ftkit.tasks import REGRESSION
from ftkit.text.string_array import StringArray


class ScoredBatch(NamedTuple):
    ranked: Ranked  # (text_count, k); for -label, one column with that label
    scores: np.ndarray  # (text_count,): the highest probability among -keep, else `ranked`'s first


class ScoredValues(NamedTuple):
    values: np.ndarray
    scores: np.ndarray  # `values`, or for -keepTop float32 numbers with the same order


class BatchScorer:
    def __init__(self, weights: Weights, options: ScoringOptions) -> None:
        self.options, self._classifier = options, Classifier(Embedder(weights))
        options.check_model_options()
        self.label_names = self._classifier.label_names
        self._keep_ids = self._classifier.resolve_label_ids(list(options.keep))
        self._label_ids = self._classifier.resolve_label_ids(list(filter(None, [options.label])))
        labels = options.keep if options.minPrecision else ()  # so the kept records have it
        self._rule = DecisionRule(
            self._classifier,
            PredictionOptions(k=options.k, minPrecision=options.minPrecision, labels=labels),
        )

    def score_texts(self, texts: StringArray, summary: Summary) -> ScoredBatch:
        """Also set the label counts and the histogram of `summary`."""
        predicted, selected_probabilities = self._predict_labels(texts)
        ranked = predicted
        top_ids, scores = ranked.ids[:, 0], ranked.scores[:, 0]
        if len(self._label_ids):
            scores = selected_probabilities[:, -1]
            has_features = (top_ids >= 0) | (scores > 0)
            ids = np.where(has_features, self._label_ids, -1).astype(np.int32)
            ranked = Ranked(ids[:, None], scores[:, None].copy())
        if len(self._keep_ids):
            scores = selected_probabilities[:, : len(self._keep_ids)].max(axis=1)
        for label_id, count in Counter(top_ids[top_ids >= 0].tolist()).items():
            summary.top_label_counts[self.label_names[label_id]] = count
        bins = np.minimum(np.nan_to_num(scores) * HISTOGRAM_BIN_COUNT, HISTOGRAM_BIN_COUNT - 1)
        summary.histogram = np.bincount(bins.astype(int), minlength=HISTOGRAM_BIN_COUNT).tolist()
        if self.options.keeps_predicted_labels:  # -1 is below every threshold
            is_selected = np.isin(predicted.ids, self._keep_ids)
            scores = np.where(is_selected, predicted.scores, -1).max(axis=1)
        return ScoredBatch(ranked, scores)

    def _predict_labels(self, texts: StringArray) -> tuple[Ranked, np.ndarray]:
        """Return the predictions, and the probabilities of the -keep labels and then of -label."""
        columns = np.append(self._keep_ids, self._label_ids)
        selected_probabilities = np.empty((len(texts), len(columns)), np.float32)
        if not len(columns):
            return self._rule.predict(texts, thread_count=1), selected_probabilities
        k = self._rule.max_label_count
        is_top_k = self.options.k != AUTO and not self.options.minPrecision
        ranked = Ranked.create_empty(len(texts), k) if is_top_k else self._rule.predict(texts, 1)
        for chunk in chunk_slices(len(texts), CHUNK_PREDICTIONS // len(self.label_names)):
            probabilities = self._classifier.predict_probabilities(texts[chunk], thread_count=1)
            selected_probabilities[chunk] = probabilities[:, columns]
            if is_top_k:
                ranked.ids[chunk], ranked.scores[chunk] = Ranked.from_scores(
                    probabilities, k, probabilities.any(axis=1)
                )
        return ranked, selected_probabilities


class BatchRegressor:
    def __init__(self, weights: Weights, options: ScoringOptions) -> None:
        self.options = RegressionScoringOptions(**vars(options))
        self.options.check_model_options()
        self._regressor = Regressor(Embedder(weights))

    def score_texts(self, texts: StringArray, summary: Summary) -> ScoredValues:
        scores = self._regressor.compute_scores(texts, thread_count=1)
        values = self._regressor.convert_scores(scores)
        return ScoredValues(values, scores if self.options.keepTop else values)


class BatchEmbedder:
    def __init__(self, weights: Weights, options: EmbeddingOptions) -> None:
        pooling = resolve_pooling(weights, options.pooling)
        self.options, self.dim = replace(options, pooling=pooling), weights.dim
        self._embedder = SentenceEmbedder(Embedder(weights), pooling)

    def embed_texts(self, texts: StringArray) -> np.ndarray:
        return self._embedder.embed_texts(texts, thread_count=1)


class BatchReader(NamedTuple):
    """Stands in for a model in a pass that only reads or copies records."""

    options: ShardOptions


type BatchPredictor = BatchScorer | BatchRegressor
type BatchModel = BatchPredictor | BatchEmbedder
type BatchConsumer = BatchModel | BatchReader


def create_batch_model(weights: Weights, options: ShardOptions) -> BatchModel:
    if isinstance(options, EmbeddingOptions):
        return BatchEmbedder(weights, options)
    assert isinstance(options, ScoringOptions)
    return (BatchRegressor if weights.options.task is REGRESSION else BatchScorer)(weights, options)
