"""Tokenization and the word table against plain Python."""

from collections import Counter

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from ftkit.kernels import hash_table
from ftkit.text.string_array import StringArray, pad_bytes
from ftkit.text.vocabulary import WordTable

FRAGMENTS = [b" ", b"\n", b"\t", b"\r", b"\0", b"\x01", b"a", b"b", b"\xff", b"</s>", b"x" * 15]


@given(st.lists(st.sampled_from(FRAGMENTS), max_size=200).map(b"".join))
def test_tokens_are_encoded_and_counted(text):
    lines = (
        [t for t in line.replace(b"\0", b" ").split() if t != b"</s>"] for line in text.split(b"\n")
    )
    expected = [token for line in lines if line for token in [*line, b"</s>"]]
    table, counts, ids = WordTable(b"</s>\0"), np.zeros(300, np.int64), np.zeros(4000, np.int32)
    table.reserve(300, len(text))
    id_count = hash_table.encode_tokens(pad_bytes(text + b"\n"), table.index, counts, ids)
    assert list(table.texts[ids[:id_count]]) == expected
    assert +Counter(dict(zip(table.texts, counts.tolist(), strict=False))) == Counter(expected)


@given(
    st.lists(st.tuples(st.sampled_from([0, 7, 15, 16, 23]), st.text("ab", min_size=1, max_size=9)))
)
def test_words_with_a_common_prefix_get_distinct_ids(specifications):
    words = ["x" * length + suffix for length, suffix in specifications]
    table, ids = WordTable(b"</s>\0"), np.zeros(len(words), np.int32)
    table.reserve(len(words), 40 * len(words))
    hash_table.lookup_words(table.index, StringArray.from_strings(words).spans, True, ids)
    distinct = list(dict.fromkeys(words))
    assert ids.tolist() == [1 + distinct.index(word) for word in words]
