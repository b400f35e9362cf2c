"""The numbers that accompany lines of text: example weights, numeric targets and soft labels."""

import math
import re
import zlib
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from ftkit.errors import InputError

DECIMAL_COMMA_NUMBER = re.compile(r"[-+]?\d+,\d+")
MAPPING_START = re.compile(r"""\s*(\{\s*(["']).*?\2\s*:|\{\s*\}\s*$|\[\(["'])""")
MAX_MAGNITUDE = 1e150  # so that a square is finite


class NumberKind(NamedTuple):
    """The name and the valid range of a number."""

    name: str
    minimum: float
    maximum: float


TARGET = NumberKind("target", -MAX_MAGNITUDE, MAX_MAGNITUDE)
WEIGHT = NumberKind("weight", 0, MAX_MAGNITUDE)
PROBABILITY = NumberKind("probability", 0, 1 + 1e-6)  # allows for float32 rounding


class SoftLabels(NamedTuple):
    """Line i has the next `counts[i]` entries. A line with none keeps its label tokens."""

    counts: np.ndarray
    tokens: np.ndarray  # of bytes objects
    probabilities: np.ndarray

    @classmethod
    def from_mappings(cls, mappings: Sequence[Mapping[bytes, float]]) -> SoftLabels:
        return cls(
            np.fromiter(map(len, mappings), np.int64),
            np.fromiter(chain.from_iterable(mappings), object),
            np.fromiter(chain.from_iterable(each.values() for each in mappings), np.float32),
        )

    def select_lines(self, lines: np.ndarray) -> SoftLabels:
        counts = self.counts[lines]
        shifts = self.counts.cumsum()[lines] - counts.cumsum()
        entries = np.repeat(shifts, counts) + np.arange(counts.sum())
        return SoftLabels(counts, self.tokens[entries], self.probabilities[entries])

    @property
    def line_indices(self) -> np.ndarray:
        """The line of each entry."""
        return np.repeat(np.arange(len(self.counts)), self.counts)


@dataclass(frozen=True, eq=False)
class Targets:
    """The numbers of `line_count` lines. A field is None if no line has that kind."""

    line_count: int
    weights: np.ndarray | None = None
    values: np.ndarray | None = None  # a regression model's targets, in float64
    soft_labels: SoftLabels | None = None

    def __getitem__(self, lines: np.ndarray) -> Targets:
        """Select lines by index."""
        return Targets(
            len(lines),
            None if self.weights is None else self.weights[lines],
            None if self.values is None else self.values[lines],
            self.soft_labels and self.soft_labels.select_lines(lines),
        )

    @classmethod
    def concatenate(cls, parts: Sequence[Targets]) -> Targets | None:
        """Join the chunks of one input. Return None if they have no numbers."""
        weights = [part.weights for part in parts if part.weights is not None]
        values = [part.values for part in parts if part.values is not None]
        soft_labels = None
        if any(part.soft_labels for part in parts):
            filled = (p.soft_labels or SoftLabels.from_mappings([{}] * p.line_count) for p in parts)
            soft_labels = SoftLabels(*map(np.concatenate, zip(*filled, strict=True)))
        if not (weights or values or soft_labels):
            return None
        arrays = (np.concatenate(each) if each else None for each in (weights, values))
        return cls(sum(part.line_count for part in parts), next(arrays), next(arrays), soft_labels)

    def update_crc(self, crc: int) -> int:
        arrays = [self.weights, self.values]
        if soft_labels := self.soft_labels:
            arrays += [soft_labels.counts, soft_labels.probabilities]
            crc = zlib.crc32(b"\0".join(soft_labels.tokens), crc)
        for array in arrays:
            crc = zlib.crc32(b"\0" if array is None else array.tobytes(), crc)
        return crc


def _convert_to_float(value: Any) -> float:
    """Return NaN for anything but a number or its text."""
    if isinstance(value, bool) or (isinstance(value, str) and "_" in value):  # "1_0" would be 10
        return math.nan
    try:
        return float(value.replace("\N{MINUS SIGN}", "-") if isinstance(value, str) else value)
    except ValueError, TypeError:
        return math.nan
    except OverflowError:
        return math.inf


def parse_numbers(
    values: Sequence[Any], kind: NumberKind, get_location: Callable[[int], str]
) -> np.ndarray:
    """Return `values` as float64, or raise InputError at the location of the first invalid one."""
    numbers = np.fromiter(map(_convert_to_float, values), float, len(values))
    if (is_valid := (numbers >= kind.minimum) & (numbers <= kind.maximum)).all():
        return numbers
    value, number = values[index := int(is_valid.argmin())], numbers[index]
    if value is None or not (text := str(value).strip()):
        cause = "is empty; it must be a number"
    elif DECIMAL_COMMA_NUMBER.fullmatch(text):
        cause = f"{value!r:.60} has a comma; write it with a decimal point and no group separators"
    elif math.isnan(number):
        cause = f"{value!r:.60} is not a number"
    elif number < kind.minimum:
        cause = f"{text:.60} is below {kind.minimum:g}"
    else:
        cause = f"{text:.60} is above {kind.maximum:g}"
    raise InputError(f"{get_location(index)}: the {kind.name} {cause}")


def parse_mapping(value: Any) -> Mapping[Any, Any] | None:
    """Return a label field's label-to-probability pairs, or None if it holds plain labels.

    They may be a JSON object or Arrow struct, an Arrow map, or the text of one of those, as JSON
    or as pandas writes it. Raises ValueError for such text with a syntax error.
    """
    if isinstance(value, str) and MAPPING_START.match(value):
        import ast
        import json

        for parse in json.loads, ast.literal_eval:
            with suppress(ValueError, TypeError, SyntaxError, MemoryError, RecursionError):
                return dict(parse(value.strip()))
        raise ValueError(f"the soft labels {value!r:.80} are not a valid JSON object")
    if isinstance(value, list) and value and isinstance(value[0], tuple):
        return dict(value)
    return value if isinstance(value, dict) else None


def select_gold_labels(probabilities: Mapping[bytes, float]) -> list[bytes]:
    """Return the labels that evaluation counts as correct: those above 0.5, or else the top one."""
    gold = [token for token, probability in probabilities.items() if probability > 0.5]
    return gold or sorted(probabilities, key=lambda token: -probabilities[token])[:1]
