"""LLVM's description of the host, cached because loading LLVM takes longer than a query."""

import os
from importlib.util import find_spec
from itertools import takewhile
from pathlib import Path
from typing import Any, NamedTuple

from numpy._core._multiarray_umath import __cpu_features__

from ftkit.kernels.native import store

CPU_INFO = "/proc/cpuinfo"
VOLATILE_FIELDS = (b"cpu mhz", b"bogomips")


class Host(NamedTuple):
    triple: str
    cpu: str
    features: str


def read_version_file(package: str) -> bytes:
    """Identify the installed version of numba or llvmlite, without importing it."""
    spec: Any = find_spec(package)
    return Path(spec.origin).with_name("_version.py").read_bytes()


def _read_cpu_identity() -> list[bytes]:
    """Return Linux's description of the first CPU, or [] on another system."""
    try:
        with open(CPU_INFO, "rb") as file:
            lines = takewhile(bytes.strip, file)
            return [line for line in lines if not line.lower().startswith(VOLATILE_FIELDS)]
    except OSError:
        return []


def _query_llvm() -> Host:
    import llvmlite.binding as llvm

    features = llvm.get_host_cpu_features().flatten()
    return Host(llvm.get_process_triple(), llvm.get_host_cpu_name(), features)


def describe_host() -> Host:
    """Return the target triple, the CPU name and the feature string of this process."""
    if not (identity := _read_cpu_identity()):
        return _query_llvm()
    # NumPy executes CPUID, so it also detects an emulator that hides features, such as Valgrind.
    key = identity, __cpu_features__, os.uname().machine, read_version_file("llvmlite")
    if content := store.read_entry(name := f"host.{store.compute_key(key)}"):
        return Host(*content.decode().split("\n"))
    store.write_entry(name, "\n".join(host := _query_llvm()).encode())
    return host
