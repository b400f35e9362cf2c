"""Reading the rows of encoded tables."""

import numpy as np
import pytest

from ftkit.compression.quantizers import QuantizerConfig, encode_rows
from ftkit.model.sparse_table import SparseTable


@pytest.mark.parametrize("dim", [1, 7, 16, 100, 141])
@pytest.mark.parametrize(
    ("config", "max_squared_error"),
    [
        (QuantizerConfig(), 0),
        (QuantizerConfig("float16"), 1e-6),
        (QuantizerConfig("int8"), 1e-3),
        (QuantizerConfig("pq", 2), 0.03),
        (QuantizerConfig("pq", 3, False), 0.1),
        (QuantizerConfig("pq", 20), 0.75),
    ],
)
def test_encoded_rows_decode_within_their_error(dim, config, max_squared_error):
    rows = np.random.default_rng(0).normal(size=(1500, dim)).astype(np.float32)
    rows[5] = 0
    table = encode_rows(rows.__getitem__, len(rows), dim, config)
    assert table.find_validation_error() is None
    assert ((table.read_rows(np.arange(1500)) - rows) ** 2).mean() <= max_squared_error
    assert not table.read_rows(np.array([5])).any()


@pytest.mark.parametrize("dim", [5, 16, 77])
def test_sparse_rows_of_every_density_equal_their_entries(dim):
    rng = np.random.default_rng(0)
    rows, columns = np.nonzero(rng.random((50, dim)) < np.linspace(0, 1, 50)[:, None])
    values, scales = rng.normal(size=len(rows)), rng.uniform(0.5, 2, 50)
    table, expected = (
        SparseTable.from_entries(rows, columns, values, scales, dim),
        np.zeros((50, dim)),
    )
    expected[rows, columns] = table.decode_values()
    np.testing.assert_allclose(table.read_rows(), expected, rtol=1e-6)
