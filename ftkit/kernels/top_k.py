"""Select and sort the k highest scores.

A score and its id are packed into one integer key. A larger key has a higher score or, on a tie, a
lower id, so every algorithm gives the same order.
"""

from ftkit.kernels.native import F32, I32, I64, LANES, inline, kernel, noinline
from ftkit.kernels.native.primitives import (
    bitcast_to_float,
    bitcast_to_int,
    load,
    mask_greater,
    mask_greater_equal,
    popcount,
    trailing_zeros,
)

MAX_ID = 0x7FFFFFFF
MIN_KEY = -0x7F800001 << 32 | 1 << 31  # minus infinity, with id -1
MAX_KEY = 0x7F800000 << 32  # infinity
RADIX_COUNTER_COUNT = 4 * 256
MAX_HEAP_K = 32  # up to this k, a heap and an insertion sort are fastest
MAX_RANK_SORT_SIZE = 320  # up to this many scores, rank sort is faster than radix sort


@inline
def _flip_negative_bits(bits: int) -> int:
    """Map a float's bits, as an int32, to an integer with the float's order. Its own inverse."""
    return bits ^ ((bits >> 31) & MAX_ID)


@inline
def pack_key(score: float, item_id: int) -> int:
    return _flip_negative_bits(bitcast_to_int(score) << 32 >> 32) << 32 | (MAX_ID - item_id)


@inline
def unpack_score(key: int) -> float:
    return bitcast_to_float(_flip_negative_bits(key >> 32))


@inline
def unpack_id(key: int) -> int:
    return MAX_ID - (key & 0xFFFFFFFF)


@inline
def heap_push_pop(heap: I64, key: int) -> None:
    """Replace the smallest key of a min-heap with `key`, if that is larger."""
    if key <= heap[0]:
        return
    parent, child = 0, 1
    while child < len(heap):
        child += child + 1 < len(heap) and heap[child + 1] < heap[child]
        if heap[child] >= key:
            break
        heap[parent] = heap[child]
        parent, child = child, 2 * child + 1
    heap[parent] = key


@inline
def insertion_sort(keys: I64) -> None:
    """Sort in descending order."""
    for i in range(1, len(keys)):
        key, index = keys[i], i
        while index and keys[index - 1] < key:
            keys[index] = keys[index - 1]
            index -= 1
        keys[index] = key


@inline
def _get_counter_index(key: int, byte_index: int) -> int:
    return byte_index << 8 | (~key >> (32 + 8 * byte_index)) & 255


@noinline
def _radix_sort(keys: I64, scratch: I64) -> None:
    """Stable LSD radix sort by descending score, so equal scores stay in order of id.

    No score is negative. `scratch` has RADIX_COUNTER_COUNT + `len(keys)` elements.
    """
    starts, source, target = scratch[:RADIX_COUNTER_COUNT], keys, scratch[RADIX_COUNTER_COUNT:]
    for counter in range(RADIX_COUNTER_COUNT):
        starts[counter] = 0
    for i in range(len(keys)):
        for byte_index in range(4):
            starts[_get_counter_index(keys[i], byte_index)] += 1
    for byte_index in range(4):
        total = 0
        for counter in range(byte_index << 8, (byte_index + 1) << 8):
            starts[counter], total = total, total + starts[counter]
        for i in range(len(keys)):
            counter = _get_counter_index(source[i], byte_index)
            target[starts[counter]] = source[i]
            starts[counter] += 1
        source, target = target, source


@noinline
def _rank_sort(scores: F32, threshold: float, keys: I64) -> int:
    """Sort the scores that reach `threshold` into `keys`, and return their count.

    A score's index is the number of higher scores plus the number of earlier equal ones.
    """
    tie_counts, count, last_offset = keys[len(scores) :], 0, (len(scores) - 1) & -LANES
    for rank in range(len(scores)):
        tie_counts[rank] = 0
    for item_id in range(len(scores)):
        score = scores[item_id]
        if not score >= threshold:
            continue
        rank = popcount(
            mask_greater(load(scores, last_offset), score)
            & ((1 << (len(scores) - last_offset)) - 1)
        )
        for offset in range(0, last_offset, LANES):
            rank += popcount(mask_greater(load(scores, offset), score))
        keys[rank + tie_counts[rank]] = pack_key(score, item_id)
        tie_counts[rank] += 1
        count += 1
    return count


@noinline
def select_top_keys(scores: F32, k: int, threshold: float, keys: I64) -> int:
    """Write the keys of the top `k` scores that reach `threshold`, sorted, and return their count.

    `scores` is padded and non-negative. `keys` has `2 * len(scores) + RADIX_COUNTER_COUNT`
    elements.
    """
    count = 0
    if k > MAX_HEAP_K and len(scores) <= MAX_RANK_SORT_SIZE:
        return min(_rank_sort(scores, threshold, keys), k)
    if k > MAX_HEAP_K:
        for item_id in range(len(scores)):
            keys[count] = pack_key(scores[item_id], item_id)
            count += scores[item_id] >= threshold
        _radix_sort(keys[:count], keys[count:])
        return min(count, k)
    heap, min_score = keys[:k], threshold
    for i in range(k):
        heap[i] = MIN_KEY
    for offset in range(0, len(scores), LANES):
        candidates = mask_greater_equal(load(scores, offset), min_score) & (
            (1 << min(len(scores) - offset, LANES)) - 1
        )
        while candidates:
            item_id = offset + trailing_zeros(candidates)
            if scores[item_id] >= threshold:
                heap_push_pop(heap, pack_key(scores[item_id], item_id))
                count += 1
            candidates &= candidates - 1
        min_score = max(threshold, unpack_score(heap[0]))
    insertion_sort(heap)
    return min(count, k)


@kernel
def unpack_keys(keys: I64, ids: I32, scores: F32) -> None:
    for i in range(len(keys)):
        ids[i], scores[i] = unpack_id(keys[i]), unpack_score(keys[i])
