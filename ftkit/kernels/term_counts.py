"""Count the terms of one text, for sublinear term frequencies in training and in queries.

A term is a token or a word n-gram. Its weight in a text is tf = 1 + ln(count).
"""

import numpy as np

from ftkit.kernels.native import I32, U8, Struct, inline
from ftkit.kernels.native.primitives import leading_zeros, multiply_add, shift_right
from ftkit.kernels.rng import GOLDEN_RATIO_64

MAX_TERM_COUNT = 255  # counts saturate here
TERM_FREQUENCIES = np.append(0, 1 + np.log(np.arange(1, MAX_TERM_COUNT + 1))).astype(np.float32)


class TermCounter(Struct):
    """A hash table with linear probing, which lists its keys in order of insertion."""

    slots: I32  # 1 + an index into `keys`, or 0. Its length is a power of two above 2 * len(keys)
    keys: I32
    counts: U8
    mask: int  # the number of slots in use, minus 1
    size: int


def create_term_counter(capacity: int) -> TermCounter:
    return TermCounter(
        slots=np.zeros(2 << capacity.bit_length(), np.int32),
        keys=np.empty(capacity, np.int32),
        counts=np.empty(capacity, np.uint8),
        mask=0,
        size=0,
    )


@inline
def reset_counter(counter: TermCounter, max_key_count: int) -> None:
    """Clear only as many slots as `max_key_count` keys need, so that a short text is cheap."""
    counter.mask, counter.size = (
        min(2 << (64 - leading_zeros(max_key_count)), len(counter.slots)) - 1,
        0,
    )
    for slot in range(counter.mask + 1):
        counter.slots[slot] = 0


@inline
def count_term(counter: TermCounter, key: int) -> int:
    """Count one occurrence of an int32 `key`, and return its previous count. `keys` must not be
    full."""
    slot = shift_right(multiply_add(key, GOLDEN_RATIO_64, 0), 32) & counter.mask
    while counter.slots[slot]:
        index = counter.slots[slot] - 1
        if counter.keys[index] == key:
            count = counter.counts[index]
            counter.counts[index] = min(count + 1, MAX_TERM_COUNT)
            return count
        slot = (slot + 1) & counter.mask
    counter.keys[counter.size], counter.counts[counter.size] = key, 1
    counter.size += 1
    counter.slots[slot] = counter.size
    return 0
