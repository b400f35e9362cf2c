"""Tokens that are excluded from a vocabulary: sensitive ones and outliers in length."""

import re

import numpy as np

from ftkit.options import Options
from ftkit.text.string_array import StringArray

MIN_TOKEN_BYTE_LIMIT = 1024
OUTLIER_LENGTH_RATIO = 16  # to the 90th percentile of the distinct tokens' lengths
RARE_COUNT = 5
SENSITIVE_RARE_LENGTH = 20  # weighted length of a token with a count below RARE_COUNT
SENSITIVE_LENGTH = 100  # weighted length of a token with any count
LONG_BASE64_RUN = re.compile(rb"(?<![\w+/-])[\w+/-]{%d,}" % (MIN_TOKEN_BYTE_LIMIT + 1))
BASE64_CLASSES = re.compile(rb"(?=.*[A-Z])(?=.*[a-z])(?=.*\d)(?=.*[+/_-])")

# A byte's contribution to a token's weighted length. The weights make 20 letters, 7 digits,
# an email address and 4 Chinese or Japanese characters reach SENSITIVE_RARE_LENGTH.
BYTE_WEIGHTS = np.ones(256, np.uint8)
BYTE_WEIGHTS[0] = BYTE_WEIGHTS[0x80:0xC0] = 0  # the terminator, and UTF-8 continuation bytes
BYTE_WEIGHTS[ord("0") : ord("9") + 1] = 3
BYTE_WEIGHTS[ord("@")] = 14
BYTE_WEIGHTS[0xE3:0xEA] = 5  # the lead bytes of U+3000 to U+9FFF


def compute_max_token_bytes(tokens: StringArray) -> int:
    """Return the length above which one of the distinct `tokens` is an outlier, such as base64.

    The limit is relative because, in a script without spaces, a token may be a whole document.
    """
    lengths, index = tokens.lengths, (len(tokens) - 1) * 9 // 10
    return max(
        MIN_TOKEN_BYTE_LIMIT, OUTLIER_LENGTH_RATIO * int(np.partition(lengths, index)[index])
    )


def truncate_base64(data: bytes) -> tuple[bytes, int]:
    """Return `data` with each run of base64 cut to MIN_TOKEN_BYTE_LIMIT, and the bytes removed.

    Normalization would split such a run at its punctuation into thousands of short tokens.
    """
    size = MIN_TOKEN_BYTE_LIMIT // 2  # a long run covers a whole block of printable ASCII
    blocks = np.frombuffer(data, np.int8, len(data) // size * size).reshape(-1, size)
    if not (blocks.min(axis=1) > ord(" ")).any():
        return data, 0

    def truncate_run(match: re.Match[bytes]) -> bytes:
        return head if BASE64_CLASSES.match(head := match[0][:MIN_TOKEN_BYTE_LIMIT]) else match[0]

    truncated = LONG_BASE64_RUN.sub(truncate_run, data)
    return truncated, len(data) - len(truncated)


def allows_sensitive_tokens(options: Options) -> bool:
    """Whether the user gave `-minCount 1`, which requests every token."""
    return options.minCount <= 1 and "minCount" in options.explicit_options


def sort_within_counts(tokens: StringArray, ids: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Sort `ids` by descending count, and then by their tokens' first 8 bytes.

    In order of first occurrence, the rare tokens would spell out what normalization has split: a
    hyphenated number, an email address, a sentence of Chinese characters.
    """
    prefixes = np.lib.stride_tricks.sliding_window_view(tokens.data, 8)[tokens.starts[ids]]
    return ids[np.lexsort((prefixes.view(">u8")[:, 0], -counts[ids]))]


def find_sensitive_tokens(tokens: StringArray, counts: np.ndarray) -> np.ndarray:
    """Return the mask of tokens that could identify a record, or be a whole document.

    `tokens` are those of a `WordTable`: contiguous, and each followed by a NUL.
    """
    weights = BYTE_WEIGHTS[tokens.data[: tokens.ends[-1] + 1]]
    lengths = np.add.reduceat(weights, tokens.starts, dtype=np.uint32)
    return lengths >= np.where(counts < RARE_COUNT, SENSITIVE_RARE_LENGTH, SENSITIVE_LENGTH)
