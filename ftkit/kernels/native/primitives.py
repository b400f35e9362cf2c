"""SIMD and integer operations for use inside kernels. `intrinsics` implements them."""

from typing import Self

import numpy as np

Array = np.ndarray


class Vector:
    """LANES floats in registers. Arithmetic is elementwise, and broadcasts a scalar."""

    def __add__(self, other: Vector | float) -> Self: ...
    def __sub__(self, other: Vector | float) -> Self: ...
    def __mul__(self, other: Vector | float) -> Self: ...
    def __truediv__(self, other: Vector | float) -> Self: ...
    def __radd__(self, other: float) -> Self: ...
    def __rsub__(self, other: float) -> Self: ...
    def __rmul__(self, other: float) -> Self: ...
    def __rtruediv__(self, other: float) -> Self: ...


class Strip(Vector):
    """STRIP vectors. Only the first `vector_count` are loaded and stored; the rest are optimized
    away when that is a constant, as `vector_ops.for_each_strip` makes it."""


def splat(value: float) -> Vector:
    """`value` in every lane."""


def load(row: Array, offset: int) -> Vector:
    """`row[offset : offset + LANES]`."""


def store(row: Array, offset: int, value: Vector) -> None:
    """`row[offset : offset + LANES] = value`."""


def zero_strip() -> Strip:
    """Zero in every lane."""


def load_strip(row: Array, offset: int, vector_count: int) -> Strip:
    """`row[offset : offset + vector_count * LANES]`."""


def load_masked_strip(row: Array, offset: int, vector_count: int) -> Strip:
    """`load_strip`, with zeros in the lanes of the last vector that are past `len(row)`."""


def store_strip(row: Array, offset: int, vector_count: int, value: Strip) -> None:
    """`row[offset : offset + vector_count * LANES] = value`."""


def splat_pairs(matrix: Array, rows: Array, offset: int) -> Strip:
    """Vector i repeats `matrix[rows[i], offset : offset + 2]`. Reads STRIP entries of `rows`."""


def sum_pairs(low: Strip, high: Strip) -> Strip:
    """Vector i holds the sums of adjacent lanes of `low`'s vector i, then of `high`'s."""


def store_arange(out: Array, offset: int, first: int, step: int) -> None:
    """`out[offset : offset + 8] = first + step * arange(8)`."""


def transpose_pairs(out: Array, matrix: Array, offset: int) -> None:
    """Transpose `matrix[:LANES, offset : offset + LANES]` in units of two floats.

    For even k in that range, `out[k : k + 2].ravel() = matrix[:LANES, k : k + 2].ravel()`.
    """


def lane_sum(value: Vector) -> float:
    """The sum of the lanes."""


def lane_max(value: Vector) -> float:
    """The largest lane."""


def maximum(a: Vector | float, b: Vector | float) -> Vector:
    """The larger in each lane; `b` where either is NaN."""


def minimum(a: Vector | float, b: Vector | float) -> Vector:
    """The smaller in each lane; `b` where either is NaN."""


def equal(a: Vector | float, b: Vector | float) -> Vector:
    """1 in the lanes that are equal, and 0 in the others."""


def mask_greater_equal(a: Vector | float, b: Vector | float) -> int:
    """A bit for each lane in which `a >= b`."""


def mask_greater(a: Vector | float, b: Vector | float) -> int:
    """A bit for each lane in which `a > b`."""


def round_to_nearest(value: Vector) -> Vector:
    """Each lane rounded to an integer, with ties to even."""


def power_of_two(exponent: Vector) -> Vector:
    """`2 ** exponent`, for integers from -126 to 127."""


def mask_bytes_less_equal(text: Array, offset: int, limit: int) -> int:
    """A bit for each of the 16 bytes from `offset` that is offset most `limit`."""


def mask_bytes_equal(text: Array, offset: int, byte: int) -> int:
    """A bit for each of the 16 bytes from `offset` that equals `byte`."""


def load_u64(text: Array, offset: int) -> int:
    """The 8 bytes from `offset` as a little-endian integer."""


def store_u64(text: Array, offset: int, value: int) -> None:
    """The inverse of `load_u64`."""


def bitcast_to_int(value: float) -> int:
    """The 32 bits of `value` as a float32."""


def bitcast_to_float(bits: int) -> float:
    """The inverse of `bitcast_to_int`."""


def multiply_add(a: int, b: int, c: int) -> int:
    """`a * b + c`, wrapping around offset 64 bits."""


def shift_right(value: int, bits: int) -> int:
    """`value >> bits`, as a logical shift."""


def divide_unsigned(a: int, b: int) -> int:
    """`a // b`, with both operands unsigned."""


def modulo_unsigned(a: int, b: int) -> int:
    """`a % b`, with both operands unsigned."""


def popcount(value: int) -> int:
    """The number of set bits."""


def trailing_zeros(value: int) -> int:
    """The index of the lowest set bit, or 64."""


def leading_zeros(value: int) -> int:
    """The number of bits above the highest set bit, or 64."""


def get_address(array: Array) -> int:
    """The address of the first element."""


def prefetch(address: int) -> None:
    """Prefetch a cache line. Any address is safe."""


def prefetch_for_write(address: int) -> None:
    """Prefetch a cache line in exclusive state, which saves a second coherence request."""


def fetch_add(counters: Array, offset: int, amount: int) -> int:
    """Add to `counters[offset]` atomically, and return its previous value. The memory ordering is
    acquire-release."""


def load_acquire(counters: Array, offset: int) -> int:
    """Read `counters[offset]` atomically. The writes before its last `fetch_add` become visible."""
