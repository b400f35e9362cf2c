"""Counter-based random numbers."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from ftkit.kernels.native import I64, kernel
from ftkit.kernels.rng import fill_uniform, permute_index


@kernel
def fill_permutation(out: I64, seed: int) -> None:
    for i in range(len(out)):
        out[i] = permute_index(i, len(out), seed)


@given(st.integers(1, 3000), st.integers(0, 2**62))
def test_a_permutation_contains_each_index_once(count, seed):
    fill_permutation(order := np.zeros(count, np.int64), seed)
    assert sorted(order) == list(range(count))


@given(st.integers(500, 3000), st.integers(0, 2**62))
def test_a_permutation_is_uncorrelated_with_the_identity(count, seed):
    fill_permutation(order := np.zeros(count, np.int64), seed)
    assert abs(np.corrcoef(order, np.arange(count))[0, 1]) < 0.2


def test_uniform_rows_do_not_depend_on_the_partition():
    whole, tail = np.zeros((9, 16), np.float32), np.zeros((4, 16), np.float32)
    fill_uniform(whole, 10, 1, 0)
    fill_uniform(tail, 10, 1, 5)
    np.testing.assert_array_equal(tail, whole[5:])


def test_uniform_values_cover_plus_or_minus_one_over_dim():
    fill_uniform(matrix := np.zeros((2000, 10), np.float32), 10, 1, 0)
    fractions = np.linspace(0, 1, 5)
    np.testing.assert_allclose(np.quantile(matrix, fractions), 0.2 * fractions - 0.1, atol=0.003)
