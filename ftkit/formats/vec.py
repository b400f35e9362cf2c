"""Text files of word vectors, with or without a header line of `row_count dim`."""

import io
import re
from collections.abc import Callable, Iterator
from itertools import chain
from typing import BinaryIO

import numpy as np

from ftkit.errors import InputError, ModelFileError
from ftkit.formats.signatures import HEAD_BYTES, check_signature
from ftkit.formats.text_output import format_vector_lines
from ftkit.kernels.text_io import parse_vectors
from ftkit.log import warn
from ftkit.model.buckets import Buckets
from ftkit.model.embedder import Embedder
from ftkit.model.tables import EmbeddingTable
from ftkit.model.weights import Weights
from ftkit.options import MAX_DIM, Options
from ftkit.parallel import chunk_slices, map_ordered
from ftkit.text.sources import TextChunk, read_text_chunks
from ftkit.text.string_array import StringArray
from ftkit.text.vocabulary import Vocabulary, WordTable

CHUNK_FLOATS = 1 << 17
NUMBER = rb"[-+]?[\d.]+(?:[eE][-+]?\d+)?"
HEADER = re.compile(rb"\s*(\d{1,18})[ \t]+(\d{1,18})[ \t\r]*\n")
FIRST_ROW = re.compile(rb"\s*\S+((?:[ \t]+%b)+)[ \t\r]*\n" % NUMBER)
ROW_WITHOUT_WORD = re.compile(rb"(?:\s+%b)+\s*" % NUMBER)


def _write_rows(
    file: BinaryIO, names: StringArray, dim: int, read_rows: Callable[[slice], np.ndarray]
) -> None:
    file.write(b"%d %d\n" % (len(names), dim))
    row_slices = chunk_slices(len(names), CHUNK_FLOATS // dim)
    file.writelines(
        map_ordered(lambda rows: format_vector_lines(read_rows(rows), names[rows]), row_slices)
    )


def write_model(weights: Weights, file: BinaryIO) -> None:
    embedder, words = Embedder(weights), weights.vocabulary.word_texts
    _write_rows(file, words, weights.dim, lambda ids: embedder.embed_word_ids(ids, thread_count=1))


def write_output(weights: Weights, file: BinaryIO) -> None:
    """Write the output matrix, as `-saveOutput` does."""
    vocabulary = weights.vocabulary
    names = vocabulary.label_texts if weights.options.task.is_supervised else vocabulary.word_texts
    assert weights.output is not None
    _write_rows(file, names, weights.dim, weights.output.read_rows)


class _ArrayReader(io.RawIOBase):
    """A file object over an array of bytes, which BytesIO would copy."""

    def __init__(self, data: np.ndarray) -> None:
        self._remaining = data

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: memoryview) -> int:  # type: ignore[override]
        content, self._remaining = self._remaining[: len(buffer)], self._remaining[len(buffer) :]
        buffer[: len(content)] = content.data
        return len(content)


def _parse_chunk(chunk: TextChunk, dim: int) -> tuple[StringArray, np.ndarray, list[int]]:
    """Return the words, their vectors, and the offsets of rows whose word is white space."""
    lines = StringArray.from_terminated_bytes(chunk.data)
    blank_indices, wordless_indices = [], []
    for index in np.flatnonzero(lines.data[lines.starts] <= ord(" ")):
        line = lines.get_bytes(index)
        if not (fields := line.split()):
            blank_indices.append(index)
        elif len(fields) == dim and ROW_WITHOUT_WORD.fullmatch(line):
            wordless_indices.append(index)
    skipped_offsets = lines.starts[wordless_indices].tolist()
    lines = lines[np.delete(np.arange(len(lines)), blank_indices + wordless_indices)]
    row_count = min(len(lines), len(chunk.data) // (2 * dim) + 1)  # a number takes 2 bytes or more
    words = StringArray(lines.data, *np.empty((2, row_count), np.int64))
    vectors = np.empty((row_count, dim), np.float32)
    if (valid_count := parse_vectors(lines.spans, words.spans, vectors)) < len(lines):
        location = chunk.describe_line(lines.starts[valid_count])
        raise ModelFileError(f"{location} is not a word and {dim} numbers")
    words = StringArray.from_terminated_bytes(words.to_terminated_bytes(0), 0)  # frees the chunk
    return words, vectors, skipped_offsets


def read_layout(file: io.BufferedReader, name: str) -> tuple[int | None, int, Iterator[TextChunk]]:
    """Return the header's row count, if any, the dimension, and the chunks after the header.

    If `file` is not a .vec file, the ModelFileError says what it is.
    """
    check_signature(file.peek(HEAD_BYTES), name)
    chunks = read_text_chunks(file, name)
    try:
        first = next(chunks, TextChunk(b"", name, 1))
    except InputError as error:
        raise ModelFileError(f"{name} is not a model or a .vec file: {error}") from None
    if header := HEADER.match(first.data):
        dim, header_lines = int(header[2]), header[0].count(b"\n")
        first = TextChunk(first.data[header.end() :], name, first.first_line + header_lines)
    else:
        first_row = FIRST_ROW.match(first.data)
        dim = len(first_row[1].split()) if first_row else 0
    if not 0 < dim <= MAX_DIM:
        raise ModelFileError(
            f"{name} is not a model or a .vec file; a command's model comes before its text"
        )
    return int(header[1]) if header else None, dim, chain([first], chunks)


def read_model(data: np.ndarray, name: str) -> Weights:
    declared_count, dim, chunks = read_layout(io.BufferedReader(_ArrayReader(data)), name)
    table, matrices, row_count = WordTable(), [], 0
    results = map_ordered(lambda chunk: (chunk, _parse_chunk(chunk, dim)), chunks)
    for chunk, (words, vectors, skipped_offsets) in results:
        if skipped_offsets:
            location, count = chunk.describe_line(skipped_offsets[0]), len(skipped_offsets)
            warn(f"{location} has white space as its word; skipped {count} such row(s)")
        known_count = len(table)
        ids, first_indices = np.unique(table.lookup_ids(words, add=True), return_index=True)
        matrices.append(vectors[first_indices[ids >= known_count]])  # a duplicate is ignored
        row_count += len(vectors) + len(skipped_offsets)
    if declared_count not in (None, row_count):
        raise ModelFileError(
            f"the header of {name} declares {declared_count:,} vectors, but it has {row_count:,}"
        )
    matrix, word_count = np.concatenate(matrices), len(table)
    entries, counts = table.texts.to_terminated_bytes(0), np.ones(word_count, np.int64)
    return Weights(
        options=Options(dim=dim, minn=0, maxn=0, bucket=0),
        vocabulary=Vocabulary(entries, counts, word_count, word_count),
        word_rows=EmbeddingTable.from_matrix(matrix),
        ngram_rows=EmbeddingTable.from_matrix(matrix[:0]),
        buckets=Buckets(),
        output=None,
    )
