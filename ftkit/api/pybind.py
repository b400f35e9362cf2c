"""The counterpart of `fasttext_pybind`, fastText's compiled module, with its names.

Programs reach it through `model.f`. Every function delegates to `Model`.
"""

from enum import IntEnum
from types import SimpleNamespace
from typing import Any

import numpy as np

from ftkit.api.enums import get_member, loss_name, model_name
from ftkit.api.functions import POSITIONAL, tokenize, train_model
from ftkit.api.meter import NativeMeter as Meter
from ftkit.api.model import Model
from ftkit.atomic import StrPath
from ftkit.errors import ModelError
from ftkit.options import DECLARED, Options, make_options
from ftkit.parallel import get_cpu_count
from ftkit.text.string_array import SURROGATE_ESCAPE


class metric_name(IntEnum):
    f1score = 1
    f1scoreLabel = 2
    precisionAtRecall = 3
    precisionAtRecallLabel = 4
    recallAtPrecision = 5
    recallAtPrecisionLabel = 6


for _enumeration in loss_name, model_name, metric_name:  # each member is also a global
    globals().update(_enumeration.__members__)


def Vector(size: int) -> np.ndarray:
    """Return a buffer for `getWordVector`, `getSentenceVector` or `getInputVector` to fill."""
    return np.zeros(size, np.float32)


def DenseMatrix(row_count: int = 0, column_count: int = 0) -> np.ndarray:
    """Return a buffer for `setMatrices`."""
    return np.zeros((row_count, column_count), np.float32)


class args(SimpleNamespace):
    """A mutable copy of a model's options, or by default of those of `skipgram`."""

    def __init__(self, options: Options | None = None, input: str = "") -> None:
        options = options or Options()
        super().__init__({name: getattr(options, name) for name in DECLARED})
        self.loss = get_member(loss_name, options.loss)
        self.model = get_member(model_name, options.model)
        self.thread = options.thread or get_cpu_count()
        self.input, self.output, self.saveOutput = input, "", False
        self._manual_names: set[str] = set()

    def setManual(self, name: str) -> None:
        """Keep the option `name` fixed in `train`, even if it has its default value."""
        self._manual_names.add(name)


def train(native_model: fasttext, arguments: args) -> None:
    """Train on `arguments.input`, and make the result the model of `native_model`."""
    defaults = make_options(arguments.model)
    values = {
        name: value
        for name in POSITIONAL
        if (value := getattr(arguments, name)) != getattr(defaults, name)
        or name in arguments._manual_names
    }
    trained = train_model(arguments.input, make_options(arguments.model, **values))
    native_model._model.use_weights(trained.weights)
    native_model._model._input_path = trained._input_path


def _make_read_only(matrix: np.ndarray) -> np.ndarray:
    """fastText returns a view of its weights. A write to this copy must fail, not be lost."""
    matrix.flags.writeable = False
    return matrix


class fasttext:
    """The type of `model.f`."""

    def __init__(self, model: Model | None = None) -> None:
        self._model = Model() if model is None else model

    def loadModel(self, path: StrPath) -> None:
        self._model._load_file(path)

    def saveModel(self, path: StrPath) -> None:
        self._model.save_model(path)

    def getArgs(self) -> args:
        return args(self._model.weights.options, self._model._input_path)

    def isQuant(self) -> bool:
        return self._model.is_quantized()

    def quantize(
        self,
        input: str,
        qout: bool,
        cutoff: int,
        retrain: bool,
        epoch: int,
        lr: float,
        thread: int,
        verbose: int,
        dsub: int,
        qnorm: bool,
    ) -> None:
        options: dict[str, Any] = dict(thread=thread, verbose=verbose, dsub=dsub, qnorm=qnorm)
        if retrain:  # or they would be reported as ignored
            options |= dict(epoch=epoch, lr=lr)
        self._model.quantize(input or None, qout, cutoff, retrain, **options)

    def getInputMatrix(self) -> np.ndarray:
        return _make_read_only(self._model.get_input_matrix())

    def getOutputMatrix(self) -> np.ndarray:
        return _make_read_only(self._model.get_output_matrix())

    def setMatrices(self, input_matrix: np.ndarray, output_matrix: np.ndarray) -> None:
        self._model.set_matrices(input_matrix, output_matrix)

    def getVocab(self, errors: str = SURROGATE_ESCAPE) -> tuple[list[str], list[int]]:
        words, counts = self._model.get_words(True, errors)
        return words, counts.tolist()

    def getLabels(self, errors: str = SURROGATE_ESCAPE) -> tuple[list[str], list[int]]:
        if not self._model.weights.options.task.is_supervised:
            return [], []
        labels, counts = self._model.get_labels(True, errors)
        return labels, counts.tolist()

    def getWordId(self, word: str) -> int:
        return self._model.get_word_id(word)

    def getLabelId(self, label: str) -> int:
        return self._model.get_label_id(label)

    def getSubwordId(self, subword: str) -> int:
        return self._model.get_subword_id(subword)

    def getSubwords(self, word: str, errors: str = SURROGATE_ESCAPE) -> tuple[list[str], list[int]]:
        names, rows = self._model.get_subwords(word, errors)
        return names, rows.tolist()

    def tokenize(self, text: str) -> list[str]:
        return tokenize(text)

    def getLine(self, text: Any, errors: str = SURROGATE_ESCAPE) -> tuple[Any, Any]:
        return self._model.get_line(text, errors)

    multilineGetLine = getLine

    def getInputVector(self, output: np.ndarray, row: int) -> None:
        output[:] = self._model.get_input_vector(row)

    def getWordVector(self, output: np.ndarray, word: str) -> None:
        output[:] = self._model.get_word_vector(word)

    def getSentenceVector(self, output: np.ndarray, text: str) -> None:
        output[:] = self._model.get_sentence_vector(text)

    def getNN(self, word: str, k: int, errors: str = SURROGATE_ESCAPE) -> list[tuple[float, str]]:
        return self._model.get_nearest_neighbors(word, k, errors)

    def getAnalogies(
        self, word_a: str, word_b: str, word_c: str, k: int, errors: str = SURROGATE_ESCAPE
    ) -> list[tuple[float, str]]:
        return self._model.get_analogies(word_a, word_b, word_c, k, errors)

    def predict(
        self, text: str, k: int, threshold: float, errors: str = SURROGATE_ESCAPE
    ) -> list[tuple[float, str]]:
        self._reject_regression()
        labels, probabilities = self._model.predict(text, k, threshold, errors)
        return list(zip(probabilities.tolist(), labels, strict=True))

    def multilinePredict(
        self, texts: list[str], k: int, threshold: float, errors: str = SURROGATE_ESCAPE
    ) -> Any:
        self._reject_regression()
        return self._model.predict(texts, k, threshold, errors)

    def _reject_regression(self) -> None:
        if self._model.is_regression:
            raise ModelError("a regression model has no labels; call model.predict")

    def test(self, path: StrPath, k: int, threshold: float) -> tuple[Any, ...]:
        return self._model.test(path, k, threshold)

    def testLabel(self, path: StrPath, k: int, threshold: float) -> dict[str, dict[str, float]]:
        return self._model.test_label(path, k, threshold)

    def getMeter(self, path: StrPath, k: int) -> Meter:
        return self._model.get_meter(path, k).m
