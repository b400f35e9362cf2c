"""-keepTop: select exactly the best fraction of a corpus, with one shard's scores in memory.

A first pass stores each shard's scores. A radix select over those files finds the lowest kept
score, and a second pass applies it to the stored scores, so the count is exact even if two CPUs
round differently. Among equal scores, earlier records are kept.
"""

import json
import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from fractions import Fraction
from typing import Any

import numpy as np

from ftkit.errors import FtkitError
from ftkit.options.scoring import ShardOptions
from ftkit.parallel import map_ordered
from ftkit.pipelines.discovery import Shard
from ftkit.pipelines.filesystem import read_bytes, write_bytes
from ftkit.pipelines.outputs import get_metadata_url

RADIX_BITS = 16  # two digits cover a float32
RADIX = 1 << RADIX_BITS
SIGN_BIT = 1 << 31


def _get_scores_url(options: ShardOptions, shard: Shard) -> str:
    return get_metadata_url(str(options.output), shard.name, ".scores")


def _describe_scores(shard: Shard, work: dict[str, Any]) -> dict[str, Any]:
    """The scores do not depend on the fraction, so a run with another one reuses them."""
    options = {key: value for key, value in work["options"].items() if key != "keepTop"}
    header = {"source": shard.source, "model": work["model"], "options": options}
    return header | ({"input": work["input"]} if work["input"] else {})


def save_scores(
    options: ShardOptions, shard: Shard, work: dict[str, Any], scores: np.ndarray
) -> None:
    """The file is a line of JSON, then little-endian float32 values."""
    header = json.dumps(_describe_scores(shard, work)).encode()
    data = np.nan_to_num(scores).astype("<f4").tobytes()
    write_bytes(_get_scores_url(options, shard), header + b"\n" + data)


def find_scores(options: ShardOptions, shard: Shard, work: dict[str, Any]) -> np.ndarray | None:
    """Return the stored scores, if `work` produced them. Its input version may be None (any)."""
    header, _, data = read_bytes(_get_scores_url(options, shard)).partition(b"\n")
    try:
        is_current = _describe_scores(shard, work).items() <= json.loads(header).items()
        return np.frombuffer(data, "<f4") if is_current else None
    except ValueError, AttributeError:  # missing or damaged
        return None


def make_stale_scores_error(shard: Shard) -> FtkitError:
    return FtkitError(f"{shard.url} or its stored scores changed during the run; run again")


def load_scores(options: ShardOptions, shard: Shard, work: dict[str, Any]) -> np.ndarray:
    if (scores := find_scores(options, shard, work)) is None:
        raise make_stale_scores_error(shard)
    return scores


def _encode_keys(scores: np.ndarray) -> np.ndarray:
    """Return integers in the order of `scores`. A float's bits are its sign and its magnitude."""
    magnitudes = np.abs(scores).view("<u4")
    return np.where(scores < 0, SIGN_BIT - magnitudes, SIGN_BIT + magnitudes)


def _decode_key(key: int) -> float:
    return math.copysign(np.uint32(abs(key - SIGN_BIT)).view(np.float32), key - SIGN_BIT)


def _select_digit(histogram: np.ndarray, rank: int) -> tuple[int, int]:
    """Return the digit of the `rank`-th largest key, and that key's rank among those with it."""
    descending_counts = histogram[::-1]
    index = int(np.searchsorted(descending_counts.cumsum(), rank))
    return RADIX - 1 - index, rank - int(descending_counts[:index].sum())


def assign_cutoffs(
    shards: list[Shard], fraction: float, get_scores: Callable[[Shard], np.ndarray]
) -> list[Shard]:
    """Return `shards` with the cutoffs that keep ceil(fraction * record_count) records."""

    def map_keys(function: Callable[[np.ndarray], Any]) -> Iterator[Any]:
        return map_ordered(lambda shard: function(_encode_keys(get_scores(shard))), shards)

    def count_digits(get_digits: Callable[[np.ndarray], np.ndarray]) -> Any:
        return sum(map_keys(lambda keys: np.bincount(get_digits(keys), minlength=RADIX)))

    histogram = count_digits(lambda keys: keys >> RADIX_BITS)
    kept_count = math.ceil(Fraction(str(fraction)) * int(histogram.sum()))  # 0.07 * 100 is 7
    high_digit, rank = _select_digit(histogram, kept_count)
    histogram = count_digits(lambda keys: keys[keys >> RADIX_BITS == high_digit] % RADIX)
    low_digit, remaining_ties = _select_digit(histogram, rank)
    cutoff_key = high_digit * RADIX + low_digit if kept_count else SIGN_BIT
    cutoff_score, assigned_shards = _decode_key(cutoff_key), []
    tie_counts = map_keys(lambda keys: int(np.count_nonzero(keys == cutoff_key)))
    for shard, tie_count in zip(shards, tie_counts, strict=True):
        kept_ties = min(tie_count, remaining_ties)
        remaining_ties -= kept_ties
        assigned_shards.append(replace(shard, cutoff=(cutoff_score, kept_ties)))
    return assigned_shards


def apply_cutoff(scores: np.ndarray, cutoff: tuple[float, int]) -> np.ndarray:
    """Return the mask of the kept records of a shard."""
    cutoff_score, kept_ties = cutoff
    is_kept = scores > np.float32(cutoff_score)
    is_kept[np.flatnonzero(scores == np.float32(cutoff_score))[:kept_ties]] = True
    return is_kept
