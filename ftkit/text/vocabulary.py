"""Words and their ids."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ftkit.kernels import hash_table
from ftkit.text.string_array import (
    PADDING,
    SURROGATE_ESCAPE,
    StringArray,
    decode_text,
    find_byte_offsets,
)

END_OF_LINE = b"</s>"


def _get_slot_count(word_count: int) -> int:
    """A power of two that keeps the load factor below 1/2."""
    return 2 << max(word_count, 8).bit_length()


class WordTable:
    """A hash set of byte strings, with ids in insertion order."""

    def __init__(self, terminated_words: bytes = b"") -> None:
        """`terminated_words` holds distinct words, each followed by a NUL."""
        text = np.frombuffer(bytearray(terminated_words + PADDING), np.uint8)
        offsets = np.concatenate([[0], find_byte_offsets(text[: len(terminated_words)], 0) + 1])
        slots = np.zeros(_get_slot_count(len(offsets)), np.int64)
        self.index = hash_table.WordIndex(
            text=text, offsets=offsets, slots=slots, mask=len(slots) - 1, size=len(offsets) - 1
        )
        hash_table.build_index(self.index)

    def __len__(self) -> int:
        return self.index.size

    @property
    def texts(self) -> StringArray:
        offsets = self.index.offsets[: len(self) + 1]
        return StringArray(self.index.text, offsets[:-1], offsets[1:] - 1)

    def copy(self) -> WordTable:
        """Return a table of the same words and ids, which later insertions do not affect."""
        index, table = self.index, object.__new__(WordTable)
        table.index = hash_table.WordIndex(
            text=index.text[: index.offsets[index.size] + len(PADDING)].copy(),
            offsets=index.offsets[: index.size + 1].copy(),
            slots=index.slots[: index.mask + 1].copy(),
            mask=index.mask,
            size=index.size,
        )
        return table

    def reserve(self, word_count: int, byte_count: int) -> None:
        """Grow the capacity by at least these amounts. Unused pages are never touched."""
        index = self.index
        used_bytes = int(index.offsets[index.size])
        for name, length, capacity in (
            ("text", used_bytes, used_bytes + byte_count + word_count + len(PADDING)),
            ("offsets", index.size + 1, index.size + word_count + 1),
            ("slots", index.mask + 1, _get_slot_count(index.size + word_count)),
        ):
            array = getattr(index, name)
            if len(array) < capacity:
                resized = np.empty(max(capacity, 2 * len(array)), array.dtype)
                resized[:length] = array[:length]
                setattr(index, name, resized)

    def lookup_ids(self, words: StringArray, add: bool = False) -> np.ndarray:
        """Return each word's id. An unknown word is inserted if `add`, and is -1 otherwise."""
        if add:
            self.reserve(len(words), int(words.lengths.sum()))
        ids = np.empty(len(words), np.int32)
        hash_table.lookup_words(self.index, words.spans, add, ids)
        return ids


@dataclass(frozen=True, eq=False)
class Vocabulary:
    """A model's entries: its words and then its labels, each by descending count."""

    terminated_entries: bytes  # each entry followed by a NUL
    counts: np.ndarray
    word_count: int
    token_count: int  # in the training text, including rare tokens

    def __len__(self) -> int:
        return len(self.counts)

    @property
    def label_count(self) -> int:
        return len(self) - self.word_count

    @cached_property
    def table(self) -> WordTable:
        return WordTable(self.terminated_entries)

    @cached_property
    def entries(self) -> StringArray:
        return self.table.texts

    @cached_property
    def word_texts(self) -> StringArray:
        return self.entries[: self.word_count]

    @cached_property
    def label_texts(self) -> StringArray:
        return self.entries[self.word_count :]

    def estimate_frequencies(self) -> np.ndarray:
        """Return each entry's fraction of all counts. A .vec file has none, so its rows are taken
        to be by descending frequency, under Zipf's law."""
        has_counts = self.counts.max(initial=0) > 1
        counts = self.counts if has_counts else 1 / np.arange(1, len(self) + 1)
        return counts / counts.sum()

    @cached_property
    def _first_label_offset(self) -> int:
        end = len(self.terminated_entries)
        for _ in range(self.label_count):
            end = self.terminated_entries.rfind(0, 0, end - 1) + 1
        return end

    def decode_words(self, errors: str = SURROGATE_ESCAPE) -> list[str]:
        """`decode_entries(word_texts)`, without building the hash table."""
        return _decode_terminated(self.terminated_entries[: self._first_label_offset], errors)

    def decode_labels(self, errors: str = SURROGATE_ESCAPE) -> list[str]:
        """`decode_entries(label_texts)`, without building the hash table."""
        return _decode_terminated(self.terminated_entries[self._first_label_offset :], errors)

    def lookup_word_ids(self, words: StringArray) -> np.ndarray:
        ids = self.table.lookup_ids(words)
        return np.where(ids < self.word_count, ids, -1)

    def lookup_label_ids(self, labels: StringArray) -> np.ndarray:
        return np.maximum(self.table.lookup_ids(labels) - self.word_count, -1)

    def select_words(self, word_ids: np.ndarray) -> Vocabulary:
        """Return a vocabulary of the words `word_ids` and all labels."""
        ids = np.concatenate([word_ids, np.arange(self.word_count, len(self))])
        return Vocabulary(
            self.entries[ids].to_terminated_bytes(0),
            self.counts[ids],
            len(word_ids),
            self.token_count,
        )


def _decode_terminated(data: bytes, errors: str) -> list[str]:
    strings = decode_text(data, errors).split("\0")
    strings.pop()
    return strings


def decode_entries(entries: StringArray, errors: str = SURROGATE_ESCAPE) -> list[str]:
    """Decode strings that contain no NUL, in one call."""
    return _decode_terminated(entries.to_terminated_bytes(0), errors)


def unique_with_inverse(words: StringArray) -> tuple[StringArray, np.ndarray]:
    """Return the distinct words, and the index of each of `words` among them."""
    table = WordTable()
    indices = table.lookup_ids(words, add=True)
    return table.texts, indices
