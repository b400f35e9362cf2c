"""Arithmetic on float32 rows, which are padded to a multiple of LANES."""

import math
from collections.abc import Callable
from typing import Any

from ftkit.kernels.native import F32, I32, LANES, LOG2_LANES, STRIP, Matrix, inline, noinline
from ftkit.kernels.native.primitives import (
    Vector,
    get_address,
    lane_max,
    lane_sum,
    load,
    load_strip,
    maximum,
    minimum,
    power_of_two,
    prefetch,
    round_to_nearest,
    splat,
    store,
    store_strip,
    zero_strip,
)

CACHE_LINE = 64
LOG2_E = 1.4426950408889634
LN2_HIGH, LN2_LOW = 0.693359375, -2.1219444005469057e-4  # split so that n * LN2_HIGH is exact


@inline
def for_each_block(
    body: Callable[..., Any], width: int, block_size: int, arguments: tuple[Any, ...]
) -> None:
    """Call `body(offset, vector_count, *arguments)` for each block of a row of `width` floats. A
    block has up to `block_size` vectors, a constant of at most STRIP.

    Each branch inlines `body` with a constant `vector_count`, so that its accumulators stay in
    registers for any `dim`, and a new `dim` needs no compilation.
    """
    for offset in range(0, width, block_size * LANES):
        vector_count = (width - offset + LANES - 1) >> LOG2_LANES
        if vector_count >= block_size or block_size == 1:
            body(offset, block_size, *arguments)
        elif vector_count <= 1:
            body(offset, 1, *arguments)
        elif vector_count == 2:
            body(offset, 2, *arguments)
        elif vector_count == 3:
            body(offset, 3, *arguments)
        elif vector_count == 4:
            body(offset, 4, *arguments)
        elif vector_count == 5:
            body(offset, 5, *arguments)
        elif vector_count == 6:
            body(offset, 6, *arguments)
        else:
            body(offset, 7, *arguments)


@inline
def for_each_strip(body: Callable[..., Any], width: int, arguments: tuple[Any, ...]) -> None:
    """`for_each_block` with blocks of STRIP vectors, for a `body` with one strip in registers."""
    for_each_block(body, width, STRIP, arguments)


@inline
def fill(row: F32, value: float) -> None:
    for offset in range(0, len(row), LANES):
        store(row, offset, splat(value))


@inline
def set_scaled(out: F32, row: F32, factor: float) -> None:
    """`out[:] = row * factor`."""
    for offset in range(0, len(out), LANES):
        store(out, offset, load(row, offset) * factor)


@inline
def copy_unpadded(out: F32, row: F32) -> None:
    """`out[:] = row[: len(out)]`, where `out` need not be padded."""
    if len(out) < LANES:
        for offset in range(len(out)):
            out[offset] = row[offset]
        return
    for offset in range(0, len(out), LANES):
        start = min(offset, len(out) - LANES)  # the last vector overlaps the one before
        store(out, start, load(row, start))


@inline
def add_scaled(out: F32, row: F32, factor: float) -> None:
    """`out += row * factor`."""
    for offset in range(0, len(out), LANES):
        store(out, offset, load(out, offset) + load(row, offset) * factor)


@inline
def dot(a: F32, b: F32) -> float:
    total = splat(0)
    for offset in range(0, len(a), LANES):
        total += load(a, offset) * load(b, offset)
    return lane_sum(total)


@inline
def normalize_l2(vector: F32) -> bool:
    """Divide by the L2 norm and return True, unless the vector is zero."""
    norm = math.sqrt(dot(vector, vector))
    if norm > 0:
        set_scaled(vector, vector, 1 / norm)
    return norm > 0


@inline
def prefetch_row(row: F32) -> None:
    for line in range(get_address(row) & -CACHE_LINE, get_address(row) + 4 * len(row), CACHE_LINE):
        prefetch(line)


@inline
def _average_strip(offset: int, vector_count: int, out: F32, matrix: Matrix, rows: I32) -> None:
    total = zero_strip()
    for i in range(len(rows)):
        total += load_strip(matrix[rows[i]], offset, vector_count)
    store_strip(out, offset, vector_count, total * (1 / len(rows)))


@noinline
def average_rows(out: F32, matrix: Matrix, rows: I32) -> None:
    """`out[:] = matrix[rows].mean(axis=0)`, for at least one row."""
    for_each_strip(_average_strip, len(out), (out, matrix, rows))


@inline
def _add_strip(offset: int, vector_count: int, matrix: Matrix, rows: I32, delta: F32) -> None:
    strip = load_strip(delta, offset, vector_count)
    for i in range(len(rows)):
        row = matrix[rows[i]]
        store_strip(row, offset, vector_count, load_strip(row, offset, vector_count) + strip)


@noinline
def add_to_rows(matrix: Matrix, rows: I32, delta: F32) -> None:
    """`np.add.offset(matrix, rows, delta)`."""
    for_each_strip(_add_strip, len(delta), (matrix, rows, delta))


@inline
def exp(x: Vector) -> Vector:
    """`e ** clip(x, -87, 87)` to float32 precision.

    Cody-Waite range reduction gives x = n ln 2 + r with |r| <= ln 2 / 2. Then e ** x is 2 ** n
    times the Taylor polynomial of degree 6 in r.
    """
    x = minimum(87, maximum(-87, x))
    n = round_to_nearest(x * LOG2_E)
    r = x - n * LN2_HIGH - n * LN2_LOW
    tail = 1 / 6 + r * (1 / 24 + r * (1 / 120 + r * (1 / 720)))
    return (1 + r * (1 + r * (1 / 2 + r * tail))) * power_of_two(n)


@inline
def sigmoid(x: Vector) -> Vector:
    return 1 / (1 + exp(0 - x))


@inline
def apply_softmax(scores: F32, count: int) -> None:
    """Replace the first `count` scores by their softmax, and the padding by about 0."""
    for offset in range(count, len(scores)):
        scores[offset] = -math.inf
    top, total = load(scores, 0), splat(0)
    for offset in range(LANES, len(scores), LANES):
        top = maximum(load(scores, offset), top)
    highest = lane_max(top)
    for offset in range(0, len(scores), LANES):
        power = exp(load(scores, offset) - highest)
        store(scores, offset, power)
        total += power
    denominator = lane_sum(total)
    for offset in range(0, len(scores), LANES):
        store(scores, offset, load(scores, offset) / denominator)
