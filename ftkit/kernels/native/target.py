"""Code generation settings. The target CPU is the host, unless Numba's variables name another."""

import os
from typing import Any

from ftkit.kernels.native.host import describe_host

_host = describe_host()
TRIPLE = _host.triple
CPU = os.environ.get("NUMBA_CPU_NAME") or _host.cpu
FEATURES = os.environ.get(
    "NUMBA_CPU_FEATURES", "" if os.environ.get("NUMBA_CPU_NAME") else _host.features
)
BOUNDS_CHECK = os.environ.get("FTKIT_BOUNDS_CHECK", "") not in ("", "0")

# A vector is one cache line of floats: 1 register with AVX-512, 2 with AVX2 and 4 with NEON.
LOG2_LANES = 4
LANES = 1 << LOG2_LANES
# The register file holds 32 vectors with AVX-512, and 8 with AVX2 or NEON.
VECTOR_REGISTER_COUNT = 32 if "+avx512f" in FEATURES else 8
# Vectors in a strip: a strip of accumulators and its operands fit in the registers. LLVM loads
# all operands of a NEON loop before the first multiplication, so NEON has room for one less.
STRIP = 8 if "+avx512f" in FEATURES else 6 if "+avx2" in FEATURES else 5


def create_target_machine() -> Any:
    import llvmlite.binding as llvm

    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    target = llvm.Target.from_triple(TRIPLE)
    return target.create_target_machine(CPU, FEATURES, opt=3, codemodel="jitdefault", jit=True)
