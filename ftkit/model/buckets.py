"""The hash buckets of n-grams, and the mapping from buckets to stored rows."""

from dataclasses import dataclass

import numpy as np

from ftkit.kernels import ngrams
from ftkit.options import Options
from ftkit.text.string_array import StringArray


@dataclass(frozen=True, eq=False)
class Buckets:
    """The bucket of each n-gram row. `ids` is None if bucket i has row i, for every bucket.

    A bucket with no row reads as zeros. It still counts in a mean, as it would in fastText's
    full table, unless the model is `pruned`.
    """

    ids: np.ndarray | None = None
    pruned: bool = False

    @property
    def is_sorted(self) -> bool:
        return self.ids is None or bool((self.ids[1:] > self.ids[:-1]).all())

    def get_bucket_ids(self, row_count: int) -> np.ndarray:
        return np.arange(row_count) if self.ids is None else self.ids

    def create_hashing(self, options: Options) -> ngrams.Hashing:
        """Return the kernels' view: the n-gram lengths, and a rank bitmap of `ids`."""
        hashing = ngrams.Hashing(
            minn=options.minn,
            maxn=options.maxn,
            word_ngrams=options.wordNgrams if options.task.is_supervised else 1,
            bucket_count=options.bucket,
            rank_bitmap=np.empty(0, np.int64),
            rows_by_rank=np.empty(0, np.int32),
        )
        if (ids := self.ids) is not None:
            if not self.is_sorted:
                hashing.rows_by_rank = np.argsort(ids).astype(np.int32)
                ids = ids[hashing.rows_by_rank]
            ids = ids.astype(np.int64)
            ranks = np.flatnonzero(np.diff(ids >> 5, prepend=-1))
            # The last entry stays empty, and stands for every higher bucket.
            hashing.rank_bitmap = np.zeros((ids.max(initial=0) >> 5) + 2, np.int64)
            bits = np.bitwise_or.reduceat(1 << (ids & 31), ranks)
            hashing.rank_bitmap[ids[ranks] >> 5] = ranks << 32 | bits
        return hashing


def list_character_buckets(
    hashing: ngrams.Hashing, words: StringArray
) -> tuple[np.ndarray, np.ndarray]:
    """Return CSR offsets and buckets: word i has `buckets[offsets[i] : offsets[i + 1]]`."""
    offsets, buckets = np.zeros(len(words) + 1, np.int64), np.empty(0, np.int32)
    if hashing.maxn:
        scratch = np.empty(ngrams.BUCKET_BUFFER_SIZE, np.int32)
        ngrams.list_buckets(hashing, words.spans, scratch, offsets, buckets)
        buckets = np.empty(offsets[-1], np.int32)
        ngrams.list_buckets(hashing, words.spans, scratch, offsets, buckets)
    return offsets, buckets


def lookup_rows(hashing: ngrams.Hashing, buckets: np.ndarray) -> np.ndarray:
    """Return each bucket's row, or -1."""
    rows = buckets.astype(np.int32)
    ngrams.find_rows(hashing, rows)
    return rows


def hash_tokens(tokens: StringArray) -> np.ndarray:
    """Return fastText's hash of each token, as int32."""
    hashes = np.empty(len(tokens), np.int32)
    ngrams.hash_tokens(tokens.spans, hashes)
    return hashes
