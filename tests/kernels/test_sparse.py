"""Sparse matrix products against dense ones."""

import numpy as np
import pytest

from ftkit.kernels.native import copy_padded
from ftkit.kernels.sparse import descend_coordinates
from ftkit.model.csr_matrix import CsrMatrix

rng = np.random.default_rng(0)
DENSE = (rng.random((30, 50)) * (rng.random((30, 50)) < 0.2)).astype(np.float32)


@pytest.fixture
def sparse():
    rows, columns = np.nonzero(DENSE)
    offsets = rows.searchsorted(np.arange(31))
    return CsrMatrix(offsets, columns.astype(np.int32), DENSE[rows, columns], 50)


def test_product_equals_the_dense_product(sparse):
    operand = np.random.default_rng(1).random((50, 37), np.float32)
    np.testing.assert_allclose(sparse @ operand, DENSE @ operand, rtol=1e-5)


def test_transposed_product_equals_the_dense_product(sparse):
    operand = np.random.default_rng(1).random((30, 37), np.float32)
    np.testing.assert_allclose(sparse.transpose() @ operand, DENSE.T @ operand, rtol=1e-5)


def test_coordinate_descent_equals_sequential_steps(sparse):
    errors = copy_padded(np.random.default_rng(1).random((50, 70)))
    ids, rates, expected = np.int32([4, 0, 29, 4]), np.float32([0.1, 0.2, 0.3, 0.4]), errors.copy()
    initial_errors, steps = errors.copy(), copy_padded(np.zeros((4, 70)))
    arrays = sparse.offsets, sparse.columns, sparse.values
    descend_coordinates(*arrays, ids, rates, steps, errors)
    for row, rate in zip(DENSE[ids], rates, strict=True):
        expected -= np.outer(row, rate * row @ expected)
    np.testing.assert_allclose(errors, expected, atol=1e-5)
    descend_coordinates(*arrays, ids, rates[:0], -steps, errors)
    np.testing.assert_allclose(errors, initial_errors, atol=1e-5)
