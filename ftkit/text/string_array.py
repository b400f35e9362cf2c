"""Arrays of byte strings in one buffer: the text representation that kernels read."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any, SupportsIndex

import numpy as np

from ftkit.kernels import tokenizer

PADDING = bytes(tokenizer.PADDING_BYTES)
SURROGATE_ESCAPE = "surrogateescape"  # round-trips invalid UTF-8 through a str
TOKEN_CHARACTER = r"[^\0\t-\r ]"  # the complement of the kernels' SEPARATORS
TOKEN = re.compile(f"{TOKEN_CHARACTER}+")


def encode_text(text: str | bytes) -> bytes:
    if isinstance(text, bytes):
        return text
    try:
        return str.encode(text, "utf-8", SURROGATE_ESCAPE)
    except UnicodeEncodeError:  # a lone surrogate, which is common in JSON from the web
        return text.encode("utf-8", "replace")
    except TypeError:
        raise TypeError(
            f"expected a text (str or bytes), got {type(text).__name__}: {text!r:.40}"
        ) from None


def decode_text(data: bytes, errors: str = SURROGATE_ESCAPE) -> str:
    return data.decode("utf-8", errors)


def split_tokens(text: str) -> list[str]:
    """Split as the kernels do. `str.split` agrees, unless `text` has a NUL or other white space."""
    if str.isascii(text):  # five searches are faster than one test of each character
        differs = (
            "\0" in text or "\x1c" in text or "\x1d" in text or "\x1e" in text or "\x1f" in text
        )
    else:
        differs = not text.isprintable()
    return TOKEN.findall(text) if differs else text.split()


def compile_label_pattern(prefix: str) -> re.Pattern[str]:
    """Return a pattern whose only group matches a token that starts with `prefix`."""
    return re.compile(f"((?<!{TOKEN_CHARACTER}){re.escape(prefix)}{TOKEN_CHARACTER}*)")


def pad_bytes(data: bytes) -> np.ndarray:
    """Return `data` as an array that is followed in memory by PADDING, for vector loads."""
    return np.frombuffer(data + PADDING, np.uint8)[: len(data)]


def find_byte_offsets(data: np.ndarray, byte: int) -> np.ndarray:
    """Return the offsets of `byte` in padded `data`."""
    offsets = np.empty(len(data) // 8, np.int64)
    if (count := tokenizer.find_byte(data, byte, offsets)) > len(offsets):
        tokenizer.find_byte(data, byte, offsets := np.empty(count, np.int64))
    return offsets[:count]


@dataclass(frozen=True, eq=False)
class StringArray:
    """String i is `data[starts[i] : ends[i]]`. PADDING_BYTES after each end must be readable."""

    data: np.ndarray
    starts: np.ndarray
    ends: np.ndarray

    @classmethod
    def from_strings(cls, strings: Iterable[str | bytes]) -> StringArray:
        if isinstance(strings, StringArray):
            return strings
        items: list[Any] = strings if isinstance(strings, list) else list(strings)
        try:
            encoded = list(map(str.encode, items))
        except TypeError, UnicodeEncodeError:
            encoded = list(map(encode_text, items))
        lengths = np.fromiter(map(len, encoded), np.int64, len(encoded))
        ends = lengths.cumsum()
        encoded.append(PADDING)
        return cls(np.frombuffer(b"".join(encoded), np.uint8), ends - lengths, ends)

    @classmethod
    def from_terminated_bytes(
        cls, buffer: bytes, terminator: int = tokenizer.NEWLINE
    ) -> StringArray:
        """Split `buffer`, in which each string is followed by `terminator`."""
        data = pad_bytes(buffer)
        ends = find_byte_offsets(data, terminator)
        return cls(data, np.concatenate([[0], ends + 1])[:-1], ends)

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, indices: slice | np.ndarray) -> StringArray:
        starts = np.ascontiguousarray(self.starts[indices])  # kernels reject a strided slice
        return StringArray(self.data, starts, np.ascontiguousarray(self.ends[indices]))

    def __iter__(self) -> Iterator[bytes]:
        data = self.data.data
        return (
            bytes(data[start:end])
            for start, end in zip(self.starts.tolist(), self.ends.tolist(), strict=True)
        )

    def get_bytes(self, index: SupportsIndex) -> bytes:
        return self.data[self.starts[index] : self.ends[index]].tobytes()

    @cached_property
    def spans(self) -> tokenizer.Spans:
        return tokenizer.Spans(data=self.data, starts=self.starts, ends=self.ends)

    @property
    def lengths(self) -> np.ndarray:
        return self.ends - self.starts

    def to_terminated_bytes(self, terminator: int) -> bytes:
        """Concatenate the strings, each followed by the `terminator` byte."""
        size = int(self.lengths.sum()) + len(self)
        output = np.empty(size + tokenizer.PADDING_BYTES, np.uint8)
        tokenizer.concatenate_spans(self.spans, terminator, output)
        return output[:size].tobytes()

    def append_suffixes(self, suffixes: StringArray) -> StringArray:
        """Return each string followed by its suffix, with no gaps between them in the buffer."""
        lengths = self.lengths + suffixes.lengths
        output = np.empty(int(lengths.sum()) + tokenizer.PADDING_BYTES, np.uint8)
        tokenizer.concatenate_pairs(self.spans, suffixes.spans, output)
        ends = lengths.cumsum()
        return StringArray(output, ends - lengths, ends)

    def join_strings(self) -> memoryview:
        """Concatenate the strings. Nothing is copied if they are adjacent in the buffer."""
        strings = self
        if not np.array_equal(self.starts[1:], self.ends[:-1]):
            strings = self.append_suffixes(StringArray(self.data, self.ends, self.ends))
        return (
            strings.data[strings.starts[0] : strings.ends[-1]].data
            if len(self)
            else memoryview(b"")
        )

    def replace_strings(self, indices: np.ndarray, strings: Iterable[str | bytes]) -> StringArray:
        """Return a copy in which `strings` replace those at `indices`."""
        if not len(indices):
            return self
        replacements, used_bytes = StringArray.from_strings(strings), self.ends.max()
        starts, ends = self.starts.copy(), self.ends.copy()
        starts[indices] = replacements.starts + used_bytes
        ends[indices] = replacements.ends + used_bytes
        return StringArray(np.append(self.data[:used_bytes], replacements.data), starts, ends)

    def find_tokens(self, prefix: bytes = b"") -> tuple[StringArray, np.ndarray]:
        """Return the tokens that start with `prefix`, and the index of each token's string."""
        capacity = 2 * len(self) if prefix else int(self.lengths.sum()) // 4
        while True:
            text_indices = np.empty(capacity, np.int32)
            tokens = StringArray(
                self.data, np.empty(capacity, np.int64), np.empty(capacity, np.int64)
            )
            count = tokenizer.find_prefixed_tokens(
                self.spans, pad_bytes(prefix), text_indices, tokens.spans
            )
            if count <= capacity:
                return tokens[:count], text_indices[:count]
            capacity = count


def partition_by_cost(costs: np.ndarray, budget: int) -> list[slice]:
    """Return consecutive slices whose `costs` each sum to about `budget`."""
    cumulative_costs = costs.cumsum()
    thresholds = np.arange(budget, cumulative_costs[-1] if len(cumulative_costs) else 0, budget)
    boundaries = dict.fromkeys(
        [0, *(cumulative_costs.searchsorted(thresholds) + 1).tolist(), len(costs)]
    )
    return [slice(start, stop) for start, stop in pairwise(boundaries)]
