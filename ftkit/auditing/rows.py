"""The lines of an input, with their locations, and the ids that equal texts share."""

from bisect import bisect_right
from collections.abc import Iterable
from dataclasses import replace
from itertools import accumulate
from typing import Any

import numpy as np

from ftkit.options import Options
from ftkit.text.labels import LABEL_SPACE
from ftkit.text.normalize import get_normalizer
from ftkit.text.sources import TextChunk
from ftkit.text.string_array import (
    StringArray,
    compile_label_pattern,
    decode_text,
    encode_text,
    find_byte_offsets,
    pad_bytes,
)
from ftkit.text.targets import Targets
from ftkit.text.vocabulary import WordTable

NO_TEXT = -1


def _join_words(lines: StringArray, label_prefix: str) -> StringArray:
    """Return each line's tokens other than labels, each followed by one space."""
    tokens, line_indices = lines.find_tokens()
    is_word = np.ones(len(tokens), bool)
    is_word[tokens.find_tokens(encode_text(label_prefix))[1]] = False
    words = tokens[is_word]
    sizes = np.bincount(line_indices[is_word], words.lengths + 1, len(lines)).astype(np.int64)
    ends = sizes.cumsum()
    return StringArray(pad_bytes(words.to_terminated_bytes(ord(" "))), ends - sizes, ends)


class RowTable:
    """Row i is line i of the concatenated chunks, blank lines included."""

    def __init__(self, chunks: Iterable[TextChunk], label_prefix: str) -> None:
        self._chunks, self._label_pattern = list(chunks), compile_label_pattern(label_prefix)
        self._line_ends = [
            find_byte_offsets(pad_bytes(chunk.data), ord("\n")).copy() for chunk in self._chunks
        ]
        self._first_rows = list(accumulate(map(len, self._line_ends), initial=0))

    def get_indexed_chunks(self) -> list[TextChunk]:
        """Return the chunks, with each line's row as its `Targets.values`. A classifier ignores
        those, and they follow the lines that training selects as examples."""
        return [
            replace(
                chunk,
                targets=replace(
                    chunk.targets or Targets(len(ends)), values=np.arange(len(ends)) + first_row
                ),
            )
            for chunk, ends, first_row in zip(
                self._chunks, self._line_ends, self._first_rows, strict=False
            )
        ]

    def compute_text_ids(self, texts: WordTable, options: Options, add: bool) -> np.ndarray:
        """Return the id in `texts` of each row's normalized text, or NO_TEXT if it has no word.

        A new text is inserted if `add`, and otherwise has the id `len(texts)`.
        """
        normalizer, parts = get_normalizer(options.normalize, options.label), []
        for chunk in self._chunks:
            lines = StringArray.from_terminated_bytes(chunk.data)
            keys = _join_words(
                normalizer.normalize_batch(lines) if normalizer else lines, options.label
            )
            ids = texts.lookup_ids(keys, add)
            parts.append(np.where(keys.lengths, np.where(ids < 0, len(texts), ids), NO_TEXT))
        return np.concatenate([np.empty(0, np.int32), *parts])

    def describe_row(self, row: int) -> dict[str, Any]:
        """Return a row's `file`, `line`, `id`, `labels` and `text`."""
        chunk_index = bisect_right(self._first_rows, row) - 1
        chunk, ends = self._chunks[chunk_index], self._line_ends[chunk_index]
        index = row - self._first_rows[chunk_index]
        line = chunk.data[ends[index - 1] + 1 if index else 0 : ends[index]]
        parts = self._label_pattern.split(decode_text(line))  # the odd parts are labels
        labels = (label.replace(decode_text(LABEL_SPACE), " ") for label in parts[1::2])
        return {
            "file": chunk.source,
            "line": chunk.get_line_number(index),
            "id": chunk.record_ids[index] if chunk.record_ids else None,
            "labels": list(dict.fromkeys(labels)),
            "text": "".join(parts[::2]).strip(),
        }
