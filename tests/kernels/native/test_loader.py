"""Calling kernels from Python."""

import ctypes
import pickle
import sys
from threading import Thread

import llvmlite.binding as llvm
import numpy as np
import pytest

from ftkit.errors import FtkitError
from ftkit.kernels.hash_table import build_index
from ftkit.kernels.native import (
    I64,
    U8,
    Struct,
    allocate_aligned,
    cache,
    elf,
    kernel,
    loader,
    perf_map,
    target,
)
from ftkit.kernels.native.primitives import fetch_add
from ftkit.tasks import Loss


class Accumulator(Struct):
    total: float
    loss: int


@kernel
def accumulate(accumulator: Accumulator, text: U8, scale: float, offset: int) -> int:
    if accumulator.loss == Loss.SOFTMAX or accumulator.loss in (Loss.HS, Loss.OVA):
        accumulator.total += scale * text[len(text) - 1]
    return offset + len(text)


@kernel
def wait_for_flag(flags: I64) -> None:
    fetch_add(flags, 0, 1)
    while not fetch_add(flags, 1, 0):
        pass


@pytest.mark.skipif(not target.TRIPLE.startswith("x86"), reason="sets an x86 register")
def test_denormals_are_flushed_only_inside_a_kernel():
    denormal = sys.float_info.min / 4
    accumulate(accumulator := Accumulator(loss=Loss.HS), np.uint8([3]), denormal, 0)
    assert (accumulator.total, denormal * 3 > 0) == (0, True)


def test_python_sees_the_fields_that_a_kernel_assigns():
    accumulate(accumulator := Accumulator(total=1, loss=Loss.HS), np.uint8([9, 3]), 0.5, 0)
    assert accumulator.total == 2.5


@pytest.mark.parametrize("loss", Loss)
def test_kernels_compare_with_enum_members(loss):
    accumulate(accumulator := Accumulator(loss=loss), np.uint8([1]), 1, 0)
    assert accumulator.total == (loss in (Loss.SOFTMAX, Loss.HS, Loss.OVA))


def test_an_unchecked_call_takes_bytes_and_64_bit_integers():
    accumulator = Accumulator(loss=Loss.HS)
    result = accumulate.call_unchecked(accumulator.address, b"\0\0\4", 2, -(2**40))
    assert (result, accumulator.total) == (3 - 2**40, 8)


@pytest.mark.parametrize("arguments", [("text", 1, 0), (b"text", 1, 0.5), (b"text", None, 0)])
def test_an_unchecked_call_rejects_wrong_scalar_and_text_types(arguments):
    with pytest.raises(TypeError):
        accumulate.call_unchecked(Accumulator().address, *arguments)


@pytest.mark.parametrize(
    "text", [np.zeros(4, np.int8), np.zeros(8, np.uint8)[::2], np.zeros((2, 2), np.uint8)]
)
def test_a_call_rejects_an_array_with_another_layout(text):
    with pytest.raises(TypeError, match="expected"):
        accumulate(Accumulator(), text, 1, 0)


def test_a_call_rejects_another_struct_type():
    with pytest.raises(TypeError, match="expected Accumulator"):
        accumulate(type("Other", (Struct,), {})(), np.uint8([1]), 1, 0)


def test_a_struct_cannot_be_pickled():
    with pytest.raises(TypeError, match="holds addresses"):
        pickle.dumps(Accumulator())


def test_a_kernel_releases_the_gil():
    """With the GIL held, this thread could not set the flag that the kernel waits for."""
    wait_for_flag.load()
    thread = Thread(target=wait_for_flag, args=[flags := np.zeros(2, np.int64)])
    thread.start()
    while not flags[0]:
        pass
    flags[1] = 1
    thread.join()
    assert flags.tolist() == [1, 1]


@pytest.mark.parametrize("shape", [(0, 16), (3, 0), (3, 5), (2**15, 17)])
def test_aligned_matrices_are_writable_zeros(shape):
    matrix = allocate_aligned(*shape)
    matrix += 1
    np.testing.assert_array_equal(matrix, np.ones(shape, np.float32), strict=True)
    assert matrix.ctypes.data % 64 == 0


@pytest.mark.skipif(sys.platform != "linux", reason="needs ELF object files")
def test_the_perf_map_names_kernels_and_subroutines(monkeypatch):
    entries = {}
    monkeypatch.setattr(
        "ctypes.pythonapi.PyUnstable_WritePerfMapEntry",
        lambda address, _, name: entries.update({name: address.value}),
    )
    perf_map.write_perf_map("build_index", cache.get_object_code(build_index.function), 1 << 20)
    assert entries[b"build_index"] == 1 << 20
    assert b"ftkit.kernels.hash_table._fill_slots" in entries


def emit_object_code(assembly):
    return target.create_target_machine().emit_object(llvm.parse_assembly(assembly))


def call_entry(address, argument):
    return ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64)(address)(argument)


@pytest.mark.skipif(not target.TRIPLE.startswith("x86_64-unknown-linux"), reason="needs x86-64 ELF")
def test_relocations_are_applied_without_llvm():
    """`entry` refers to a constant table and to the C library's `labs`."""
    object_code = emit_object_code(
        """
        declare i64 @labs(i64) nobuiltin
        @addends = constant [2 x i64] [i64 100, i64 200], align 64
        define i64 @entry(i64 %index) {
          %pointer = getelementptr i64, ptr @addends, i64 %index
          %addend = load i64, ptr %pointer
          %difference = sub i64 %index, %addend
          %result = call i64 @labs(i64 %difference) nobuiltin
          ret i64 %result
        }"""
    )
    address = elf.link_object_code(object_code, "entry")
    assert [call_entry(address, index) for index in (0, 1)] == [100, 199]


def test_writable_data_is_linked_by_llvm():
    object_code = emit_object_code(
        """
        @total = global i64 5
        define i64 @entry(i64 %addend) {
          %previous = atomicrmw add ptr @total, i64 %addend monotonic
          ret i64 %previous
        }"""
    )
    assert elf.link_object_code(object_code, "entry") is None
    address = loader._link_object_code("example", object_code)
    assert [call_entry(address, 2) for _ in range(2)] == [5, 7]


def test_a_kernel_linked_by_llvm_gives_the_same_result(monkeypatch):
    monkeypatch.setattr(elf, "link_object_code", lambda *_: None)
    monkeypatch.setattr(loader, "_definitions", {})
    accumulator = Accumulator(loss=Loss.HS)
    assert kernel(accumulate.function)(accumulator, np.uint8([9, 3]), 0.5, 4) == 6
    assert accumulator.total == 1.5


def test_an_unresolved_symbol_is_an_error():
    object_code = emit_object_code(
        "declare void @undefined_routine()\n"
        "define void @entry() {\n call void @undefined_routine()\n ret void }"
    )
    with pytest.raises(FtkitError, match="cannot link kernel example"):
        loader._link_object_code("example", object_code)
