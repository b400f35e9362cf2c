"""From probabilities to the labels that are returned: the top k, label sets, and abstention.

Every interface predicts through a `DecisionRule`, so an option means the same in all of them.
"""

from collections.abc import Iterable
from copy import copy
from dataclasses import replace
from itertools import compress

import numpy as np

from ftkit.errors import ModelError, OptionError
from ftkit.log import warn
from ftkit.model.classifier import CHUNK_PREDICTIONS, Classifier
from ftkit.model.decision_parameters import (
    DEFAULT_LABEL_THRESHOLD,
    MIN_EXAMPLE_COUNT,
    MIN_PREDICTION_COUNT,
    compute_confidences,
    compute_logits,
    compute_scope_scores,
)
from ftkit.model.embedder import Strings
from ftkit.model.ranked import Ranked
from ftkit.options import AUTO, PredictionOptions
from ftkit.parallel import chunk_slices, map_ordered
from ftkit.tasks import Loss

REFIT_HINT = "to fit them, give `supervised` or `shrink` a file of unseen lines as -validation"


def predict_with_scope(
    classifier: Classifier, texts: Strings, thread_count: int | None = None
) -> tuple[Ranked, np.ndarray]:
    """Return each text's top label and its scope score."""
    top, raw_scores = classifier.predict_with_raw_scores(texts, thread_count)
    has_raw_scores = classifier.embedder.weights.linear and classifier.loss == Loss.SOFTMAX
    top_scores = raw_scores if has_raw_scores else compute_logits(top.scores[:, 0])
    known_counts, word_counts = classifier.embedder.count_words(texts, thread_count)
    return top, compute_scope_scores(top_scores, (word_counts - known_counts) / (word_counts + 1))


class DecisionRule:
    """A classifier's predictions under `options`. Any number of threads can share a rule.

    The constructor raises FtkitError if the model cannot satisfy the options.
    """

    def __init__(self, classifier: Classifier, options: PredictionOptions) -> None:
        self.classifier, self.options = classifier, options
        self._parameters = classifier.embedder.weights.decisions
        self._label_ids = self._resolve_label_ids(options.labels) if options.labels else None
        self._label_thresholds = None
        self.max_label_count = 1  # of one text
        if isinstance(options.k, int):
            self.max_label_count = classifier.resolve_k(options.k)
        elif len(thresholds := self._get_label_thresholds()):
            self._label_thresholds, self.max_label_count = thresholds, classifier.label_count
        self.min_confidence = None
        if options.minPrecision is not None:
            self.min_confidence = self.find_min_confidence(options.minPrecision)

    def _resolve_label_ids(self, values: Iterable[str]) -> np.ndarray:
        """Each value is one label if the model has it, and otherwise labels joined by commas."""
        try:
            return self.classifier.resolve_label_ids(values)
        except OptionError:
            classifier = self.classifier
            prefix, names = classifier.embedder.weights.options.label, set(classifier.label_names)
            names.update(name.removeprefix(prefix) for name in classifier.label_names)
            parts = ([value] if value in names else value.split(",") for value in values)
            return classifier.resolve_label_ids(label for part in parts for label in part)

    def _get_label_thresholds(self) -> np.ndarray:
        """Return each label's minimum probability, or an empty array for a single-label model."""
        parameters, fallback = self._parameters, f"k={AUTO} uses {DEFAULT_LABEL_THRESHOLD}"
        if self.classifier.loss.is_normalized:
            return np.empty(0, np.float32)
        if parameters is None:
            warn(f"the model has no label thresholds, so {fallback} for every label; {REFIT_HINT}")
            return np.full(self.classifier.label_count, DEFAULT_LABEL_THRESHOLD, np.float32)
        if len(parameters.label_thresholds) and parameters.example_count < MIN_EXAMPLE_COUNT:
            warn(f"{self._describe_too_few_examples()}, so {fallback} for every label")
        return parameters.label_thresholds

    def _describe_too_few_examples(self) -> str:
        assert self._parameters is not None
        return (
            f"the model had {self._parameters.example_count} held-out examples, too few to fit a "
            f"threshold (the minimum is {MIN_EXAMPLE_COUNT})"
        )

    def find_min_confidence(self, min_precision: float) -> float:
        """Return the lowest cutoff at which the held-out predictions reach `min_precision`."""
        parameters, predictions = self._parameters, None
        if parameters is not None:
            if parameters.example_count < MIN_EXAMPLE_COUNT:
                raise ModelError(f"-minPrecision: {self._describe_too_few_examples()}")
            is_top = self._label_thresholds is None
            predictions = parameters.top_predictions if is_top else parameters.set_predictions
        if predictions is None:
            raise ModelError(
                f"-minPrecision needs held-out predictions, and the model has none; {REFIT_HINT}"
            )
        precisions = predictions.estimate_precisions(self._label_ids)
        if len(indices := np.flatnonzero(precisions >= min_precision)):
            return float(predictions.cutoffs[indices[-1]])
        subject = f"-minPrecision {min_precision:g} cannot be reached"
        if self._label_ids is not None:
            subject += f" for {', '.join(self.options.labels)}"
        if (highest := precisions.max(initial=0)) <= 0:
            raise OptionError(
                f"{subject}: there are too few held-out predictions to fit a threshold "
                f"(the minimum is {MIN_PREDICTION_COUNT}), or none is correct"
            )
        raise OptionError(
            f"{subject}: the model's {parameters and parameters.example_count:,} held-out examples "
            f"support at most {np.floor(highest * 1000) / 1000:g}"
        )

    def replace_limits(self, threshold: float, min_precision: float | None) -> DecisionRule:
        """Return a copy with these options, without repeating the constructor's warnings."""
        rule = copy(self)
        rule.options = replace(self.options, threshold=threshold, minPrecision=min_precision)
        rule.min_confidence = self.find_min_confidence(min_precision) if min_precision else None
        return rule

    def predict(self, texts: Strings, thread_count: int | None = None) -> Ranked:
        """Return each text's labels, most probable first. With k="auto", the result has as many
        columns as the largest label set, and at least one."""
        classifier, options = self.classifier, self.options
        if self.min_confidence is not None:
            ranked, confidences = self.predict_with_confidences(texts, thread_count)
            ranked = ranked.select_entries(confidences >= self.min_confidence)
        elif self._label_thresholds is not None:
            ranked = self._predict_label_sets(texts, thread_count)
        else:
            k = self.max_label_count
            ranked = classifier.predict(texts, k, options.threshold, self._label_ids, thread_count)
        if options.minKnown:
            known_counts, _ = classifier.embedder.count_words(texts, thread_count)
            ranked = ranked.select_entries((known_counts >= options.minKnown)[:, None])
        return ranked

    def predict_one(self, text: str) -> tuple[tuple[str, ...], np.ndarray]:
        """Return one text's labels and probabilities, with the least overhead for a call."""
        options, thresholds = self.options, self._label_thresholds
        if self.min_confidence is None and not (options.labels or options.minKnown):
            if thresholds is None:
                return self.classifier.predict_one(text, self.max_label_count, options.threshold)
            threshold = max(options.threshold, float(thresholds.min()))
            labels, probabilities = self.classifier.predict_one(text, -1, threshold)
            is_kept = probabilities >= thresholds[self.classifier.resolve_label_ids(labels)]
            return tuple(compress(labels, is_kept)), probabilities[is_kept]
        (ids,), (probabilities,) = self.predict([text], thread_count=1)
        labels = tuple(self.classifier.label_names[i] for i in ids[ids >= 0].tolist())
        return labels, probabilities[ids >= 0].astype(np.float64)

    def predict_with_confidences(
        self, texts: Strings, thread_count: int | None = None
    ) -> tuple[Ranked, np.ndarray]:
        """Return the top label or the label set before abstention, and each entry's confidence."""
        assert self._parameters is not None
        ranked, scope_scores = predict_with_scope(self.classifier, texts, thread_count)
        if self._label_thresholds is not None:
            ranked = self._predict_label_sets(texts, thread_count)
        else:  # held-out precision describes the top label of all, not the top one of a subset
            is_kept = ranked.scores >= np.float32(self.options.threshold)
            if self._label_ids is not None:
                is_kept &= np.isin(ranked.ids, self._label_ids)
            ranked = ranked.select_entries(is_kept)
        scope_cutoff = self._parameters.scope_cutoff
        return ranked, compute_confidences(ranked.scores, scope_scores[:, None], scope_cutoff)

    def _predict_label_sets(self, texts: Strings, thread_count: int | None) -> Ranked:
        assert self._label_thresholds is not None
        classifier = self.classifier
        thresholds = np.maximum(self._label_thresholds, np.float32(self.options.threshold))
        if self._label_ids is not None:
            is_allowed = np.isin(np.arange(classifier.label_count), self._label_ids)
            thresholds = np.where(is_allowed, thresholds, np.inf)

        def predict_chunk(chunk: slice) -> tuple[np.ndarray, ...]:
            probabilities = classifier.predict_probabilities(texts[chunk], thread_count=1)
            rows, label_ids = np.nonzero(probabilities >= thresholds)
            return rows + chunk.start, label_ids, probabilities[rows, label_ids]

        if not len(texts):
            return Ranked.create_empty(0, 1)
        chunks = chunk_slices(len(texts), CHUNK_PREDICTIONS // classifier.label_count)
        parts = zip(*map_ordered(predict_chunk, chunks, thread_count), strict=True)
        return Ranked.from_entries(len(texts), *map(np.concatenate, parts))
