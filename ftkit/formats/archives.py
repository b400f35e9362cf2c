"""Unpack the model in a compressed stream or a zip archive.

A member's name only selects it and is never used as a path, so no archive can direct a write.
"""

import io
import os
import zipfile
from collections.abc import Generator
from contextlib import closing, nullcontext
from itertools import chain
from typing import Any, BinaryIO

import numpy as np

from ftkit import formats
from ftkit.errors import InputError, ModelFileError
from ftkit.formats import vec
from ftkit.formats.locations import MODEL_SUFFIXES
from ftkit.progress import Progress
from ftkit.text.compression import detect_compression, open_decompressed

CHUNK_BYTES = 2 << 20
# Trained weights shrink by less than half. But a small model in fastText's format can be mostly
# unused buckets, which are zeros, so any archive may expand to MIN_SIZE_LIMIT.
MAX_EXPANSION = 100
MIN_SIZE_LIMIT = 4 * 10**9
MAX_LISTED_MEMBERS = 5


def _check_size(size: int, archive_size: int, name: str) -> None:
    if size > (limit := max(MIN_SIZE_LIMIT, MAX_EXPANSION * archive_size)):
        raise ModelFileError(
            f"{name} expands to more than {limit:,} bytes; if you trust it, unpack it yourself"
        )


def _select_member(archive: zipfile.ZipFile, name: str) -> zipfile.ZipInfo:
    """fastText publishes a .bin and its .vec in one archive; the .bin also has the n-grams."""
    members = [
        member
        for member in archive.infolist()
        if member.file_size and not os.path.basename(member.filename).startswith(".")
    ]
    if any(member.filename.endswith("/data.pkl") for member in members):
        raise ModelFileError(f"{name} is a PyTorch checkpoint, not a fastText model")
    by_suffix = ([m for m in members if m.filename.lower().endswith(s)] for s in MODEL_SUFFIXES)
    candidates = next(filter(None, by_suffix), members)
    if not candidates:
        raise ModelFileError(f"{name} is an empty zip archive")
    if len(candidates) > 1:
        names = ", ".join(member.filename for member in candidates[:MAX_LISTED_MEMBERS])
        raise ModelFileError(
            f"{name} is a zip archive with {len(candidates)} files that may be the model "
            f"({names}); extract one"
        )
    return candidates[0]


def _read_zip_member(file: BinaryIO, archive_size: int, name: str) -> Generator[bytes]:
    try:
        with zipfile.ZipFile(file) as archive:
            member = _select_member(archive, name)
            _check_size(member.file_size, archive_size, name)
            # For other methods, zipfile does not bound the output of one read.
            is_supported = member.compress_type in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
            if not is_supported or member.flag_bits & 1:
                problem = "is encrypted" if is_supported else "is not compressed with Deflate"
                raise ModelFileError(f"{member.filename} in {name} {problem}; extract it first")
            with archive.open(member) as stream:
                yield from iter(lambda: stream.read(CHUNK_BYTES), b"")
    except ModelFileError, MemoryError:
        raise
    except Exception as error:  # zipfile passes on the errors of zlib, struct and codecs
        raise ModelFileError(f"{name} is a truncated or damaged zip archive: {error}") from None


def _read_stream(file: BinaryIO, name: str) -> Generator[bytes]:
    try:
        is_compressed = detect_compression(file)  # an error page may be saved as NAME.gz
        with open_decompressed(file, name) if is_compressed else nullcontext(file) as stream:
            yield from iter(lambda: stream.read(CHUNK_BYTES), b"")
    except InputError as error:
        raise ModelFileError(str(error)) from None


def unpack_model(file: Any, name: str, output: BinaryIO) -> None:
    """Write the model in the buffered, seekable `file` to `output`.

    Content that is not a model is rejected by its first chunk, before anything is written.
    """
    archive_size = file.seek(0, os.SEEK_END)
    file.seek(0)
    is_zip = file.peek(4).startswith(formats.ZIP_MAGICS)
    chunks = _read_zip_member(file, archive_size, name) if is_zip else _read_stream(file, name)
    with closing(chunks), Progress(f"Unpacking {name}", archive_size) as progress:
        head, size = next(chunks, b""), 0
        if formats.detect_format(np.frombuffer(head, np.uint8)) == "vec":
            vec.read_layout(io.BufferedReader(io.BytesIO(head)), name)
        for chunk in chain([head], chunks):
            _check_size(size := size + len(chunk), archive_size, name)
            output.write(chunk)
            progress.update(file.tell())


def unpack_in_memory(file: Any, name: str) -> np.ndarray:
    """Return the model in `file`, as for `unpack_model`, as read-only bytes."""
    unpack_model(file, name, output := io.BytesIO())
    return np.frombuffer(output.getvalue(), np.uint8)
