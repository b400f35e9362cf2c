"""Writers of output shards. Each context manager yields a function that writes one batch."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np

from ftkit.pipelines.shard_format import Sink
from ftkit.terminal import is_stdout_terminal, write_stdout
from ftkit.text.compression import open_compressed
from ftkit.text.records import import_pyarrow


def write_to_stdout(data: bytes | memoryview) -> None:
    write_stdout(bytes(data).replace(b"\r\n", b"\n") if is_stdout_terminal() else data)


@contextmanager
def open_byte_sink(file: Any, codec: str | None) -> Iterator[Sink]:
    """Write bytes to `file`, or uncompressed to standard output if it is None."""
    if file is None:
        yield write_to_stdout
        return
    with open_compressed(file, codec) as compressed_file:
        yield compressed_file.write


@contextmanager
def open_parquet_sink(file: Any, **writer_options: Any) -> Iterator[Sink]:
    """Write Arrow record batches. The first one, which may be empty, gives the schema."""
    with ExitStack() as stack:
        writer: Any = None

        def write_batch(batch: Any) -> None:
            nonlocal writer
            writer = writer or stack.enter_context(
                import_pyarrow().parquet.ParquetWriter(file, batch.schema, **writer_options)
            )
            if len(batch):
                writer.write_batch(batch)

        yield write_batch


@contextmanager
def open_npy_sink(file: Any, dim: int) -> Iterator[Sink]:
    """Write float32 matrices. The header contains the row count, so the rows are spooled."""
    with tempfile.TemporaryFile(prefix="ftkit-") as spool:
        yield lambda vectors: spool.write(vectors.tobytes())
        shape = spool.tell() // (4 * dim), dim
        header = {"descr": "<f4", "fortran_order": False, "shape": shape}
        np.lib.format.write_array_header_1_0(file, header)
        spool.seek(0)
        shutil.copyfileobj(spool, file, 1 << 20)
