"""Publish kernels' symbols to Linux perf, which otherwise shows JIT code as bare addresses."""

import ctypes
import re

from ftkit.kernels.native.elf import STT_FUNC, read_sections, read_symbols
from ftkit.kernels.native.registry import ENTRY


def _demangle(symbol: bytes) -> bytes:
    """The dotted name in Numba's symbol, which is `_ZN` and then each part after its length."""
    parts, offset = [], len(b"_ZN")
    while length := re.match(rb"\d+", symbol[offset:]):
        offset += length.end() + int(length[0])
        parts.append(symbol[offset - int(length[0]) : offset])
    return b".".join(parts) or symbol


def write_perf_map(kernel_name: str, object_code: bytes, entry_address: int) -> None:
    """Append a loaded kernel's functions, which share one section, to CPython's perf map."""
    symbols = read_symbols(read_sections(object_code))
    functions = {each.name: (each.offset, each.size) for each in symbols if each.type == STT_FUNC}
    section_address = entry_address - functions[ENTRY.encode()][0]
    for symbol, (offset, size) in functions.items():
        name = kernel_name.encode() if symbol == ENTRY.encode() else _demangle(symbol)
        address = ctypes.c_void_p(section_address + offset)
        ctypes.pythonapi.PyUnstable_WritePerfMapEntry(address, ctypes.c_size_t(size), name)
