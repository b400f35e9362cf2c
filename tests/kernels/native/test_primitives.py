"""Every primitive against NumPy. One kernel runs them all, so each CPU needs one compilation."""

import inspect
import os
import subprocess
import sys

import numpy as np
import pytest

from ftkit.kernels.native import (
    F32,
    I32,
    I64,
    LANES,
    STRIP,
    U8,
    F16Matrix,
    I8Matrix,
    Matrix,
    Struct,
    kernel,
    target,
)
from ftkit.kernels.native import primitives as p

rng = np.random.default_rng(0)
MATRIX = rng.normal(0, 3, (LANES, 9 * LANES)).astype(np.float32)
MATRIX[1, :4], MATRIX[1, 4] = MATRIX[0, :4], np.nan  # ties and a NaN
MATRIX[2, :4] = 0.5, 1.5, 2.5, -0.5
MATRIX[3, :LANES] = np.linspace(-126, 127, LANES).round()
A, B, C, EXPONENTS = MATRIX[:4, :LANES]
ROWS = rng.integers(4, LANES, 8, np.int32)
TEXT = np.frombuffer(b"one \xff\x80two\tthree!\x1f four\0five", np.uint8)
INTEGERS = np.array([0, 1, 6, -1, -(2**63), 2**63 - 1, 0x1234_5678_9ABC_DE00])
UNSIGNED = INTEGERS.view(np.uint64)
FLOAT16S = np.arange(2**16, dtype=np.uint16).view(np.float16).reshape(-1, LANES)
INT8S = np.arange(-10, 11, dtype=np.int8)[None]


def pack_mask(flags):
    return [sum(int(flag) << lane for lane, flag in enumerate(flags))]


def compute_expected(strip):
    """The outputs of `run_primitives` for a strip of `strip` vectors. The suffix names a case."""
    width, bits = strip * LANES, [int(value) for value in UNSIGNED]
    low, high = MATRIX[5:7, :width].reshape(2, strip, LANES)
    return {
        "splat": np.full(LANES, 2.5),
        "load": MATRIX[0, 3 : 3 + LANES],
        "store": np.r_[0, A, 0],
        "zero_strip": np.ones(width),
        "load_strip": np.r_[MATRIX[0, 1 : 1 + 2 * LANES], np.zeros(width - 2 * LANES)],
        "load_masked_strip": np.r_[MATRIX[0, 1:21], np.zeros(12)],
        "load_masked_strip__int8": np.r_[INT8S[0], np.zeros(11)],
        "load_masked_strip__float16": FLOAT16S.ravel(),
        "store_strip": np.r_[0, MATRIX[0, : 2 * LANES], np.zeros(width)],
        "splat_pairs": np.tile(MATRIX[ROWS[:strip], 5:7], LANES // 2).ravel(),
        "sum_pairs": np.hstack([low, high]).reshape(-1, 2).sum(axis=1),
        "store_arange": np.r_[0, 5 + 3 * np.arange(8), 0],
        "transpose_pairs": MATRIX[:, LANES : 2 * LANES].reshape(LANES, -1, 2).swapaxes(0, 1),
        "lane_sum": [A.sum()],
        "lane_max": [A.max()],
        "maximum": np.where(A > B, A, B),
        "minimum": np.where(A < B, A, B),
        "equal": (A == B).astype(float),
        "mask_greater_equal": pack_mask(A >= B),
        "mask_greater": pack_mask(A > B),
        "round_to_nearest": np.rint(C),
        "power_of_two": np.ldexp(1.0, EXPONENTS.astype(int)),
        "mask_bytes_less_equal": pack_mask(TEXT[2:18] <= 32),
        "mask_bytes_equal": pack_mask(TEXT[2:18] == 255),
        "load_u64": TEXT[3:11].view("<i8"),
        "store_u64": INTEGERS,
        "bitcast_to_int": A.view(np.uint32),
        "bitcast_to_float": A,
        "multiply_add": INTEGERS * INTEGERS + 7,
        "shift_right": UNSIGNED >> 5,
        "divide_unsigned": UNSIGNED // 10,
        "modulo_unsigned": UNSIGNED % 10,
        "popcount": np.bitwise_count(UNSIGNED),
        "trailing_zeros": np.bitwise_count(~UNSIGNED & UNSIGNED - 1),
        "leading_zeros": [64 - value.bit_length() for value in bits],
        "get_address": [MATRIX.strides[0] + 4 * 3],
        "fetch_add": [12, 5],
        "load_acquire": [12],
        "Vector": ((A + C) * 2 - C / A) / 3 + (1 - A),
        "Strip": MATRIX[0, :width] * np.tile(C, strip) + 1,
    }


def allocate_output(expected):
    expected = np.asarray(expected)
    return np.zeros(expected.size, np.float32 if expected.dtype.kind == "f" else np.int64)


OUTPUTS = {name: allocate_output(value) for name, value in compute_expected(STRIP).items()}
FIELDS = {name: F32 if array.dtype.kind == "f" else I64 for name, array in OUTPUTS.items()}
Outputs = type("Outputs", (Struct,), {"__annotations__": FIELDS})


@kernel
def run_primitives(
    out: Outputs,
    matrix: Matrix,
    transposed: Matrix,
    rows: I32,
    text: U8,
    integers: I64,
    stored_bytes: U8,
    float16s: F16Matrix,
    int8s: I8Matrix,
) -> None:
    row = matrix[0]
    a, b, c = p.load(row, 0), p.load(matrix[1], 0), p.load(matrix[2], 0)
    p.store(out.splat, 0, p.splat(2.5))
    p.store(out.load, 0, p.load(row, 3))
    p.store(out.store, 1, a)
    p.store_strip(out.zero_strip, 0, STRIP, p.zero_strip() + 1)
    p.store_strip(out.load_strip, 0, STRIP, p.load_strip(row, 1, 2))
    p.store_strip(out.load_masked_strip, 0, 2, p.load_masked_strip(row[:21], 1, 2))
    p.store_strip(out.load_masked_strip__int8, 0, 2, p.load_masked_strip(int8s[0], 0, 2))
    for i in range(len(float16s)):
        widened = p.load_masked_strip(float16s[i], 0, 1)
        p.store_strip(out.load_masked_strip__float16, i * LANES, 1, widened)
    p.store_strip(out.store_strip, 1, 2, p.load_strip(row, 0, STRIP))
    p.store_strip(out.splat_pairs, 0, STRIP, p.splat_pairs(matrix, rows, 5))
    low, high = p.load_strip(matrix[5], 0, STRIP), p.load_strip(matrix[6], 0, STRIP)
    p.store_strip(out.sum_pairs, 0, STRIP, p.sum_pairs(low, high))
    p.store_arange(out.store_arange, 1, 5, 3)
    p.transpose_pairs(transposed, matrix, LANES)
    for i in range(LANES):
        p.store(out.transpose_pairs, i * LANES, p.load(transposed[LANES + i], 0))
    out.lane_sum[0], out.lane_max[0] = p.lane_sum(a), p.lane_max(a)
    p.store(out.maximum, 0, p.maximum(a, b))
    p.store(out.minimum, 0, p.minimum(a, b))
    p.store(out.equal, 0, p.equal(a, b))
    out.mask_greater_equal[0] = p.mask_greater_equal(a, b)
    out.mask_greater[0] = p.mask_greater(a, b)
    p.store(out.round_to_nearest, 0, p.round_to_nearest(c))
    p.store(out.power_of_two, 0, p.power_of_two(p.load(matrix[3], 0)))
    out.mask_bytes_less_equal[0] = p.mask_bytes_less_equal(text, 2, 32)
    out.mask_bytes_equal[0] = p.mask_bytes_equal(text, 2, 255)
    out.load_u64[0] = p.load_u64(text, 3)
    for i in range(LANES):
        out.bitcast_to_int[i] = p.bitcast_to_int(row[i])
        out.bitcast_to_float[i] = p.bitcast_to_float(out.bitcast_to_int[i])
    for i in range(len(integers)):
        value = integers[i]
        p.store_u64(stored_bytes, 8 * i, value)
        out.multiply_add[i] = p.multiply_add(value, value, 7)
        out.shift_right[i] = p.shift_right(value, 5)
        out.divide_unsigned[i] = p.divide_unsigned(value, 10)
        out.modulo_unsigned[i] = p.modulo_unsigned(value, 10)
        out.popcount[i] = p.popcount(value)
        out.trailing_zeros[i] = p.trailing_zeros(value)
        out.leading_zeros[i] = p.leading_zeros(value)
    out.get_address[0] = p.get_address(matrix[1][3:]) - p.get_address(row)
    p.fetch_add(out.fetch_add, 0, 5)
    out.fetch_add[1] = p.fetch_add(out.fetch_add, 0, 7)
    out.load_acquire[0] = p.load_acquire(out.fetch_add, 0)
    p.store(out.Vector, 0, ((a + c) * 2 - c / a) / 3 + (1 - a))
    p.store_strip(out.Strip, 0, STRIP, p.load_strip(row, 0, STRIP) * c + 1)
    p.prefetch(0)  # has no result; an invalid address must not fault
    p.prefetch_for_write(0)


def save_outputs(path):
    transposed = np.zeros((2 * LANES, LANES), np.float32)
    stored_bytes = OUTPUTS["store_u64"].view(np.uint8)
    inputs = ROWS, TEXT, INTEGERS, stored_bytes, FLOAT16S, INT8S
    run_primitives(Outputs(**OUTPUTS), MATRIX, transposed, *inputs)
    np.savez(path, strip=STRIP, **OUTPUTS)


@pytest.fixture(scope="module", params=["host", "haswell", "x86-64-v2"])  # the last has no F16C
def outputs(request, tmp_path_factory):
    path = tmp_path_factory.mktemp("primitives") / "outputs.npz"
    if request.param == "host":
        save_outputs(path)
    elif "+avx2" not in target.FEATURES:
        pytest.skip("needs a host with AVX2")
    else:
        environment = os.environ | {"NUMBA_CPU_NAME": request.param}
        subprocess.run([sys.executable, "-P", __file__, path], env=environment, check=True)
    return dict(np.load(path))


@pytest.mark.parametrize("name", OUTPUTS)
def test_primitive_matches_numpy(outputs, name):
    actual = outputs[name]
    expected = np.ravel(compute_expected(int(outputs["strip"]))[name]).astype(actual.dtype)
    if name in ("lane_sum", "Vector", "Strip"):  # reassociated or contracted
        np.testing.assert_allclose(actual, expected, atol=1e-5)
    else:
        np.testing.assert_array_equal(actual, expected)


def test_every_primitive_has_a_case():
    names = {name for name, _ in inspect.getmembers(p, inspect.isfunction)}
    assert names - set(OUTPUTS) == {"prefetch", "prefetch_for_write"}


if __name__ == "__main__":
    save_outputs(sys.argv[1])
