"""Compressed streams: gzip, bzip2, xz and zstd."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from io import BufferedReader, RawIOBase
from typing import Any

from ftkit.errors import InputError

COMPRESSION_SUFFIXES = {
    ".gz": "gz",
    ".gzip": "gz",
    ".bz2": "bz2",
    ".bzip2": "bz2",
    ".xz": "xz",
    ".zst": "zst",
    ".zstd": "zst",
}
MAGIC_PATTERNS = {
    "gz": rb"\x1f\x8b",
    "bz2": rb"BZh[1-9](1AY&SY|\x17rE8P\x90)",  # the header, then a block or the end of the stream
    "xz": rb"\xfd7zXZ\0",
    "zst": rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18",  # a data frame or a skippable frame
}
READ_BYTES = 1 << 17


def split_compression_suffix(name: str) -> tuple[str, str | None]:
    """Return `name` without its compression suffix, and the codec that the suffix denotes."""
    stem, suffix = os.path.splitext(name)
    codec = COMPRESSION_SUFFIXES.get(suffix.lower())
    return (stem if codec else name), codec


def detect_compression(file: Any) -> str | None:
    """Return the codec whose magic number starts a buffered `file`, without consuming input."""
    head = file.peek(10)[:10]
    return next((codec for codec, magic in MAGIC_PATTERNS.items() if re.match(magic, head)), None)


class _MultiStreamReader(RawIOBase):
    """Concatenated xz or bzip2 streams, with optional NUL padding after each.

    `lzma.open` and `bz2.open` report end of file at padding or at a corrupt later stream.
    """

    def __init__(self, file: Any, codec: str) -> None:
        from compression import bz2, lzma

        self._file = file
        self._create_decompressor = bz2.BZ2Decompressor if codec == "bz2" else lzma.LZMADecompressor
        self._decompressor = self._create_decompressor()

    def readinto(self, buffer: Any) -> int:
        output = b""
        while not output:
            data = b""
            if self._decompressor.eof:
                data = self._decompressor.unused_data
                while not (data := data.lstrip(b"\0")):
                    if not (data := self._file.read(READ_BYTES)):
                        return 0
                self._decompressor = self._create_decompressor()
            elif self._decompressor.needs_input and not (data := self._file.read(READ_BYTES)):
                raise EOFError("the file ends before the end-of-stream marker")
            output = self._decompressor.decompress(data, len(buffer))
        buffer[: len(output)] = output
        return len(output)


class _DecompressingReader(RawIOBase):
    """Converts the errors of every codec to InputError."""

    def __init__(self, file: Any, codec: str, name: str) -> None:
        from xopen import xopen

        self._name = name
        self._stream: Any = (
            _MultiStreamReader(file, codec)
            if codec in ("bz2", "xz")
            else xopen(file, "rb", format=codec, threads=0)
        )

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        try:
            return int(self._stream.readinto(buffer))
        except Exception as error:  # each codec and each gzip backend has its own error class
            if isinstance(error, MemoryError) or getattr(error, "errno", None):
                raise
            raise InputError(f"cannot decompress {self._name}: {error}") from None


@contextmanager
def open_decompressed(file: Any, name: str) -> Iterator[Any]:
    """Yield a buffered `file`, or its content if it is compressed.

    Reading a corrupt or truncated stream raises an InputError that cites `name`.
    """
    # The suffix identifies a stream whose magic number is damaged.
    codec = detect_compression(file) or split_compression_suffix(name)[1]
    if codec is None or not file.peek(1):
        yield file
        return
    with BufferedReader(_DecompressingReader(file, codec, name)) as reader:
        yield reader


@contextmanager
def open_compressed(file: Any, codec: str | None) -> Iterator[Any]:
    """Yield a writer that compresses into `file`, or `file` itself if `codec` is None."""
    if codec is None:
        yield file
        return
    from xopen import xopen

    with xopen(file, "wb", format=codec, threads=0) as writer:
        yield writer
