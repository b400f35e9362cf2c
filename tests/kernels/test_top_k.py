"""Top-k selection against a stable sort."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ftkit.kernels.native import F32, I64, kernel
from ftkit.kernels.top_k import (
    MAX_HEAP_K,
    MAX_RANK_SORT_SIZE,
    RADIX_COUNTER_COUNT,
    select_top_keys,
    unpack_keys,
)


@kernel
def run_top_keys(scores: F32, k: int, threshold: float, keys: I64) -> int:
    return select_top_keys(scores, k, threshold, keys)


@given(
    st.lists(st.sampled_from([0, 1e-9, 0.1, 0.25, 0.5, 1]), min_size=1, max_size=90),
    st.sampled_from([1, 9]),
    st.integers(1, 90),
    st.sampled_from([0, 0.25]),
)
def test_top_keys_are_sorted_by_score_then_id(values, repeats, k, threshold):
    values = values * repeats
    scores, k = np.array(values + [9] * 16, np.float32)[: len(values)], min(k, len(values))
    keys = np.zeros(2 * len(values) + RADIX_COUNTER_COUNT, np.int64)
    count = run_top_keys(scores, k, threshold, keys)
    unpack_keys(keys[:count], ids := np.zeros(count, np.int32), np.zeros(count, np.float32))
    assert (
        ids.tolist()
        == [i for i in np.argsort(-scores, kind="stable") if scores[i] >= threshold][:k]
    )


@pytest.mark.parametrize(
    ("score_count", "k"),
    [(100, MAX_HEAP_K), (MAX_RANK_SORT_SIZE, 100), (MAX_RANK_SORT_SIZE + 16, 100)],
    ids=["heap", "rank sort", "radix sort"],
)
def test_a_score_equal_to_the_threshold_is_selected(score_count, k):
    scores = np.zeros(score_count + 16, np.float32)[:score_count]
    scores[[3, 50, 99]] = 0.25, 0.5, 0.25
    keys = np.zeros(2 * score_count + RADIX_COUNTER_COUNT, np.int64)
    assert run_top_keys(scores, k, 0.25, keys) == 3
