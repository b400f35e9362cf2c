"""Model files: `locations` finds the file, `mapping` provides its bytes (for an archive, from
`unpack_cache`), the content selects a parser (`safetensors`, `fasttext` or `vec`), and the result
is validated before any kernel reads it."""

import io
import os
from collections.abc import Buffer
from dataclasses import replace
from typing import BinaryIO, cast

import numpy as np

from ftkit.atomic import StrPath, atomic_write
from ftkit.errors import FtkitError, ModelError, ModelFileError, OptionError
from ftkit.formats import fasttext, safetensors
from ftkit.formats.fasttext import find_fasttext_incompatibility
from ftkit.formats.locations import resolve_model_path
from ftkit.formats.mapping import open_model_file
from ftkit.log import warn
from ftkit.model.weights import Weights
from ftkit.options import Options
from ftkit.options.export import get_default_format
from ftkit.text.compression import detect_compression

FORMATS = ("ftkit", "fasttext", "vec")
FORMATS_BY_SUFFIX = {".ftz": "fasttext", ".vec": "vec"}
ZIP_MAGICS = (b"PK\3\4", b"PK\5\6")  # a member, or the end of an empty archive


def detect_format(data: np.ndarray) -> str:
    head = data[:64].tobytes()
    if safetensors.matches_magic(head):
        return "ftkit"
    return "fasttext" if fasttext.matches_magic(head) else "vec"


def _is_archive(head: bytes) -> bool:
    is_compressed = detect_compression(io.BufferedReader(io.BytesIO(head))) is not None
    return is_compressed or head.startswith(ZIP_MAGICS)


def unpack_bytes(data: np.ndarray, name: str) -> np.ndarray:
    """Return `data`, or the model in it if it is an archive. Nothing is cached."""
    if not _is_archive(data[:64].tobytes()):
        return data
    from ftkit.formats.archives import unpack_in_memory

    return unpack_in_memory(io.BufferedReader(io.BytesIO(data.data)), name)


def read_model_bytes(location: StrPath) -> np.ndarray:
    """Return the unpacked content of the model at a path or a Hub URL."""
    path = resolve_model_path(location)
    if os.path.isfile(path) and os.access(path, os.R_OK):
        with open(path, "rb") as file:
            if _is_archive(file.peek(64)):
                from ftkit.formats.unpack_cache import open_unpacked

                return open_unpacked(file, path)
    elif "://" in path:
        raise ModelFileError(f"cannot open the model {path}: download it, or give an hf:// URL")
    return unpack_bytes(open_model_file(path), path)  # a pipe can be read only once


def parse_model(data: np.ndarray, name: str) -> Weights:
    """Return the model in `data`, validated so that no query can read out of bounds."""
    if (format := detect_format(data)) == "vec":
        from ftkit.formats import vec

        return vec.read_model(data, name)
    try:
        if format == "ftkit":
            weights = safetensors.read_model(data, name)
        else:
            weights = fasttext.read_model(data)
        if validation_error := weights.find_validation_error():
            raise ModelFileError(validation_error)
    except FtkitError as error:
        raise ModelFileError(f"cannot use the model {name}: {error}") from None
    return weights


def load_weights(path: StrPath, verify: bool = False) -> Weights:
    """Open a model file. Callers that read all the weights pass `verify=True`."""
    weights = parse_model(read_model_bytes(path), os.fspath(path))
    if verify:
        weights.verify_checksums()
    return weights


def allows_quantization(options: Options, format: str, path: StrPath) -> bool:
    """Whether the file may be quantized. Word vectors in a fastText .bin must be dense: gensim
    reads a quantized header as a huge dense shape. It opens no classifier of either kind."""
    is_bin = os.fspath(path).lower().endswith(".bin")
    return format != "fasttext" or options.task.is_supervised or not is_bin


def resolve_format(
    model: Options | Weights, format: str | None, path: StrPath, prenormalized: bool = False
) -> str:
    """Return the format in which to write `model` to `path`, so that it keeps its behavior.

    With no `format`, the suffix of `path` or else `get_default_format` decides, and ftkit's format
    replaces fastText's where that cannot hold the model. An explicit "fasttext" raises ModelError
    instead. Pass `Options` to decide before training or compression.
    """
    if format is not None and format not in FORMATS:
        raise OptionError(f"-format must be one of {', '.join(FORMATS)}, not {format!r}")
    suffix = os.path.splitext(path)[1].lower()
    resolved = format or FORMATS_BY_SUFFIX.get(suffix) or get_default_format()
    if resolved == "vec" and isinstance(model, Weights) and model.has_weighted_pooling:
        raise ModelError(
            f"cannot write {os.fspath(path)}: a .vec file cannot store the model's pooling, "
            f"{model.pooling}; to drop it, use `ftkit convert -pooling none`"
        )
    if resolved != "fasttext":
        return resolved
    options = model.options if isinstance(model, Weights) else model
    may_quantize = allows_quantization(options, resolved, path)
    if not (reason := find_fasttext_incompatibility(model, prenormalized, may_quantize)):
        return resolved
    if format:
        raise ModelError(f"cannot write {os.fspath(path)} in fastText's format: {reason}")
    warn(f"{os.fspath(path)} gets ftkit's format, which fastText cannot open: {reason}")
    return "ftkit"


def apply_default_format(options: Options) -> Options:
    """If fastText's format is the default, make training infer only what that format holds.

    Settings that the user gave, or that `-continue` inherits, take precedence over the default.
    """
    export = options.export
    if get_default_format() != "fasttext" or export.format or options.continueFrom:
        return options
    if find_fasttext_incompatibility(options, export.prenormalized):
        return options
    return replace(options, export=replace(export, format="fasttext"))


def write_weights(weights: Weights, file: BinaryIO, format: str, may_quantize: bool = True) -> None:
    weights.verify_checksums()  # or damaged weights would get a valid checksum
    if format == "ftkit":
        safetensors.write_model(weights, file)
    elif format == "fasttext":
        fasttext.write_model(weights, file, may_quantize)
    else:
        from ftkit.formats import vec

        vec.write_model(weights, file)


def save_weights(
    weights: Weights, path: StrPath, format: str | None = "ftkit", prenormalized: bool = False
) -> None:
    """Write a model atomically, in the format that `resolve_format` returns."""
    format = resolve_format(weights, format, path, prenormalized)
    with atomic_write(path) as file:
        write_weights(weights, file, format, allows_quantization(weights.options, format, path))


class _ByteCounter(io.RawIOBase):
    byte_count = 0

    def write(self, data: Buffer) -> int:
        self.byte_count += (size := memoryview(data).nbytes)
        return size


def compute_size(weights: Weights, format: str) -> int:
    """Return the size in bytes of the file that `write_weights` would write."""
    counter = _ByteCounter()
    write_weights(weights, cast(BinaryIO, counter), format)
    return counter.byte_count
