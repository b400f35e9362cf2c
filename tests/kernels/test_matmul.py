"""The register allocation of the matrix products, in each target's assembly."""

import os
import re
import subprocess
import sys

import pytest

from ftkit.kernels.matmul import accumulate_tile, compute_logits
from ftkit.kernels.native import I32, Matrix, target
from ftkit.kernels.prefetch import PrefetchQueue

X86_SPILL = r"[xyz]mm.*\(%rsp\)|\(%rsp\).*[xyz]mm|vmovaps\s+%[yz]mm\d+, %[yz]mm"
ARM_SPILL = r"\b[qsd]\d+, \[sp|\bmov\s+v\d+\.16b"
# Triple, CPU, features, a spill or copy of a vector register, and the largest tile's FMA count.
TARGETS = {
    "avx2": ("x86_64-unknown-linux-gnu", "haswell", "+avx2", X86_SPILL, 12),
    "avx512": ("x86_64-unknown-linux-gnu", "znver4", "+avx512f", X86_SPILL, 24),
    "neon": ("aarch64-unknown-linux-gnu", "neoverse-n1", "", ARM_SPILL, 24),
}


def run_products(out: Matrix, rows: I32, source: Matrix, queue: PrefetchQueue, stride: int) -> None:
    compute_logits(out, source, rows, source, queue)
    accumulate_tile(out, rows, source[0], (stride, len(out)), source, rows[stride:], queue)


def find_product_loops(assembly):
    """Return the single-block loops that contain fused multiply-adds, with the count of those."""
    loops = re.findall(r"^(\.LBB\w+):\n((?:\t.*\n)*?)\t\S+\t(?:\w+, )?\1$", assembly, re.MULTILINE)
    counts = {body: len(re.findall(r"\t(?:vfmadd|fmla)", body)) for _, body in loops}
    return {body: count for body, count in counts.items() if count}


@pytest.mark.skipif(target.BOUNDS_CHECK, reason="bounds checks add calls to the loops")
@pytest.mark.parametrize("name", TARGETS)
def test_product_loops_keep_their_accumulators_in_registers(name):
    triple, cpu, features, spill, tile_fma_count = TARGETS[name]
    environment = os.environ | {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": features}
    assembly = subprocess.check_output(
        [sys.executable, __file__, triple, cpu], env=environment, text=True
    )
    loops = find_product_loops(assembly)
    assert len(loops) >= 4  # the logits, and three tile heights
    assert max(loops.values()) == tile_fma_count
    assert [body for body in loops if re.search(spill, body)] == []


if __name__ == "__main__":
    import llvmlite.binding as llvm

    from ftkit.kernels.native.compiler import compile_to_assembly

    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    target.TRIPLE, target.CPU = sys.argv[1:]
    print(compile_to_assembly(run_products))
