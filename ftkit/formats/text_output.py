"""Vectors, rankings and JSON values as lines of text."""

import json
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ftkit.kernels import text_io
from ftkit.kernels.float_text import MAX_FLOAT_BYTES
from ftkit.model.ranked import Ranked
from ftkit.text.string_array import StringArray, pad_bytes

# Significant digits: as fastText prints vectors and scores, and enough for any use of a float32.
VECTOR_DIGITS, SCORE_DIGITS, ALL_DIGITS = 5, 6, 8
NO_NAMES = StringArray.from_strings([])


def format_vector_lines(
    matrix: np.ndarray,
    names: StringArray = NO_NAMES,
    digits: int = VECTOR_DIGITS,
    trailing: bool = True,
) -> memoryview:
    """Return a line for each row as fastText prints it, with a final space if `trailing`."""
    capacity = matrix.size * (digits + 8) + int(names.lengths.sum()) + 2 * len(matrix)
    out = np.empty(capacity + MAX_FLOAT_BYTES, np.uint8)
    return out[: text_io.format_vectors(names.spans, matrix, digits, trailing, out)].data


@dataclass(frozen=True)
class RankingStyle:
    """A line is `prefix`, the items joined by `separator`, then `suffix`. An item is a name, a
    score and `item_suffix`."""

    names: StringArray
    digits: int = SCORE_DIGITS  # 0 omits the scores
    prefix: bytes = b""
    item_suffix: bytes = b""
    separator: bytes = b" "
    suffix: bytes = b"\n"

    @cached_property
    def _style(self) -> text_io.Style:
        return text_io.Style(
            precision=self.digits,
            prefix=pad_bytes(self.prefix),
            item_suffix=pad_bytes(self.item_suffix),
            separator=pad_bytes(self.separator),
            suffix=pad_bytes(self.suffix),
        )

    def format_lines(self, ranked: Ranked) -> memoryview:
        ids = ranked.ids[ranked.ids >= 0]
        capacity = int((self.names.ends[ids] - self.names.starts[ids]).sum()) + MAX_FLOAT_BYTES
        capacity += len(ids) * (self.digits + 8 + len(self.item_suffix) + len(self.separator))
        capacity += len(ranked.ids) * (len(self.prefix) + len(self.suffix))
        out = np.empty(capacity, np.uint8)
        return out[: text_io.format_ranked(self.names.spans, *ranked, self._style, out)].data


def _replace_non_finite(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _replace_non_finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_replace_non_finite, value))
    return None if isinstance(value, float) and not math.isfinite(value) else value


def format_json(value: Any, default: Callable[[Any], Any] | None = None) -> bytes:
    """Return valid JSON: NaN and infinity become null, and bytes that are not UTF-8 are escaped."""
    return json.dumps(_replace_non_finite(value), ensure_ascii=False, default=default).encode(
        "utf-8", "backslashreplace"
    )
