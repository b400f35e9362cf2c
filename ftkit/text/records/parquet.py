"""Parquet, through the optional pyarrow dependency."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from io import BytesIO
from typing import Any

from ftkit.errors import InputError
from ftkit.text.records.fields import RecordBatch, find_column, make_missing_field_error

BATCH_BYTES = 4 << 20
MAX_BATCH_ROWS = 8192


def import_pyarrow() -> Any:
    try:
        import pyarrow.compute
        import pyarrow.parquet
    except ImportError:
        raise InputError("Parquet needs pyarrow; install ftkit with its [parquet] extra") from None
    return pyarrow


def get_arrow_field(batch: Any, field: str, location: str) -> Any:
    """Return the column `field` of an Arrow batch; it may be a path such as `meta.text`."""
    names = batch.schema.names
    if (index := find_column(names, field)) is not None:
        return batch.column(index)
    parent, *children = field.split(".")
    try:
        return import_pyarrow().compute.struct_field(batch.column(parent), children)
    except KeyError, ValueError, TypeError, NotImplementedError:
        raise make_missing_field_error(location, field, names) from None


@contextmanager
def open_parquet(file: Any, name: str, int96_unit: str = "us") -> Iterator[Any]:
    """Yield a ParquetFile, and convert pyarrow's errors to InputError."""
    arrow = import_pyarrow()
    try:
        yield arrow.parquet.ParquetFile(
            file if file.seekable() else BytesIO(file.read()),  # the metadata is in the footer
            buffer_size=1 << 20,
            pre_buffer=False,
            coerce_int96_timestamp_unit=int96_unit,  # nanoseconds overflow outside 1677 to 2262
        )
    except (arrow.ArrowException, OSError) as error:
        raise InputError(f"cannot read {name} as Parquet: {' '.join(str(error).split())}") from None


def read_parquet_batches(
    file: Any, name: str, fields: Sequence[str] = (), int96_unit: str = "us"
) -> Iterator[Any]:
    """Yield Arrow batches of all columns, which must include `fields`.

    A file without rows yields one empty batch, which carries the schema.
    """
    with open_parquet(file, name, int96_unit) as table:
        empty_batch = import_pyarrow().RecordBatch.from_pylist([], table.schema_arrow)
        for field in fields:
            get_arrow_field(empty_batch, field, name)
        if not table.metadata.num_rows:
            yield empty_batch
        groups = map(table.metadata.row_group, range(table.num_row_groups))
        row_bytes = max((g.total_byte_size // max(g.num_rows, 1) for g in groups), default=0)
        batch_rows = min(max(BATCH_BYTES // (row_bytes + 1), 1), MAX_BATCH_ROWS)
        yield from table.iter_batches(batch_rows, use_threads=False)


def read_parquet_records(file: Any, name: str, fields: Sequence[str]) -> Iterator[RecordBatch]:
    for batch in filter(len, read_parquet_batches(file, name, fields)):
        columns = [get_arrow_field(batch, field, name).to_pylist() for field in fields]
        yield RecordBatch(name, columns, batch, None)
