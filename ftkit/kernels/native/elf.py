"""Read ELF64 object files, and link them without LLVM where that is simple.

On x86-64, LLVM's large code model refers to every symbol by its 64-bit absolute address. Linking
is then a copy of the sections, and one store for each relocation (System V AMD64 ABI, 4.4).
"""

import ctypes
import mmap
import struct
from typing import NamedTuple

X86_64_HEADER = struct.Struct("<6s12xH"), (b"\x7fELF\2\1", 62)  # 64-bit, little-endian, EM_X86_64
SHT_PROGBITS, SHT_SYMTAB, SHT_RELA, SHT_X86_64_UNWIND = 1, 2, 4, 0x70000001
SHF_WRITE, SHF_ALLOC = 1, 2
SHN_UNDEF, STT_FUNC, R_X86_64_64 = 0, 2, 1


class Section(NamedTuple):
    type: int
    flags: int
    content: bytes
    link: int  # of a symbol table: the index of its string table
    info: int  # of a relocation table: the index of the section that it applies to
    alignment: int


class Symbol(NamedTuple):
    name: bytes
    type: int
    section_index: int
    offset: int
    size: int


def read_sections(elf: bytes) -> list[Section]:
    start, count = struct.unpack_from("<40xQ12xH", elf)
    headers = struct.iter_unpack("<4xIQ8xQQIIQ8x", elf[start : start + 64 * count])
    return [
        Section(section_type, flags, elf[offset : offset + size], *fields)
        for section_type, flags, offset, size, *fields in headers
    ]


def read_symbols(sections: list[Section]) -> list[Symbol]:
    table = next(section for section in sections if section.type == SHT_SYMTAB)
    names = sections[table.link].content
    return [
        Symbol(names[name : names.index(0, name)], info & 15, *fields)
        for name, info, *fields in struct.iter_unpack("<IBxHQQ", table.content)
    ]


def link_object_code(elf: bytes, entry_name: str) -> int | None:
    """Map `elf` as read-only code, and return the address of its symbol `entry_name`.

    Return None if it needs a full linker: it is for another platform, has writable data, another
    type of relocation or an unresolved symbol, or the system refuses an executable mapping.
    """
    layout, expected_header = X86_64_HEADER
    if layout.unpack_from(elf) != expected_header:
        return None
    sections, offsets, size = read_sections(elf), {}, 0
    for index, section in enumerate(sections):
        # A kernel raises no exception, so it needs no unwind table.
        if section.flags & SHF_ALLOC and section.type != SHT_X86_64_UNWIND:
            is_writable = section.flags & SHF_WRITE
            if is_writable or section.type != SHT_PROGBITS or section.alignment > mmap.PAGESIZE:
                return None
            offsets[index] = size + -size % max(section.alignment, 1)
            size = offsets[index] + len(section.content)
    image = mmap.mmap(-1, size, access=mmap.ACCESS_COPY)
    base = ctypes.addressof(ctypes.c_char.from_buffer(image))
    for index, offset in offsets.items():
        image.seek(offset)
        image.write(sections[index].content)

    def resolve_symbol(symbol: Symbol) -> int | None:
        if symbol.section_index in offsets:
            return base + offsets[symbol.section_index] + symbol.offset
        if symbol.section_index != SHN_UNDEF or not symbol.name:
            return None
        function = getattr(ctypes.pythonapi, symbol.name.decode(), None)  # dlsym on the process
        return ctypes.cast(function, ctypes.c_void_p).value if function else None

    symbols = read_symbols(sections)
    addresses = list(map(resolve_symbol, symbols))
    for table in sections:
        if table.type == SHT_RELA and table.info in offsets:
            for offset, kind, symbol_index, addend in struct.iter_unpack("<QIIq", table.content):
                if kind != R_X86_64_64 or (address := addresses[symbol_index]) is None:
                    return None
                struct.pack_into("<Q", image, offsets[table.info] + offset, address + addend)
    protection = mmap.PROT_READ | mmap.PROT_EXEC
    if ctypes.pythonapi.mprotect(ctypes.c_void_p(base), ctypes.c_size_t(size), protection):
        return None
    # Never unmapped: a daemon thread may run a kernel while the interpreter finalizes.
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(image))
    return addresses[[symbol.name for symbol in symbols].index(entry_name.encode())]
