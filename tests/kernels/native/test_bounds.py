"""FTKIT_BOUNDS_CHECK=1. It is read at import, so this file runs itself in a subprocess."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest

from ftkit.kernels.native import (
    I32,
    I64,
    LANES,
    STRIP,
    U8,
    Matrix,
    Struct,
    allocate_aligned,
    kernel,
    noinline,
)
from ftkit.kernels.native import primitives as p

SIZE = 64
# In the order of the branches of `access_array`.
LAST_VALID_INDEX = {
    "read": SIZE - 1,
    "write": SIZE - 1,
    "read past a slice": SIZE - 1 - 8,
    "matrix row": LANES - 1,
    "load": SIZE - LANES,
    "store": SIZE - LANES,
    "load_strip": SIZE - 2 * LANES,
    "store_strip": SIZE - 2 * LANES,
    "load_masked_strip": SIZE - 20,
    "splat_pairs": SIZE - 2,
    "transpose_pairs": SIZE - LANES,
    "store_arange": SIZE - 8,
    "fetch_add": SIZE - 1,
    "load_u64": SIZE - 8,
    "store_u64": SIZE - 8,
    "mask_bytes_equal": SIZE - 16,
    "load_acquire": SIZE - 1,
    "mask_bytes_less_equal": SIZE - 16,
}


class Arrays(Struct):
    matrix: Matrix
    transposed: Matrix
    rows: I32
    integers: I64


@noinline
def read_element(array: I64, index: int) -> int:
    return array[index]


@kernel
def access_array(arrays: Arrays, text: U8, case: int, index: int) -> None:
    matrix, integers, last_row = arrays.matrix, arrays.integers, arrays.matrix[LANES - 1]
    if case == 0:
        read_element(integers, index)
    elif case == 1:
        integers[index] = 1
    elif case == 2:
        read_element(integers[8:10], index)
    elif case == 3:
        matrix[index, 0] = 1
    elif case == 4:
        p.load(last_row, index)
    elif case == 5:
        p.store(last_row, index, p.splat(1))
    elif case == 6:
        p.load_strip(last_row, index, 2)
    elif case == 7:
        p.store_strip(last_row, index, 2, p.zero_strip())
    elif case == 8:
        p.load_masked_strip(last_row[: index + 20], index, 2)
    elif case == 9:
        p.splat_pairs(matrix, arrays.rows, index)
    elif case == 10:
        p.transpose_pairs(arrays.transposed, matrix, index)
    elif case == 11:
        p.store_arange(integers, index, 0, 1)
    elif case == 12:
        p.fetch_add(integers, index, 1)
    elif case == 13:
        p.load_u64(text, index)
    elif case == 14:
        p.store_u64(text, index, 0)
    elif case == 15:
        p.mask_bytes_equal(text, index, 0)
    elif case == 16:
        p.load_acquire(integers, index)
    else:
        p.mask_bytes_less_equal(text, index, 0)
    arrays.transposed[2 * SIZE - 1, 0] += 1  # counts the calls that ran to the end


def collect_errors():
    arrays = Arrays(
        matrix=allocate_aligned(LANES, SIZE),
        transposed=allocate_aligned(2 * SIZE, LANES),
        rows=np.full(STRIP, LANES - 1, np.int32),
        integers=np.zeros(SIZE, np.int64),
    )

    def get_error(case, index):
        try:
            access_array.call_unchecked(arrays.address, bytes(SIZE), case, index)
        except IndexError as error:
            return str(error)

    errors = {
        name: [get_error(case, index) for index in (last, last + 1, -1, 2**62)]
        for case, (name, last) in enumerate(LAST_VALID_INDEX.items())
    }
    return errors | {"completed calls": int(arrays.transposed[-1, 0])}


@pytest.fixture(scope="module")
def errors():
    environment = os.environ | {"FTKIT_BOUNDS_CHECK": "1"}
    return json.loads(subprocess.check_output([sys.executable, "-P", __file__], env=environment))


@pytest.mark.parametrize("name", LAST_VALID_INDEX)
def test_an_access_fails_exactly_outside_the_allocation(errors, name):
    assert [error is not None for error in errors[name]] == [False, True, True, True]


def test_the_error_names_the_kernel_the_subroutine_and_the_index(errors):
    assert errors["read"][1] == (
        "kernel access_array: index 64 is out of bounds in read_element: the array has length 64, "
        "and the access is to bytes [512, 520) of a 512-byte allocation"
    )


def test_a_failed_check_stops_the_kernel(errors):
    assert errors["completed calls"] == len(LAST_VALID_INDEX)


if __name__ == "__main__":
    print(json.dumps(collect_errors()))
