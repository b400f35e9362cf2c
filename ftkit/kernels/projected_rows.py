"""A lazily filled table of the logits of a classifier's n-gram rows: `rows @ output.T`.

With few labels it is far smaller than the rows, so it costs fewer cache and TLB misses. Threads
share it without locks: zero bits mark a missing element, and every thread would write the same
nonzero bits to it.
"""

import numpy as np

from ftkit.kernels.native import F32, I32, Matrix, Struct, inline
from ftkit.kernels.native.primitives import (
    bitcast_to_int,
    get_address,
    load_masked_strip,
    prefetch,
    store_strip,
    zero_strip,
)
from ftkit.kernels.tables import TableView, sum_rows
from ftkit.kernels.vector_ops import dot, prefetch_row

PREFETCH_DISTANCE = 16  # in rows


class Projection(Struct):
    output: Matrix  # (label_count, padded_dim), with label_count <= LANES; empty for no projection
    logits: Matrix  # (row_count, label_count); empty for no table


NO_PROJECTION = Projection(output=np.empty((0, 0), np.float32), logits=np.empty((0, 0), np.float32))


@inline
def _fill_logits(projection: Projection, table: TableView, rows: I32, scratch: F32) -> None:
    for i in range(-min(PREFETCH_DISTANCE, len(rows)), len(rows)):
        next_index = i + min(PREFETCH_DISTANCE, len(rows))
        if next_index < len(rows) and len(table.float32_values):
            prefetch_row(table.float32_values[rows[next_index]])
        if i >= 0:
            sum_rows(scratch, table, rows[i : i + 1])
            for label in range(len(projection.output)):
                logit = dot(projection.output[label], scratch)
                projection.logits[rows[i], label] = logit if logit != 0 else -0.0


@inline
def sum_projected_rows(
    out: F32, projection: Projection, table: TableView, rows: I32, missing_rows: I32
) -> None:
    """`out[:LANES] = output @ table[rows].sum(axis=0)`, zero-padded. `out` has the size that
    `sum_rows` needs for `table`, and `missing_rows` is scratch space."""
    logits, missing_count = projection.logits, 0
    for i in range(len(rows)):
        prefetch(get_address(logits[rows[i]]))
    for i in range(len(rows)):
        is_missing = False
        for label in range(len(projection.output)):
            is_missing |= bitcast_to_int(logits[rows[i], label]) == 0
        missing_rows[missing_count] = rows[i]
        missing_count += is_missing
    _fill_logits(projection, table, missing_rows[:missing_count], out)
    total = zero_strip()
    for i in range(len(rows)):
        total += load_masked_strip(logits[rows[i]], 0, 1)
    store_strip(out, 0, 1, total)
