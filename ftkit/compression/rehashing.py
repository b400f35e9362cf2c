"""Reduce the n-gram table by hashing into fewer buckets."""

import math
from dataclasses import replace

import numpy as np

from ftkit.compression.out_of_core import CHUNK_FLOATS
from ftkit.model.buckets import Buckets, list_character_buckets, lookup_rows
from ftkit.model.csr_matrix import CsrMatrix
from ftkit.model.weights import Weights
from ftkit.parallel import chunk_slices, map_ordered
from ftkit.text.string_array import partition_by_cost

CHUNK_WORDS = 50_000


def _list_bucket_row_pairs(weights: Weights, bucket_count: int) -> np.ndarray:
    """Return the sorted keys `new_bucket << 32 | old_row`, one for each n-gram of each word."""
    words = weights.vocabulary.word_texts
    new_hashing = Buckets().create_hashing(replace(weights.options, bucket=bucket_count))

    def hash_chunk(chunk: slice) -> np.ndarray:
        _, old_buckets = list_character_buckets(weights.hashing, words[chunk])
        _, new_buckets = list_character_buckets(new_hashing, words[chunk])
        rows = lookup_rows(weights.hashing, old_buckets)
        return (new_buckets.astype(np.int64) << 32 | rows)[rows >= 0]

    chunks = map_ordered(hash_chunk, chunk_slices(len(words), CHUNK_WORDS))
    keys = np.concatenate([np.empty(0, np.int64), *chunks])
    keys.sort()
    return keys


class RehashedTable:
    """A `RowSource` of the vocabulary's n-grams, hashed into `bucket_count` buckets. Colliding rows
    are averaged, weighted by their uses in the vocabulary, or the most frequent one is kept."""

    def __init__(self, weights: Weights, bucket_count: int, keep_most_frequent: bool) -> None:
        self._table, self.dim, self.bucket_count = weights.ngram_rows, weights.dim, bucket_count
        keys = _list_bucket_row_pairs(weights, bucket_count)
        run_starts = np.flatnonzero(np.append(True, keys[1:] != keys[:-1])[: len(keys)])
        keys, frequencies = keys[run_starts], np.diff(run_starts, append=len(keys))
        if keep_most_frequent:
            order = np.lexsort((-frequencies, keys >> 32))
            keys = keys[order[np.diff(keys >> 32, prepend=-1) > 0]]
            frequencies = np.ones(len(keys))
        bucket_ids, starts = np.unique(keys >> 32, return_index=True)
        offsets, old_rows = np.append(starts, len(keys)), keys.astype(np.int32)
        sums = CsrMatrix(offsets, old_rows, frequencies.astype(np.float32), len(self._table))
        self._mixing = sums.scale_rows(1 / np.add.reduceat(frequencies, starts))  # new x old rows
        self.buckets = Buckets(None if len(bucket_ids) == bucket_count else bucket_ids)

    def __len__(self) -> int:
        return len(self._mixing)

    def read_rows(self, rows: np.ndarray) -> np.ndarray:
        mixing, out = self._mixing, np.empty((len(rows), self.dim), np.float32)
        entry_counts = mixing.offsets[rows + 1] - mixing.offsets[rows]
        for chunk in partition_by_cost(entry_counts, CHUNK_FLOATS // self.dim):
            ends = entry_counts[chunk].cumsum()
            columns = np.arange(ends[-1], dtype=np.int32)
            entries = (
                np.repeat(mixing.offsets[rows[chunk] + 1] - ends, entry_counts[chunk]) + columns
            )
            submatrix = CsrMatrix(np.append(0, ends), columns, mixing.values[entries], len(columns))
            out[chunk] = submatrix @ self._table.read_rows(mixing.columns[entries])
        return out


def _list_divisors(number: int) -> list[int]:
    small = [n for n in range(1, math.isqrt(number) + 1) if number % n == 0]
    return [*small, *(number // n for n in small)]


def suggest_bucket_count(new_count: int, old_count: int) -> int | None:
    """Return a divisor of `old_count` near `new_count`, if their common divisor is small.

    For a divisor d, hash % d = (hash % old_count) % d. N-grams that shared a row then still do,
    and one outside the vocabulary maps to the bucket that received its old row.
    """
    if new_count >= old_count or 4 * math.gcd(new_count, old_count) >= new_count:
        return None
    nearest = min(_list_divisors(old_count), key=lambda n: abs(math.log(n / new_count)))
    return nearest if new_count / 2 <= nearest <= 2 * new_count and nearest < old_count else None


def round_down_to_divisor(new_count: int, old_count: int) -> int:
    """Return the largest divisor of `old_count` from `new_count` / 2 up to it, or `new_count`."""
    divisors = [n for n in _list_divisors(old_count) if new_count / 2 <= n <= new_count]
    return max(divisors, default=new_count)
