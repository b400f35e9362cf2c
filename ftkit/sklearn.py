"""scikit-learn estimators, which need the [sklearn] extra. Their input is a sequence of texts."""

from collections.abc import Iterable
from typing import Any, Self

import numpy as np
from scipy.sparse import issparse, lil_array
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin, TransformerMixin
from sklearn.utils.multiclass import check_classification_targets, type_of_target
from sklearn.utils.validation import check_consistent_length, check_is_fitted, column_or_1d

from ftkit.api.functions import load_model, train_supervised, train_unsupervised
from ftkit.api.model import Model
from ftkit.atomic import StrPath
from ftkit.text.sources import chunk_strings
from ftkit.text.targets import TARGET, WEIGHT, NumberKind, Targets, parse_numbers

LABEL_PREFIX = "\x01label\x01"  # unlike __label__, it does not occur in real text


def _to_text_list(X: Iterable[str]) -> list[str]:
    """Convert a sequence, a series or a table with one column."""
    if isinstance(X, str):
        raise ValueError("expected a sequence of texts, not one text")
    return column_or_1d(np.asarray(X if hasattr(X, "shape") else list(X), object)).tolist()


def _parse_array(values: Any, name: str, kind: NumberKind) -> np.ndarray:
    array = column_or_1d(values)
    numbers = (array.astype(int) if array.dtype == bool else array).tolist()
    return parse_numbers(numbers, kind, lambda index: f"{name}[{index}]")


def _train_model(
    X: Iterable[str],
    labels: list[str],
    options: dict[str, Any],
    sample_weight: Any,
    values: np.ndarray | None = None,
) -> Model:
    """Train on the texts `X`, each preceded by its label tokens."""
    weights = (
        None if sample_weight is None else _parse_array(sample_weight, "sample_weight", WEIGHT)
    )
    check_consistent_length(texts := _to_text_list(X), labels, weights)
    for index, text in enumerate(texts):
        if not isinstance(text, str):
            raise TypeError(f"X[{index}] must be a string, not {text!r}")
    lines = (tokens + text for tokens, text in zip(labels, texts, strict=True))
    chunks = list(chunk_strings(lines, "X", Targets(len(texts), weights, values)))
    return train_supervised(chunks, **options | {"label": LABEL_PREFIX})


class _TextEstimator(BaseEstimator):
    def _get_training_options(self) -> dict[str, Any]:
        parameters = self.get_params(deep=False)
        return {
            "verbose": 0,
            **(parameters.pop("options") or {}),
            **{name: value for name, value in parameters.items() if value is not None},
        }

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.string, tags.input_tags.two_d_array = True, False
        return tags


class FastTextClassifier(ClassifierMixin, _TextEstimator):
    """A text classifier.

    Parameters
    ----------
    lr, dim, epoch, wordNgrams, minn, maxn, minCount, loss, dropout, classWeight : optional
        Options of `ftkit.train_supervised`. None selects its default.
    normalize, thread, seed : optional
        Likewise.
    options : dict, optional
        Any other options of `ftkit.train_supervised`.

    Attributes
    ----------
    classes_ : ndarray of shape (class_count,)
        The classes seen in `fit`, sorted; for an indicator matrix, its column indices.
    model_ : ftkit.Model
        The trained model. Its labels encode indices into `classes_`.
    """

    _is_multi_label = False  # until `fit`; version 1 pickles lack the attribute

    def __init__(
        self,
        *,
        lr: float | None = None,
        dim: int | None = None,
        epoch: int | None = None,
        wordNgrams: int | None = None,
        minn: int | None = None,
        maxn: int | None = None,
        minCount: int | None = None,
        loss: str | None = None,
        dropout: float | None = None,
        classWeight: str | None = None,
        normalize: str | None = None,
        thread: int | None = None,
        seed: int | None = None,
        options: dict[str, Any] | None = None,
    ) -> None:
        self.lr, self.dim, self.epoch, self.wordNgrams = lr, dim, epoch, wordNgrams
        self.minn, self.maxn, self.minCount, self.loss = minn, maxn, minCount, loss
        self.dropout, self.classWeight, self.normalize = dropout, classWeight, normalize
        self.thread, self.seed, self.options = thread, seed, options

    def fit(self, X: Iterable[str], y: Any, sample_weight: Any = None) -> Self:
        """Train the classifier.

        Parameters
        ----------
        X : sequence of str of length sample_count
        y : array-like of shape (sample_count,) or (sample_count, class_count)
            Classes, or a multi-label indicator matrix, which may be sparse.
        sample_weight : array-like of shape (sample_count,), optional
            Non-negative weights, of which only the ratios matter. They need the linear
            architecture, which is the default.

        Returns
        -------
        self

        Raises
        ------
        ValueError
            If `y` is not a classification target, the lengths differ, or a weight or an option is
            invalid.
        """
        options = self._get_training_options()
        self._is_multi_label = type_of_target(y) == "multilabel-indicator"
        if self._is_multi_label:
            indicators = lil_array(y if issparse(y) else np.asarray(y))
            self.classes_ = np.arange(indicators.shape[1])
            # Training skips a line with no label, so such a sample gets an extra class.
            class_lists = [row or [len(self.classes_)] for row in indicators.rows]
            options = {"loss": "ova"} | options
        else:
            check_classification_targets(y := column_or_1d(y))
            self.classes_, class_indices = np.unique(y, return_inverse=True)
            class_lists = class_indices[:, None].tolist()
        labels = ["".join(f"{LABEL_PREFIX}{index} " for index in each) for each in class_lists]
        self.model_ = _train_model(X, labels, options, sample_weight)
        return self

    def predict_proba(self, X: Iterable[str]) -> np.ndarray:
        """Return probabilities of shape (sample_count, class_count).

        Each row sums to 1, unless the classifier is multi-label.
        """
        check_is_fitted(self)
        scores = self.model_.predict_proba(_to_text_list(X)) + np.finfo(np.float64).tiny
        probabilities = np.zeros((len(scores), len(self.classes_) + self._is_multi_label))
        probabilities[:, self._get_class_indices()] = scores
        if self._is_multi_label:
            return probabilities[:, :-1]
        return probabilities / probabilities.sum(axis=1, keepdims=True)

    def predict(self, X: Iterable[str]) -> np.ndarray:
        """Return each text's most probable class or, if the classifier is multi-label, the
        indicator matrix of the classes that reach their fitted thresholds (`k="auto"`). The
        embedding architecture has none, and uses 0.5."""
        check_is_fitted(self)
        if self._is_multi_label and self.model_.architecture != "linear":
            return (self.predict_proba(X) > 0.5).astype(int)
        if self._is_multi_label:
            label_ids = self.model_.predict_batch(_to_text_list(X), k="auto").ids
            indicators = np.zeros((len(label_ids), len(self.classes_) + 1), int)
            # The padding id, -1, selects the extra class, which is dropped.
            columns = np.append(self._get_class_indices(), len(self.classes_))[label_ids]
            np.put_along_axis(indicators, columns, 1, axis=1)
            return indicators[:, :-1]
        # A text without features has the id -1, and gets the most frequent label.
        label_ids = self.model_.predict_batch(_to_text_list(X)).ids[:, 0].clip(0)
        return self.classes_[self._get_class_indices()[label_ids]]

    def _get_class_indices(self) -> np.ndarray:
        """For each of the model's labels, its index in `classes_`."""
        return np.array([int(label.removeprefix(LABEL_PREFIX)) for label in self.model_.labels])

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags


class FastTextRegressor(RegressorMixin, _TextEstimator):
    """A regression model for texts.

    Parameters
    ----------
    wordNgrams, minn, maxn, thread : optional
        Options of `ftkit.train_supervised`. None selects its default.
    options : dict, optional
        Any other options of `ftkit.train_supervised`.

    Attributes
    ----------
    model_ : ftkit.Model
        The trained model.
    """

    def __init__(
        self,
        *,
        wordNgrams: int | None = None,
        minn: int | None = None,
        maxn: int | None = None,
        thread: int | None = None,
        options: dict[str, Any] | None = None,
    ) -> None:
        self.wordNgrams, self.minn, self.maxn = wordNgrams, minn, maxn
        self.thread, self.options = thread, options

    def fit(self, X: Iterable[str], y: Any, sample_weight: Any = None) -> Self:
        """Train on the texts `X` and the numbers `y`. See `FastTextClassifier.fit`."""
        values, options = _parse_array(y, "y", TARGET), self._get_training_options()
        labels = [f"{LABEL_PREFIX}y "] * len(values)
        self.model_ = _train_model(X, labels, options | {"loss": "mse"}, sample_weight, values)
        return self

    def predict(self, X: Iterable[str]) -> np.ndarray:
        """Return predictions of shape (sample_count,)."""
        check_is_fitted(self)
        return self.model_.predict(_to_text_list(X))


class FastTextVectorizer(TransformerMixin, _TextEstimator):
    """A transformer from texts to sentence vectors.

    Parameters
    ----------
    pretrained : str or path, optional
        A model file. Without it, `fit` trains word vectors on its input.
    model : {"skipgram", "cbow"}, default="skipgram"
    dim, epoch, minCount, maxn : optional
        Options of `ftkit.train_unsupervised`. None selects its default.
    options : dict, optional
        Any other options of `ftkit.train_unsupervised`.

    Attributes
    ----------
    model_ : ftkit.Model
        The loaded or trained model.
    """

    def __init__(
        self,
        pretrained: StrPath | None = None,
        *,
        model: str = "skipgram",
        dim: int | None = None,
        epoch: int | None = None,
        minCount: int | None = None,
        maxn: int | None = None,
        options: dict[str, Any] | None = None,
    ) -> None:
        self.pretrained, self.model, self.dim, self.epoch = pretrained, model, dim, epoch
        self.minCount, self.maxn, self.options = minCount, maxn, options

    def fit(self, X: Iterable[str], y: Any = None) -> Self:
        """Load `pretrained`, or train word vectors on the texts `X`. `y` is ignored."""
        if self.pretrained is None:
            self.model_ = train_unsupervised(iter(_to_text_list(X)), **self._get_training_options())
        else:
            self.model_ = load_model(self.pretrained)
        return self

    def transform(self, X: Iterable[str]) -> np.ndarray:
        """Return sentence vectors of shape (sample_count, dim)."""
        check_is_fitted(self)
        return self.model_.get_sentence_vectors(_to_text_list(X))

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Return the names ``vector0`` to ``vector{dim - 1}``."""
        check_is_fitted(self)
        return np.array([f"vector{i}" for i in range(self.model_.get_dimension())], object)
