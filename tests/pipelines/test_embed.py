import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from shards import TEXTS, write_lines
from support import run_ftkit

import ftkit

TEXTS_BY_SHARD = {"a": TEXTS, "b": TEXTS[::-1], "empty": []}


@pytest.fixture(autouse=True)
def input_shards(working_directory):
    write_lines("in/a.jsonl.gz")
    write_lines("in/empty.jsonl", [])
    pq.write_table(pa.table({"text": TEXTS[::-1]}), "in/b.parquet")


def test_npy_has_a_row_for_each_record(vectors, vectors_path):
    run_ftkit("embed", vectors_path, "in", "-output", "out")
    for name, texts in TEXTS_BY_SHARD.items():
        expected = vectors.get_sentence_vectors(texts)
        np.testing.assert_array_equal(np.load(f"out/{name}.npy"), expected, strict=True)


def test_parquet_has_a_vector_column(vectors, vectors_path):
    ftkit.embed(vectors_path, "in", "parquet", output="out")
    for name, texts in TEXTS_BY_SHARD.items():
        actual = pq.read_table(f"out/{name}.parquet")["ftkit_vector"].to_pylist()
        assert actual == vectors.get_sentence_vectors(texts).tolist()
    assert pq.read_schema("out/b.parquet").names == ["text", "ftkit_vector"]


def test_inputs_with_one_output_name_are_an_error(vectors_path):
    write_lines("in/b.jsonl")
    with pytest.raises(ftkit.FtkitError, match=r"2 inputs would be written to out/b\.npy"):
        ftkit.embed(vectors_path, "in", output="out")
