"""Passes over a labeled corpus before training. Line i is `ids[starts[i] : ends[i]]`."""

from ftkit.kernels.native import I32, I64, U8, kernel
from ftkit.kernels.ngrams import Hashing, hash_word_ngrams


@kernel
def find_lines(
    ids: I32,
    end_of_line_id: int,
    first_label_id: int,
    label_count: int,
    ends: I64,
    label_counts: I32,
) -> None:
    """Write the end offset and the number of labels of each line."""
    line = line_label_count = 0
    for i in range(len(ids)):
        line_label_count += (ids[i] >= first_label_id) & (ids[i] < first_label_id + label_count)
        if ids[i] == end_of_line_id:
            ends[line], label_counts[line] = i + 1, line_label_count
            line, line_label_count = line + 1, 0


@kernel
def mark_word_ngrams(
    hashing: Hashing,
    ids: I32,
    starts: I64,
    ends: I64,
    label_ids: I32,
    token_hashes: I32,
    rolling_hashes: I64,
    buckets: I32,
    used_buckets: U8,
) -> None:
    """Set `used_buckets` for the lines' word n-grams. `label_ids` is -1 for each token that is not
    a label; `rolling_hashes` and `buckets` are scratch."""
    for line in range(len(starts)):
        word_count = 0
        for offset in range(starts[line], ends[line]):
            token = ids[offset]
            if label_ids[token] < 0:
                bucket_count = hash_word_ngrams(
                    hashing, rolling_hashes, word_count, token_hashes[token], buckets
                )
                for i in range(bucket_count):
                    used_buckets[buckets[i]] = 1
                word_count += 1


@kernel
def count_max_line_rows(ids: I32, starts: I64, ends: I64, row_offsets: I64) -> int:
    """Return the maximum number of input rows in a line, word n-grams excluded."""
    max_count = 0
    for line in range(len(starts)):
        row_count = 0
        for offset in range(starts[line], ends[line]):
            row_count += row_offsets[ids[offset] + 1] - row_offsets[ids[offset]]
        max_count = max(max_count, row_count)
    return max_count
