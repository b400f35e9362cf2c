import json
from datetime import datetime
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from shards import EXAMPLES, TEXTS

from ftkit import FtkitError

SPARK_SCHEMA_KEY = b"org.apache.spark.sql.parquet.row.metadata"
SPARK_OPTIONS = {"use_deprecated_int96_timestamps": True, "store_schema": False}
EXTREME_TIMES = pa.array([datetime(9999, 12, 31), datetime(1, 1, 1), datetime(2024, 1, 1)])
NANOSECOND_TIMES = pa.array([1_700_000_000_123_456_789, 1, None], pa.timestamp("ns"))


def write_parquet(columns, metadata=None, **writer_options):
    pq.write_table(pa.table(columns, metadata=metadata), "a.parquet", **writer_options)
    return "a.parquet"


def test_columns_and_metadata_survive(score, classifier):
    columns = {
        "id": pa.array([2**63 + index for index in range(61)], pa.uint64()),
        "price": [Decimal("1.10")] * 61,
        "meta": [{"body": text} for text in [*TEXTS, None]],
    }
    score(write_parquet(columns, {"by": "me"}, row_group_size=25), textField="meta.body")
    scored = pq.read_table("out/a.parquet")
    assert scored.select(list(columns)).equals(pq.read_table("a.parquet"))
    assert scored.schema.metadata[b"by"] == b"me"
    assert scored["ftkit_labels"].to_pylist() == classifier.predict([*TEXTS, ""])[0]


def test_empty_shard_has_the_schema_of_the_others(score):
    pq.write_table(pa.table({"text": TEXTS})[:0], "empty.parquet")
    score([write_parquet({"text": TEXTS}), "empty.parquet"])
    assert pq.read_schema("out/empty.parquet") == pq.read_schema("out/a.parquet")


@pytest.mark.parametrize("text_type", [pa.string(), pa.string_view()])
def test_keep_partitions_the_rows(score, text_type):
    path = write_parquet({"text": pa.array(TEXTS, text_type)})
    score(path, keep="sea", label="sea", rejected="rest")
    kept, rejected = (pq.read_table(f"{name}/a.parquet") for name in ("out", "rest"))
    assert kept["text"].type == text_type
    assert kept["text"].to_pylist() == [text for topic, text in EXAMPLES if topic == "sea"]
    assert rejected["text"].to_pylist() == [text for topic, text in EXAMPLES if topic != "sea"]
    assert kept["ftkit_probability"].to_numpy().min() >= 0.5


@pytest.mark.parametrize("codec", ["none", "snappy", "gzip", "brotli", "zstd", "lz4"])
def test_output_has_the_compression_of_the_input(score, codec):
    score(write_parquet({"text": TEXTS}, compression=codec))
    expected, actual = (
        pq.read_metadata(path).row_group(0).column(0).compression
        for path in ("a.parquet", "out/a.parquet")
    )
    assert actual == expected


@pytest.mark.parametrize("is_nested", [False, True])
@pytest.mark.parametrize("times", [EXTREME_TIMES, NANOSECOND_TIMES], ids=["us", "ns"])
def test_int96_timestamps_survive(score, times, is_nested):
    column = pa.ListArray.from_arrays([0, 2, 2, 3], times) if is_nested else times
    score(write_parquet({"text": TEXTS[:3], "time": column}, **SPARK_OPTIONS))
    file = pq.ParquetFile("out/a.parquet", coerce_int96_timestamp_unit=times.type.unit)
    assert file.schema.column(1).physical_type == "INT96"
    assert file.read()["time"].combine_chunks().equals(column)


def test_int96_timestamps_that_no_unit_represents_are_an_error(score):
    columns = {"text": TEXTS[:3], "a": EXTREME_TIMES, "b": NANOSECOND_TIMES}
    with pytest.raises(FtkitError, match="cannot copy the INT96 timestamps"):
        score(write_parquet(columns, **SPARK_OPTIONS))


def test_decimals_stored_as_integers_keep_their_physical_type(score):
    columns = {"text": ["pear"], "price": [Decimal("1.10")]}
    score(write_parquet(columns, store_decimal_as_integer=True))
    assert pq.ParquetFile("out/a.parquet").schema.column(1).physical_type == "INT32"


def test_footer_schemas_do_not_hide_the_added_columns(score):
    text_field = {"name": "text", "type": "string", "nullable": True, "metadata": {"a": 1}}
    schema = json.dumps({"type": "struct", "fields": [text_field]})
    score(write_parquet({"text": TEXTS}, {SPARK_SCHEMA_KEY: schema, "parquet.avro.schema": "{}"}))
    metadata = pq.read_metadata("out/a.parquet").metadata
    original, *added = json.loads(metadata[SPARK_SCHEMA_KEY])["fields"]
    assert original == text_field
    assert [(field["name"], field["type"]["elementType"]) for field in added] == [
        ("ftkit_labels", "string"),
        ("ftkit_probabilities", "float"),
    ]
    assert b"parquet.avro.schema" not in metadata


def test_several_text_fields_are_joined(score, classifier):
    score(write_parquet({"title": ["a", None], "body": TEXTS[:2]}), textField=["title", "body"])
    _, expected = classifier.predict([f"a {TEXTS[0]}", TEXTS[1]])
    actual = pq.read_table("out/a.parquet")["ftkit_probabilities"].to_pylist()
    np.testing.assert_allclose(actual, expected, rtol=1e-6)
