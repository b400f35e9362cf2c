"""A model's methods for classification."""

from __future__ import annotations  # or `inspect.signature` fails on the lazily imported types

from collections.abc import Callable, Iterable
from functools import cached_property, lru_cache, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from ftkit.api.vectors import VectorMethods, as_batch, lookup_id
from ftkit.errors import OptionError
from ftkit.model.classifier import Classifier
from ftkit.model.decisions import DecisionRule
from ftkit.model.ranked import Ranked
from ftkit.model.regressor import Regressor
from ftkit.options import (
    AUTO,
    InputOptions,
    LabelCount,
    PredictionOptions,
    parse_number,
    parse_options,
)
from ftkit.tasks import REGRESSION
from ftkit.text.sources import Input, TextChunk
from ftkit.text.string_array import (
    SURROGATE_ESCAPE,
    StringArray,
    decode_text,
    encode_text,
    split_tokens,
)

if TYPE_CHECKING:
    from ftkit.api.meter import ModelMeter
    from ftkit.evaluation.metrics import Scores
    from ftkit.evaluation.regression import RegressionScores
    from ftkit.model.explain import Explanation

MAX_CACHED_RULES = 16


def _apply_error_handler(names: list[str], errors: str) -> list[str]:
    """Decode any bytes in `names` that are not UTF-8 again, with the handler `errors`."""
    if errors is SURROGATE_ESCAPE or "".join(names).isascii():
        return names
    return [decode_text(encode_text(name), errors) for name in names]


def _reject_ranking(k: LabelCount, threshold: float, *other_options: Any) -> None:
    if k != 1 or threshold or any(option is not None for option in other_options):
        raise OptionError(
            "a regression model has no labels for k, threshold, minPrecision or labels to select"
        )


class ClassificationMethods(VectorMethods):
    @cached_property
    def classifier(self) -> Classifier:
        return Classifier(self.embedder)

    @cached_property
    def regressor(self) -> Regressor:
        return Regressor(self.embedder)

    @cached_property
    def is_regression(self) -> bool:
        """Whether the model was trained with `targetField`, and so predicts a number."""
        return self.weights.options.task is REGRESSION

    @cached_property
    def labels(self) -> list[str]:
        """The labels, most frequent first."""
        return self.get_labels()

    @cached_property
    def _label_ids(self) -> dict[str, int]:
        labels = self.weights.vocabulary.decode_labels()
        return {label: i for i, label in enumerate(labels)}

    def get_labels(
        self, include_freq: bool = False, on_unicode_error: str = SURROGATE_ESCAPE
    ) -> Any:
        """As `get_words`, for labels. The labels of word vectors are their words."""
        if not self.weights.options.task.is_supervised:
            return self.get_words(include_freq, on_unicode_error)
        vocabulary = self.weights.vocabulary
        labels = vocabulary.decode_labels(on_unicode_error)
        counts = vocabulary.counts[vocabulary.word_count :]
        return (labels, counts.copy()) if include_freq else labels

    def get_label_id(self, label: str | bytes) -> int:
        """Return the index of `label` in `labels`, or -1 if it is unknown."""
        label_id = self._label_ids.get(label)  # type: ignore[arg-type]
        return lookup_id(self._label_ids, label) if label_id is None else label_id

    def get_line(
        self, text: str | bytes | list[str], on_unicode_error: str = SURROGATE_ESCAPE
    ) -> tuple[Any, Any]:
        """Split a line into words and labels.

        Parameters
        ----------
        text : str, bytes or list of them
        on_unicode_error : str, default="surrogateescape"
            As for `get_words`.

        Returns
        -------
        words, labels : list of str, or a list of those for a list
            The normalized words, ending with `</s>`, and the labels that the model knows.
        """
        if isinstance(text, bytes):
            text = decode_text(text)
        if not isinstance(text, str):
            lines = [self.get_line(line, on_unicode_error) for line in text]
            return [words for words, _ in lines], [labels for _, labels in lines]
        tokens = split_tokens(text) if self.weights.options.label in text else []
        labels = [token for token in tokens if token in self._label_ids]
        words = _apply_error_handler(self.embedder.tokenize_text(text), on_unicode_error)
        return words, _apply_error_handler(labels, on_unicode_error)

    @cached_property
    def _get_cached_rule(self) -> Callable[[PredictionOptions], DecisionRule]:
        """Resolving `minPrecision` costs more than predicting one text."""
        return lru_cache(MAX_CACHED_RULES)(partial(DecisionRule, self.classifier))

    def _get_rule(
        self,
        k: LabelCount,
        threshold: float,
        min_precision: float | None,
        labels: str | list[str] | None = None,
    ) -> DecisionRule:
        values = {"k": k, "threshold": threshold, "minPrecision": min_precision, "labels": labels}
        options = parse_options(PredictionOptions, values)
        if labels is not None and not options.labels:
            raise OptionError("labels must name at least one label")
        return self._get_cached_rule(options)

    def predict(
        self,
        text: str | Iterable[str],
        k: LabelCount = 1,
        threshold: float = 0.0,
        on_unicode_error: str = SURROGATE_ESCAPE,
        labels: str | list[str] | None = None,
        minPrecision: float | None = None,
    ) -> Any:
        """Return the most probable labels of one text or several, or a regression model's values.

        Parameters
        ----------
        text : str, bytes or iterable of them
        k : int or "auto", default=1
            The maximum number of labels; -1 for all. "auto" selects the labels that apply: those
            that reach their fitted thresholds or, in a single-label model, the best one.
        threshold : float, default=0.0
            The minimum probability.
        on_unicode_error : str, default="surrogateescape"
            As for `get_words`.
        labels : str or list of str, optional
            Return only these labels. Their probabilities are not renormalized.
        minPrecision : float, optional
            Predict only where held-out examples had this precision, and return no label elsewhere.

        Returns
        -------
        labels, probabilities
            A tuple and an array for one text; a list of lists and a list of arrays for several.
        values
            For regression, a float for one text, and an array for several.

        Raises
        ------
        FtkitError
            If the model is not a classifier, an option is invalid, or `minPrecision` cannot be
            reached.
        """
        if self.is_regression:
            _reject_ranking(k, threshold, minPrecision, labels)
            if isinstance(text, str | bytes):
                return self.regressor.predict([text], thread_count=1).item()
            return self.regressor.predict(as_batch(text))
        is_top_k = labels is None and minPrecision is None and (type(k) is int or k != AUTO)
        if is_top_k and type(text) is str and on_unicode_error is SURROGATE_ESCAPE:
            return self.classifier.predict_one(text, k, threshold)  # type: ignore[arg-type]
        if isinstance(text, str | bytes):
            rule = self._get_rule(k, threshold, minPrecision, labels)
            names, probabilities = rule.predict_one(text)
            return tuple(_apply_error_handler(list(names), on_unicode_error)), probabilities
        ids, scores = self.predict_batch(text, k, threshold, labels, minPrecision)
        all_names = np.array([*self.get_labels(False, on_unicode_error), None], object)
        lists, arrays, counts = all_names[ids].tolist(), list(scores), (ids >= 0).sum(axis=1)
        for i in np.flatnonzero(counts < ids.shape[1]).tolist():
            lists[i], arrays[i] = lists[i][: counts[i]], arrays[i][: counts[i]]
        return lists, arrays

    def predict_batch(
        self,
        texts: Iterable[str] | StringArray,
        k: LabelCount = 1,
        threshold: float = 0.0,
        labels: str | list[str] | None = None,
        minPrecision: float | None = None,
    ) -> Ranked:
        """Predict many texts on all cores, and return arrays.

        Parameters
        ----------
        texts : iterable of str or bytes
        k, threshold, labels, minPrecision
            As for `predict`.

        Returns
        -------
        ids, scores : ndarray of shape (text_count, k)
            Indices into `self.labels`, and probabilities. An unused entry holds -1 and 0.
            With k="auto", the largest label set determines the number of columns.
        """
        return self._get_rule(k, threshold, minPrecision, labels).predict(as_batch(texts))

    def predict_proba(self, texts: Iterable[str] | StringArray) -> np.ndarray:
        """Return every label's probability.

        Parameters
        ----------
        texts : iterable of str or bytes

        Returns
        -------
        ndarray of shape (text_count, label_count)
            The columns are in the order of `labels`.
        """
        return self.classifier.predict_probabilities(as_batch(texts))

    def count_known_words(self, texts: Iterable[str] | StringArray) -> np.ndarray:
        """Count each text's words that are in the vocabulary.

        With none, a prediction depends only on n-grams and the model's prior.

        Parameters
        ----------
        texts : iterable of str or bytes

        Returns
        -------
        ndarray of shape (text_count,)
        """
        return self.embedder.count_words(as_batch(texts))[0]

    def read_lines(self, source: Input, **input_options: Any) -> Iterable[TextChunk]:
        """Return the lines of files or tables in chunks. See `scores` for the parameters."""
        from ftkit.text.readers import read_lines

        parsed = parse_options(InputOptions, input_options)
        return read_lines(source, self.weights.options.with_input_options(parsed))

    def scores(
        self,
        path: Input,
        k: LabelCount = 1,
        threshold: float = 0.0,
        detailed: bool = False,
        minPrecision: float | None = None,
        coverage_curve: bool = True,
        **input_options: Any,
    ) -> Scores:
        """Evaluate the classifier on labeled lines.

        Parameters
        ----------
        path : str, path-like, list of Path, or iterable of lines
        k, threshold, minPrecision
            As for `predict`.
        detailed : bool, default=False
            Whether to keep every prediction, as `get_meter` needs.
        coverage_curve : bool, default=True
            Whether to measure coverage against precision, which predicts each line again.
        **input_options
            `encoding`, `textField` and `labelField`, as the flags of those names.

        Returns
        -------
        Scores
            Its `report()` has accuracy, micro- and macro-F1, coverage, each label's metrics and
            the confusions.

        Raises
        ------
        FtkitError
            If the input cannot be read, or no line has a label.
        """
        from ftkit.evaluation.metrics import evaluate_rule

        rule = self._get_rule(k, threshold, minPrecision)
        chunks = self.read_lines(path, **input_options)
        scores = evaluate_rule(rule, chunks, detailed, coverage_curve)
        scores.warn_unscored_labels()
        return scores

    def test(
        self,
        path: Input,
        k: LabelCount = 1,
        threshold: float = 0.0,
        minPrecision: float | None = None,
        **input_options: Any,
    ) -> tuple[int, float, float] | RegressionScores:
        """Return the number of labeled lines, precision and recall. Parameters: see `scores`.

        A regression model needs `textField` and `targetField`, and returns the named tuple
        `line_count`, `pearson`, `spearman`, `rmse`.
        """
        if self.is_regression:
            from ftkit.evaluation.regression import evaluate_regressor

            _reject_ranking(k, threshold, minPrecision)
            return evaluate_regressor(self.regressor, self.read_lines(path, **input_options))
        scores = self.scores(
            path, k, threshold, False, minPrecision, coverage_curve=False, **input_options
        )
        return scores.line_count, scores.precision, scores.recall

    def test_label(
        self, path: Input, k: LabelCount = 1, threshold: float = 0.0, **options: Any
    ) -> dict[str, dict[str, float]]:
        """Return each label's `precision`, `recall` and `f1score`. Parameters: see `scores`."""
        scores = self.scores(path, k, threshold, coverage_curve=False, **options)
        return {name: scores.get_label_metrics(name) for name in scores.label_names}

    def get_meter(self, path: Input, k: int = -1, **input_options: Any) -> ModelMeter:
        """Return precision-recall curves, as fastText's meter. Parameters: see `scores`."""
        from ftkit.api.meter import ModelMeter, NativeMeter

        scores = self.scores(path, k, detailed=True, coverage_curve=False, **input_options)
        return ModelMeter(self, NativeMeter(scores))

    def html_report(
        self,
        path: Input,
        k: LabelCount = 1,
        threshold: float = 0.0,
        minPrecision: float | None = None,
        **input_options: Any,
    ) -> str:
        """Return the page that `test -html` writes. Parameters: see `scores`."""
        from ftkit.evaluation.html_report import render_html_report

        rule = self._get_rule(k, threshold, minPrecision)
        return render_html_report(rule, list(self.read_lines(path, **input_options)))[1]

    def explain(self, text: str, label: str | None = None) -> Explanation:
        """Attribute a label's score to the words and word n-grams of `text`.

        Parameters
        ----------
        text : str or bytes
        label : str, optional
            With or without its prefix. By default, the most probable label.

        Returns
        -------
        Explanation
            `label`, `probability`, `score`, and `parts`, whose `push` values sum to the score.
        """
        from ftkit.model.explain import explain_prediction, explain_value

        if self.is_regression and label is None:
            return explain_value(self.regressor, text)
        return explain_prediction(self.classifier, text, label)

    def strongest_words(
        self, count: int = 10, label: str | None = None
    ) -> dict[str, list[tuple[str, float]]]:
        """Return the highest-weighted words of each label.

        Parameters
        ----------
        count : int, default=10
            The number of words for each label.
        label : str, optional
            Return only this label.

        Returns
        -------
        dict of str to list of (str, float)
            Words and their weights, highest first. For regression, the keys are "high" and "low".
        """
        from ftkit.model.explain import find_extreme_words, find_top_words

        count = parse_number("count", count, int, minimum=0)
        if self.is_regression and label is None:
            return find_extreme_words(self.regressor, count)
        return find_top_words(self.classifier, count, label)
