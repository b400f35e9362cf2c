"""Link a kernel's object code into the process, and call it as a built-in function."""

import ctypes
import os
import sys
import threading
from collections.abc import Callable
from functools import cache, cached_property
from itertools import count
from typing import Any

import numpy as np

from ftkit.errors import FtkitError
from ftkit.kernels.native import elf, target
from ftkit.kernels.native.arrays import U8, get_word_formats, to_words
from ftkit.kernels.native.cache import get_object_code
from ftkit.kernels.native.registry import ENTRY

METH_VARARGS = 1

_lock = threading.RLock()
if hasattr(os, "register_at_fork"):  # a child must not inherit a partly loaded kernel
    os.register_at_fork(
        before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
    )
_library_ids = count()


class _MethodDefinition(ctypes.Structure):
    """CPython's PyMethodDef."""

    _fields_ = (
        ("name", ctypes.c_char_p),
        ("function", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


_definitions: dict[Callable[..., Any], _MethodDefinition] = {}  # built-ins point into these
_new_builtin = ctypes.PYFUNCTYPE(
    ctypes.py_object, ctypes.POINTER(_MethodDefinition), ctypes.py_object, ctypes.c_void_p
)(("PyCFunction_NewEx", ctypes.pythonapi))


class kernel[**Arguments, Result]:
    """Decorates a function that Python calls and that runs without the GIL.

    Its annotations are its only signature. A call checks each argument's type and layout.
    """

    def __init__(self, function: Callable[Arguments, Result]) -> None:
        self.function = function
        self.__doc__ = function.__doc__
        *self.parameters, _ = function.__annotations__.values()

    def __call__(self, *args: Arguments.args, **_: Arguments.kwargs) -> Result:
        pairs = zip(self.parameters, args, strict=True)
        return self._call_with_words(*[word for pair in pairs for word in to_words(*pair)])

    def load(self) -> None:
        """Load the machine code now rather than in the first call, compiling it if necessary."""
        with _lock:
            if self.function not in _definitions:
                name = self.function.__name__
                address = _link_object_code(name, get_object_code(self.function))
                _definitions[self.function] = _MethodDefinition(
                    name.encode(), address, METH_VARARGS
                )

    @cached_property
    def call_unchecked(self) -> Callable[..., Result]:
        """The kernel as a built-in function, for calls whose overhead matters.

        It takes `address` for a Struct, whose type it cannot check, and `bytes` for a U8 array.
        """
        if target.BOUNDS_CHECK:
            return self._call_with_bytes
        formats = ("y#" if each is U8 else get_word_formats(each) for each in self.parameters)
        return self._create_builtin("".join(formats))

    def _call_with_bytes(self, *args: Any) -> Result:
        words: list[Any] = []
        for annotation, value in zip(self.parameters, args, strict=True):
            words += to_words(U8, np.frombuffer(value, np.uint8)) if annotation is U8 else [value]
        return self._call_with_words(*words)

    @cached_property
    def _call_with_words(self) -> Callable[..., Result]:
        return self._create_builtin("".join(map(get_word_formats, self.parameters)))

    def _create_builtin(self, argument_format: str) -> Callable[..., Result]:
        """The entry point passes its `self`, which is `argument_format`, to PyArg_ParseTuple."""
        self.load()
        return _new_builtin(_definitions[self.function], argument_format.encode(), None)


@cache
def _get_llvm_linker() -> Any:
    """ORC, unlike MCJIT, reports an unresolved symbol instead of leaving a null pointer."""
    import llvmlite.binding as llvm

    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm.create_lljit_compiler()


def _link_with_llvm(name: str, object_code: bytes) -> int:
    from llvmlite.binding import JITLibraryBuilder

    library = JITLibraryBuilder().add_object_img(object_code).add_current_process()
    try:
        tracker = library.export_symbol(ENTRY).link(_get_llvm_linker(), str(next(_library_ids)))
    except RuntimeError as error:
        raise FtkitError(f"cannot link kernel {name} for the CPU {target.CPU}: {error}") from None
    tracker.detach()
    return tracker[ENTRY]


def _link_object_code(name: str, object_code: bytes) -> int:
    """Return the address of ENTRY, which stays valid until the process exits."""
    address = elf.link_object_code(object_code, ENTRY) or _link_with_llvm(name, object_code)
    if sys.is_stack_trampoline_active():  # `python -X perf`
        from ftkit.kernels.native.perf_map import write_perf_map

        write_perf_map(name, object_code, address)
    return address
