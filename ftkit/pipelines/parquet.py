"""Parquet shards. Kernels read the text from Arrow's buffers, with no Python strings."""

import json
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, suppress
from functools import cached_property
from typing import Any

import numpy as np

from ftkit.errors import InputError
from ftkit.kernels.tokenizer import PADDING_BYTES
from ftkit.log import warn
from ftkit.model.ranked import Ranked
from ftkit.pipelines.batch_scorer import BatchConsumer, BatchScorer
from ftkit.pipelines.shard_format import ParsedBatch, Sink, check_field_collision
from ftkit.pipelines.sinks import open_parquet_sink
from ftkit.text.records import get_arrow_field, import_pyarrow, open_parquet, read_parquet_batches
from ftkit.text.string_array import StringArray

arrow = import_pyarrow()

WRITABLE_CODECS = ("SNAPPY", "GZIP", "BROTLI", "ZSTD", "LZ4")
# Readers prefer these footer entries to the Parquet schema, so a stale one hides added columns.
SPARK_SCHEMA_KEY = b"org.apache.spark.sql.parquet.row.metadata"
AVRO_SCHEMA_KEYS = (b"parquet.avro.schema", b"avro.schema")


def _create_vector_column(vectors: np.ndarray) -> Any:
    return arrow.FixedSizeListArray.from_arrays(vectors.ravel(), vectors.shape[1])


def create_vector_batch(
    string_columns: list[tuple[str, list[str]]], vector_name: str, vectors: np.ndarray
) -> Any:
    try:
        arrays = [arrow.array(cells, arrow.string()) for _, cells in string_columns]
        names = [name for name, _ in string_columns]
        return arrow.record_batch([*arrays, _create_vector_column(vectors)], [*names, vector_name])
    except UnicodeError:
        raise InputError("Parquet strings must be UTF-8; give the input's -encoding") from None


def _get_text_column(batch: Any, field: str, shard_name: str) -> Any:
    column = get_arrow_field(batch, field, shard_name)
    if not arrow.types.is_temporal(column.type):
        with suppress(arrow.ArrowException):
            return column.cast(arrow.large_binary()).fill_null(b"")
    raise InputError(f"the field {field!r} of {shard_name} has the type {column.type}, not string")


def _join_text_columns(columns: list[Any]) -> StringArray:
    space = arrow.scalar(b" ", arrow.large_binary())
    column = arrow.compute.binary_join_element_wise(*columns, space) if columns[1:] else columns[0]
    _, offsets, data = column.buffers()
    offsets = np.frombuffer(offsets, np.int64, len(column) + 1, 8 * column.offset)
    text = np.frombuffer(data or b"", np.uint8)[offsets[0] : offsets[-1]]
    offsets = offsets - offsets[0]
    return StringArray(np.pad(text, (0, PADDING_BYTES)), offsets[:-1], offsets[1:])


def _convert_column(column: Any) -> list[Any]:
    try:
        return column.to_pylist()
    except ValueError, OverflowError:  # datetime lacks nanoseconds, and years above 9999
        return column.cast(arrow.string()).to_pylist()


def _get_codec(metadata: Any) -> str | None:
    """Return the compression of the largest column in the first row group."""
    if not metadata.num_row_groups:
        return None
    columns = map(metadata.row_group(0).column, range(metadata.num_columns))
    codec = max(columns, key=lambda column: column.total_compressed_size).compression
    return codec if codec in WRITABLE_CODECS else None


def _choose_int96_unit(file: Any, shard_name: str, column_paths: list[str]) -> str:
    """Return the unit in which an int64 represents every INT96 timestamp exactly.

    Nanoseconds overflow outside the years 1677 to 2262, and microseconds drop three digits.
    """
    has_nanoseconds = overflows = False
    with (
        open_parquet(file, shard_name, int96_unit="us") as microsecond_reader,
        open_parquet(file, shard_name, int96_unit="ns") as nanosecond_reader,
    ):
        for group_index in range(nanosecond_reader.num_row_groups):
            microseconds, nanoseconds = (
                reader.read_row_group(group_index, column_paths, use_threads=False)
                for reader in (microsecond_reader, nanosecond_reader)
            )
            # Both conversions to nanoseconds wrap modulo 2^64, so only the low digits can differ.
            has_nanoseconds |= microseconds.cast(nanoseconds.schema, safe=False) != nanoseconds
            try:
                microseconds.cast(nanoseconds.schema)
            except arrow.ArrowInvalid:
                overflows = True
    if has_nanoseconds and overflows:
        raise InputError(
            f"cannot copy the INT96 timestamps of {shard_name} exactly: the columns {column_paths} "
            "have both nanosecond digits and years outside 1677 to 2262"
        )
    return "ns" if has_nanoseconds else "us"


def _get_spark_type(arrow_type: Any) -> Any:
    if arrow.types.is_nested(arrow_type):
        element_type = _get_spark_type(arrow_type.value_type)
        return {"type": "array", "elementType": element_type, "containsNull": True}
    return str(arrow_type)  # string, float and double have the same names in both


def _update_footer_schemas(metadata: dict[bytes, bytes], added_columns: dict[str, Any]) -> Any:
    metadata = {key: value for key, value in metadata.items() if key not in AVRO_SCHEMA_KEYS}
    with suppress(KeyError, TypeError, ValueError):  # absent or invalid: Spark needs no entry
        schema = json.loads(metadata.pop(SPARK_SCHEMA_KEY))
        schema["fields"] = [
            field for field in schema["fields"] if field["name"] not in added_columns
        ] + [
            {"name": name, "type": _get_spark_type(column.type), "nullable": True, "metadata": {}}
            for name, column in added_columns.items()
        ]
        metadata[SPARK_SCHEMA_KEY] = json.dumps(schema).encode()
    return metadata


class ParquetShard:
    def __init__(self, model: BatchConsumer, file: Any, name: str, copies_columns: bool) -> None:
        self._model, self._file, self._name = model, file, name
        with open_parquet(file, name) as reader:
            metadata, field_names = reader.metadata, reader.schema_arrow.names
        self._columns = [metadata.schema.column(index) for index in range(metadata.num_columns)]
        self._int96_paths = [c.path for c in self._columns if c.physical_type == "INT96"]
        self._int96_unit, self._codec = "ns", _get_codec(metadata) if self._columns else None
        if copies_columns:
            check_field_collision(model.options, name, field_names, model.options.added_fields)
            if self._int96_paths:
                self._int96_unit = _choose_int96_unit(file, name, self._int96_paths)

    def read_batches(self) -> Iterator[Any]:
        fields = list(self._model.options.textField)
        return read_parquet_batches(self._file, self._name, fields, int96_unit=self._int96_unit)

    def parse_batch(self, batch: Any) -> ParsedBatch:
        fields = self._model.options.textField
        columns = [_get_text_column(batch, field, self._name) for field in fields]
        return ParsedBatch(batch, _join_text_columns(columns))

    def _add_columns(self, batch: Any, columns: list[Any]) -> Any:
        added_columns = dict(zip(self._model.options.added_fields, columns, strict=True))
        metadata = _update_footer_schemas(batch.schema.metadata or {}, added_columns)
        batch = batch.drop_columns([name for name in added_columns if name in batch.schema.names])
        for name, column in added_columns.items():
            batch = batch.append_column(name, column)
        return batch.replace_schema_metadata(metadata)

    def add_values(self, batch: Any, values: np.ndarray) -> Any:
        return self._add_columns(batch, [arrow.array(values)])

    def add_vectors(self, batch: Any, vectors: np.ndarray) -> Any:
        return self._add_columns(batch, [_create_vector_column(vectors)])

    @cached_property
    def _label_names(self) -> Any:
        assert isinstance(self._model, BatchScorer)
        names = [name.encode(errors="replace") for name in self._model.label_names]
        return arrow.array(names, arrow.string())

    def add_predictions(self, batch: Any, ranked: Ranked) -> Any:
        ids, scores = ranked
        if len(self._model.options.added_fields) == 1:
            return self._add_columns(batch, [arrow.array(scores[:, 0], mask=ids[:, 0] < 0)])
        is_valid = ids >= 0
        offsets = np.append(0, is_valid.sum(axis=1).cumsum()).astype(np.int32)
        values = self._label_names.take(ids[is_valid]), scores[is_valid]
        return self._add_columns(batch, [arrow.ListArray.from_arrays(offsets, v) for v in values])

    def select_records(self, batch: Any, mask: np.ndarray) -> Any:
        if mask.all():
            return batch
        try:
            return batch.filter(mask)
        except arrow.ArrowNotImplementedError:  # view types have no `take` kernel
            runs = np.flatnonzero(np.diff(mask, prepend=False, append=False)).reshape(-1, 2)
            return arrow.concat_batches([batch[:0], *(batch[a:b] for a, b in runs.tolist())])

    def get_records(self, batch: Any, mask: np.ndarray) -> list[dict[str, Any]]:
        batch = self.select_records(batch, mask)
        rows = zip(*map(_convert_column, batch.columns), strict=True)
        return [dict(zip(batch.schema.names, row, strict=True)) for row in rows]

    def copy_records(self, batch: Any, mask: np.ndarray, columns: Sequence[np.ndarray] = ()) -> Any:
        batch = self.select_records(batch, mask)
        arrays = [arrow.array(c, arrow.string() if c.dtype == object else None) for c in columns]
        return self._add_columns(batch, arrays) if columns else batch

    def open_sink(self, file: Any) -> AbstractContextManager[Sink]:
        logical_types = {(c.logical_type.type, c.physical_type) for c in self._columns}
        uses_int96 = bool(self._int96_paths)
        if uses_int96 and ("TIMESTAMP", "INT64") in logical_types:
            # pyarrow writes all timestamps as INT96 or none. Spark reads INT64 microseconds.
            uses_int96 = False
            warn(f"{self._name} mixes INT96 and INT64 timestamps; all are written as INT64")
        return open_parquet_sink(
            file,
            compression=self._codec,
            use_deprecated_int96_timestamps=uses_int96,
            store_decimal_as_integer=bool(
                logical_types & {("DECIMAL", "INT32"), ("DECIMAL", "INT64")}
            ),
        )

    open_unchanged_sink = open_sink
