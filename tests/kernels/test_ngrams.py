"""N-gram hashing and bucket lookup against plain Python."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from support import compute_fnv_hash

from ftkit.model.buckets import Buckets, hash_tokens, list_character_buckets, lookup_rows
from ftkit.options import Options
from ftkit.text.string_array import StringArray


def test_token_hashes_equal_fasttexts():
    expected = {
        "a": 3826002220,
        "</s>": 3617362777,
        "é": 1023043777,
        "日本語": 308035559,
        "😀": 604031496,
    }
    assert hash_tokens(StringArray.from_strings(expected)).view(np.uint32).tolist() == list(
        expected.values()
    )


def test_character_ngram_buckets_equal_fasttexts():
    _, buckets = list_character_buckets(
        Buckets().create_hashing(Options()), StringArray.from_strings(["cat"])
    )
    assert buckets.tolist() == [916747, 1988973, 1428137, 289031, 1127995, 351106]


@given(st.text(max_size=12), st.integers(0, 4), st.integers(1, 7), st.sampled_from([1, 600]))
def test_character_ngrams_equal_the_hashed_substrings(word, minn, maxn, repeats):
    delimited = f"<{word * repeats}>"
    ngrams = [
        delimited[a : a + n]
        for a in range(len(delimited))
        for n in range(max(minn, 1), maxn + 1)
        if a + n <= len(delimited)
    ]
    ngrams = ngrams[1:-1] if minn <= 1 else ngrams  # the lone < and >
    hashing = Buckets().create_hashing(Options(minn=minn, maxn=maxn, bucket=999_983))
    assert list_character_buckets(hashing, StringArray.from_strings([word * repeats]))[
        1
    ].tolist() == [compute_fnv_hash(n.encode()) % 999_983 for n in ngrams]


@given(st.lists(st.integers(0, 300), unique=True))
def test_a_bucket_maps_to_its_row_or_to_minus_one(ids):
    hashing = Buckets(np.array(ids, int)).create_hashing(Options(bucket=400))
    assert lookup_rows(hashing, np.arange(400)).tolist() == [
        ids.index(b) if b in ids else -1 for b in range(400)
    ]
