"""The small language that kernels are written in, and its compiler.

A kernel is Python that Numba compiles. Its machine code is cached and later loaded without
importing Numba, which takes longer to start than most queries take to run.

docs/kernels.md describes the language. The stages are `registry` (decorators), `cache` (keys, with
`store` for the files), `compiler` (with `pipeline`, `views`, `intrinsics`, `bounds` and `runtime`)
and `loader` (calls, with `elf` for linking).
"""

from ftkit.kernels.native.arrays import (
    F32,
    F64,
    I32,
    I64,
    U8,
    F16Matrix,
    I8Matrix,
    I32Matrix,
    I64Matrix,
    Matrix,
    Struct,
    U8Matrix,
    allocate_aligned,
    copy_padded,
    round_up_to_lanes,
)
from ftkit.kernels.native.loader import kernel
from ftkit.kernels.native.registry import inline, noinline
from ftkit.kernels.native.target import LANES, LOG2_LANES, STRIP

__all__ = [
    "F32",
    "F64",
    "I32",
    "I64",
    "LANES",
    "LOG2_LANES",
    "STRIP",
    "U8",
    "F16Matrix",
    "I8Matrix",
    "I32Matrix",
    "I64Matrix",
    "Matrix",
    "Struct",
    "U8Matrix",
    "allocate_aligned",
    "copy_padded",
    "inline",
    "kernel",
    "noinline",
    "round_up_to_lanes",
]
