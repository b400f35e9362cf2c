"""Files, globs and standard input, read as chunks of UTF-8 lines."""

import codecs
import errno
import glob
import os
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from io import BufferedReader, FileIO
from itertools import chain
from typing import TYPE_CHECKING, Any

import numpy as np

from ftkit.atomic import StrPath
from ftkit.errors import InputError
from ftkit.kernels.utf8 import is_valid_utf8
from ftkit.log import warn
from ftkit.text.compression import open_decompressed
from ftkit.text.string_array import decode_text, encode_text

if TYPE_CHECKING:
    from ftkit.text.targets import Targets

CHUNK_BYTES = 1 << 20
MAX_LINE_BYTES = 1 << 30
STDIN = "-"
RECORD_SUFFIXES = (".csv", ".tsv", ".json", ".jsonl", ".ndjson", ".parquet")
PARQUET_MAGIC = b"PAR1\x15"  # with the first byte of a Thrift struct
BYTE_ORDER_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8",
}
BINARY_SIGNATURES = {  # (offset, magic number): description
    (0, b"PK\x03\x04"): "a ZIP archive or an Office document",
    (257, b"ustar\x0000"): "a tar archive",
    (257, b"ustar  \0"): "a tar archive",
    (0, b"7z\xbc\xaf\x27\x1c"): "a 7-Zip archive",
    (0, b"Rar!\x1a\x07"): "a RAR archive",
    (0, b"\x04\x22\x4d\x18"): "an LZ4 stream",
    (0, b"\x1f\x8b\x08"): "a gzip stream inside another compressed stream",
    (0, b"\xd0\xcf\x11\xe0"): "an Excel or Word document",
    (0, b"%PDF-1."): "a PDF document",
    (0, b"SQLite format 3\0"): "an SQLite database",
    (0, PARQUET_MAGIC): "a Parquet file",
    (0, b"ARROW1\0"): "an Arrow file",
    (0, b"\x93NUMPY"): "a NumPy array",
    (0, b"\xba\x16\x4f\x2f"): "a fastText model",
    (8, b'{"__metadata__"'): "a model",
}
CONTROL_BYTE = re.compile(rb"[\0-\x08\x0e-\x1a]")  # 9% of random bytes, and absent from text

Input = StrPath | Iterable[Any]


@dataclass(frozen=True)
class TextChunk:
    """Consecutive lines of one source, as UTF-8.

    With `from_records`, each line was formatted from a record, and `line_numbers` holds the line
    of the source on which each record starts (None if the source has no lines, as in Parquet).
    """

    data: bytes
    source: str
    first_line: int
    from_records: bool = False
    line_numbers: Sequence[int] | None = None
    targets: Targets | None = None
    record_ids: Sequence[str] | None = None

    def get_line_number(self, line_index: int) -> int:
        if self.line_numbers is None:
            return self.first_line + line_index
        return self.line_numbers[line_index]

    def get_location(self, line_index: int) -> str:
        """Return the source and the 1-based position in it of the chunk's line `line_index`."""
        unit = "record" if self.from_records and self.line_numbers is None else "line"
        return f"{self.source}, {unit} {self.get_line_number(line_index)}"

    def describe_line(self, offset: int) -> str:
        """Return the location and an excerpt of the line that contains byte `offset`."""
        start = self.data.rfind(b"\n", 0, offset) + 1
        excerpt = self.data[max(start, offset - 40) : offset + 60].split(b"\n")[0]
        location = self.get_location(self.data.count(b"\n", 0, start))
        return f"{location}: {decode_text(excerpt, 'replace')!r}"


def expand_globs(patterns: Iterable[StrPath]) -> list[str]:
    """Return the files that paths and globs denote. Raise InputError if one is unreadable."""
    paths = []
    for pattern in [os.fspath(each) for each in patterns]:
        is_literal = pattern == STDIN or os.path.exists(pattern)
        matches = [] if is_literal else sorted(glob.glob(pattern, recursive=True))
        paths += [path for path in matches if not os.path.isdir(path)] or [pattern]
    for path in paths:
        if path == STDIN:
            continue
        if os.path.isdir(path):
            raise InputError(f"{path} is a directory; to read its files, pass '{path}/*'")
        if not os.access(path, os.R_OK):
            error_code = errno.EACCES if os.path.exists(path) else errno.ENOENT
            raise InputError(f"cannot read {path}: {os.strerror(error_code)}")
    return paths


def resolve_paths(source: Input) -> list[str] | None:
    """Return the files that `source` denotes, or None if it is an iterable of texts."""
    if isinstance(source, str | os.PathLike):
        return expand_globs([source])
    if isinstance(source, list | tuple) and source:
        if all(isinstance(item, os.PathLike) for item in source):
            return expand_globs(source)
        if all(isinstance(item, str) and "." in item and os.path.isfile(item) for item in source):
            raise InputError("a list of str is read as texts; pass files as pathlib.Path objects")
    return None


def get_display_name(path: str) -> str:
    return "standard input" if path == STDIN else path


@contextmanager
def open_binary(path: str) -> Iterator[Any]:
    """Yield the decompressed bytes of a file or of standard input, as a buffered reader."""
    with ExitStack() as stack:
        if path == STDIN and sys.stdin is None:
            raise InputError("standard input is closed")
        file = sys.stdin.buffer if path == STDIN else stack.enter_context(open(path, "rb"))
        with suppress(ImportError, AttributeError, OSError):  # fewer, larger reads from a pipe
            import fcntl

            fcntl.fcntl(file, fcntl.F_SETPIPE_SZ, CHUNK_BYTES)
        buffered = file if hasattr(file, "peek") else BufferedReader(file)  # type: ignore[type-var]
        yield stack.enter_context(open_decompressed(buffered, get_display_name(path)))


def is_parquet(file: Any) -> bool:
    return bool(file.peek(len(PARQUET_MAGIC)).startswith(PARQUET_MAGIC))


def _read_buffers(file: Any) -> Iterator[bytes]:
    """On a pipe or terminal, `read1` returns the available bytes, which keeps input interactive."""
    read = file.read1 if isinstance(getattr(file, "raw", None), FileIO) else file.read
    return iter(lambda: read(CHUNK_BYTES), b"")


def _reject_binary(head: bytes, name: str, encoding: str) -> None:
    """Raise InputError if `head`, the start of a file, is not text in `encoding`."""
    for (offset, magic), description in BINARY_SIGNATURES.items():
        if head.startswith(magic, offset):
            raise InputError(f"{name} is {description}, not text; extract or export its text")
    if encoding.startswith(("utf-16", "utf-32")):
        return
    if head[:200].count(0) > max(len(head[:200]) // 4, 3):
        raise InputError(f"{name} is binary data, or UTF-16: if so, add -encoding utf-16-le")
    has_invalid_bytes = decode_text(head, "replace").count("\ufffd") > 3
    if has_invalid_bytes and len(CONTROL_BYTE.findall(head)) > max(len(head) // 25, 3):
        raise InputError(f"{name} is binary data, not text")


def _transcode_to_utf8(buffers: Iterator[bytes], encoding: str, name: str) -> Iterator[bytes]:
    """A byte order mark overrides `encoding`."""
    first = next(buffers, b"")
    marked = (codec for mark, codec in BYTE_ORDER_MARKS.items() if first.startswith(mark))
    encoding = codecs.lookup(next(marked, encoding or "utf-8")).name
    _reject_binary(first[:1024], name, encoding)
    if encoding == "utf-8":
        yield from chain([first], buffers)
        return
    try:
        yield from map(encode_text, codecs.iterdecode(chain([first], buffers), encoding))
    except UnicodeError as error:
        raise InputError(f"{name} is not {encoding} text: {error}") from None


def _align_to_lines(buffers: Iterator[bytes], name: str, split_long_lines: bool) -> Iterator[bytes]:
    """Yield chunks that end with LF or, with `split_long_lines`, between tokens of a long line.

    The line terminator is CR if the first CHUNK_BYTES contain a CR and no LF.
    """
    pending: list[bytes] = []
    pending_bytes, terminator = 0, b""
    for data in buffers:
        if not terminator and (b"\n" in data or pending_bytes >= CHUNK_BYTES):
            terminator = b"\n" if b"\n" in data or b"\r" not in b"".join(pending) else b"\r"
            pending = [part.replace(terminator, b"\n") for part in pending]
        data = data.replace(b"\r", b"\n") if terminator == b"\r" else data
        end = data.rfind(b"\n") + 1
        if not end and split_long_lines and pending_bytes >= CHUNK_BYTES:
            end = data.rstrip().rfind(b" ") + 1
        if end:
            yield b"".join([*pending, memoryview(data)[:end]])
            pending, pending_bytes = [], 0
        pending.append(data[end:])
        if (pending_bytes := pending_bytes + len(data) - end) > MAX_LINE_BYTES:
            raise InputError(f"{name} has a line or token of more than {MAX_LINE_BYTES >> 30} GiB")
    if remainder := b"".join(pending):
        remainder = remainder if terminator else remainder.replace(b"\r", b"\n")
        yield remainder if remainder.endswith(b"\n") else remainder + b"\n"


def read_text_chunks(
    file: Any, name: str, encoding: str = "", split_long_lines: bool = False
) -> Iterator[TextChunk]:
    """Yield the lines of a binary `file` as UTF-8, without byte order marks."""
    line_number, has_warned = 1, False
    buffers = _transcode_to_utf8(_read_buffers(file), encoding, name)
    for data in _align_to_lines(buffers, name, split_long_lines):
        if codecs.BOM_UTF8[0] in data:  # concatenated files each start with a mark
            data = data.removeprefix(codecs.BOM_UTF8).replace(b"\n" + codecs.BOM_UTF8, b"\n")
        chunk = TextChunk(data, name, line_number)
        array = np.frombuffer(data, np.uint8)
        if not (has_warned or is_valid_utf8(array)):
            try:
                data.decode()
            except UnicodeDecodeError as error:
                has_warned = True
                warn(
                    f"{chunk.describe_line(error.start)} is not UTF-8. Its bytes are kept "
                    "unchanged; if the file has another encoding, specify it with -encoding"
                )
        yield chunk
        line_number += int(np.count_nonzero(array == ord("\n")))


def encode_line(text: str | bytes) -> bytes:
    """Encode a text as one unterminated line: newlines become spaces."""
    return encode_text(text).replace(b"\n", b" ").removeprefix(codecs.BOM_UTF8)


def chunk_strings(
    texts: Iterable[Any], name: str, targets: Targets | None = None
) -> Iterator[TextChunk]:
    """Yield chunks with one line for each text."""
    lines: list[bytes] = []
    size, first_line = 0, 1

    def create_chunk() -> TextChunk:
        numbers = targets and targets[np.arange(len(lines)) + first_line - 1]
        return TextChunk(b"\n".join([*lines, b""]), name, first_line, targets=numbers)

    for line in map(encode_line, texts):
        lines.append(line)
        if (size := size + len(line) + 1) >= CHUNK_BYTES:
            yield create_chunk()
            lines, size, first_line = [], 0, first_line + len(lines)
    if lines:
        yield create_chunk()
