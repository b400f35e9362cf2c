"""Loading, saving and pickling, which all models share."""

import os
from functools import cached_property
from io import BytesIO
from multiprocessing.reduction import ForkingPickler
from operator import attrgetter
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from ftkit import formats
from ftkit.api.enums import get_member, loss_name
from ftkit.atomic import StrPath
from ftkit.errors import ModelError, ModelFileError
from ftkit.model.embedder import Embedder
from ftkit.model.weights import Weights
from ftkit.options import DECLARED


def _get_file_fingerprint(path: str) -> tuple[int, ...]:
    """Return a value that changes with the file's content, or () for a pipe or a missing file."""
    try:
        status = os.stat(path)
    except OSError:
        return ()
    return (status.st_ino, status.st_size, status.st_mtime_ns) if status.st_size else ()


class ModelBase:
    _source_file: tuple[str, tuple[int, ...]] = ("", ())
    _input_path = ""  # of the training text, for `f.getArgs()`

    def __init__(
        self, model_path: StrPath | None = None, args: Any = None, *, weights: Weights | None = None
    ) -> None:
        if weights is not None:
            self.use_weights(weights)
        elif model_path is not None:
            self._load_file(model_path)
        self.set_args(args)

    @cached_property
    def weights(self) -> Weights:
        """Evaluated only while the model is empty; `use_weights` assigns the attribute."""
        raise ModelError("the model is empty; call load_model(path) or model.f.loadModel(path)")

    def _load_file(self, location: StrPath) -> None:
        path = formats.resolve_model_path(location)
        real_path = os.path.realpath(path)
        fingerprint = _get_file_fingerprint(real_path)
        self.use_weights(formats.load_weights(path))
        self._source_file, self._input_path = (real_path, fingerprint), ""

    def use_weights(self, weights: Weights) -> None:
        """Replace the weights, and invalidate every cached property."""
        for name in self.__dict__.keys() - {"weights"}:
            if isinstance(getattr(type(self), name, None), cached_property):
                del self.__dict__[name]
        self.weights, self._source_file = weights, ("", ())

    def set_args(self, args: Any = None) -> None:
        """Assign the option attributes of `args` to the model's. No result depends on them."""
        for name in DECLARED if args else ():
            if hasattr(args, name):
                setattr(self, name, getattr(args, name))

    @cached_property
    def loss(self) -> str:
        """The loss function: a member of `FastText.loss_name`, which equals its name."""
        return get_member(loss_name, self.weights.options.loss)

    @cached_property
    def embedder(self) -> Embedder:
        return Embedder(self.weights)

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...

    def __repr__(self) -> str:
        if "weights" not in self.__dict__:
            return "<ftkit model: empty>"
        options, vocabulary = self.weights.options, self.weights.vocabulary
        sizes = (
            f"dim {options.dim}, {vocabulary.word_count:,} words, {vocabulary.label_count:,} labels"
        )
        return f"<ftkit {options.model} model: {sizes}>"

    def save_model(
        self, path: StrPath, format: str | None = None, *, prenormalized: bool = False
    ) -> None:
        """Write the model to a file. A failed write leaves an existing file unchanged.

        Parameters
        ----------
        path : str or path-like
        format : {"ftkit", "fasttext", "vec"}, optional
            By default "vec" for a .vec, "fasttext" for a .ftz, and otherwise "ftkit". A .ftz that
            fastText's format cannot hold gets ftkit's, with a warning. Under the name `fasttext`,
            every suffix but .vec is treated as .ftz is.
        prenormalized : bool, default False
            Allow fastText's format for a model trained with `normalize`. The file does not store
            that setting, so the caller must normalize all text.

        Raises
        ------
        ModelError
            If `format` is "fasttext" and that format cannot hold the model.
        ModelFileError
            If the weights do not match the checksums of the file that they were loaded from.
        """
        formats.save_weights(self.weights, path, format, prenormalized)

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle holds the whole model, so it outlives the model's file. The bytes are an array,
        which Ray and pickle's protocol 5 share between processes without copying."""
        formats.write_weights(self.weights, file := BytesIO(), "ftkit")
        return self.from_bytes, (np.frombuffer(file.getvalue(), np.uint8),)

    @classmethod
    def from_bytes(cls, data: bytes | np.ndarray) -> Self:
        """Load a model from the content of a model file.

        Parameters
        ----------
        data : bytes or ndarray of uint8
            Not copied, so it must not be modified while the model is in use.

        Returns
        -------
        Model

        Raises
        ------
        ModelFileError
            If `data` is damaged or has no known format.
        """
        content = formats.unpack_bytes(np.frombuffer(data, np.uint8), "the model in memory")
        return cls(weights=formats.parse_model(content, "in memory"))

    def __init_subclass__(cls) -> None:
        ForkingPickler.register(cls, cls._reduce_for_worker)

    def _reduce_for_worker(self) -> tuple[Any, ...]:
        """Send only the path while the file is unchanged, so that workers can share its pages."""
        path, fingerprint = self._source_file
        if fingerprint and _get_file_fingerprint(path) == fingerprint:
            return _load_in_worker, (type(self), path, fingerprint)
        return self.__reduce__()


# Each option is an attribute: `model.dim`. As in fastText, assigning one changes nothing else.
for _name in DECLARED.keys() - {"loss"}:
    setattr(ModelBase, _name, _attribute := cached_property(attrgetter(f"weights.options.{_name}")))
    _attribute.__set_name__(ModelBase, _name)

_worker_models: dict[tuple[Any, ...], ModelBase] = {}


def _load_in_worker(
    model_class: type[ModelBase], path: str, fingerprint: tuple[int, ...]
) -> ModelBase:
    """A pool sends the model again with each task, so the last one is cached."""
    model = _worker_models.get(key := (model_class, path, fingerprint))
    if model is None or model._source_file != (path, fingerprint):
        model = model_class(path)
        if model._source_file != (path, fingerprint):
            raise ModelFileError(f"{path} changed while it was being sent to a worker")
        _worker_models.clear()
        _worker_models[key] = model
    return model
