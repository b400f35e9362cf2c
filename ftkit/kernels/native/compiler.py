"""Compile a kernel to object code that does not depend on Numba at run time.

Numba types and lowers each function. The functions are then linked and optimized once, as one
module, whereas Numba's dispatcher would optimize a function again for each of its callers.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import llvmlite.binding as llvm
from llvmlite import ir
from numba.core import compiler
from numba.core.registry import cpu_target

from ftkit.kernels.native import bounds, intrinsics, runtime, target  # noqa: F401 - registers
from ftkit.kernels.native.pipeline import KernelCompiler
from ftkit.kernels.native.registry import ENTRY, SUBROUTINES
from ftkit.kernels.native.views import get_numba_type, register_lowering

_ir_modules: dict[str, list[str]] = {}  # symbol -> the IR of that function and of Numba's helpers


class _IrCollector:
    """Replaces Numba's CodeLibrary, and collects LLVM IR instead of compiling it."""

    def __init__(self) -> None:
        self.codegen = cpu_target.target_context.codegen()
        self.modules: list[str] = []
        self.name, self.recorded_timings = "kernel", None
        self._reload_init: set[Any] = set()

    def create_ir_module(self, name: str) -> Any:
        return ir.Module(name)

    def add_ir_module(self, module: Any) -> None:
        for function in module.functions:
            if not function.is_declaration and "alwaysinline" not in function.attributes:
                function.attributes.add("noinline")
        self.modules.append(str(module))

    def add_linking_library(self, library: Any) -> None:
        self.modules.append(library.get_llvm_str())

    def enable_object_caching(self) -> None:
        pass


@cache
def _lower_function(
    function: Callable[..., Any], argument_types: tuple[Any, ...], return_type: Any = None
) -> Any:
    flags = compiler.Flags()
    flags.no_compile = flags.no_cpython_wrapper = flags.no_cfunc_wrapper = flags.no_rewrites = True
    flags.nrt, flags.error_model = False, "numpy"
    flags.forceinline = SUBROUTINES.get(function, True)
    library = _IrCollector()
    contexts = cpu_target.typing_context, cpu_target.target_context
    lowered = compiler.compile_extra(
        *contexts, function, argument_types, return_type, flags, {}, library, KernelCompiler
    )
    _ir_modules[lowered.fndesc.mangled_name] = library.modules
    return lowered


@cache
def _register_subroutine(function: Callable[..., Any]) -> None:
    @register_lowering(function, lambda *types: _lower_function(function, types).signature)
    def emit_call(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        lowered = _lower_function(function, signature.args)
        status, result = context.call_internal_no_propagate(
            builder, lowered.fndesc, lowered.signature, arguments
        )
        if target.BOUNDS_CHECK:
            bounds.emit_return_if(builder, status.is_error)
        return result


def _link_kernel(function: Callable[..., Any]) -> llvm.ModuleRef:
    """Build one unoptimized module that holds a kernel and all that it calls."""
    for subroutine in list(SUBROUTINES):  # a copy, since other threads may be importing
        _register_subroutine(subroutine)
    cpu_target.target_context.refresh()
    *argument_types, return_type = map(get_numba_type, function.__annotations__.values())
    lowered = _lower_function(function, tuple(argument_types), return_type)
    module, linked = llvm.parse_assembly(runtime.build_entry_point(lowered)), set()
    while undefined := [
        each.name for each in module.functions if each.is_declaration and each.name in _ir_modules
    ]:
        for text in dict.fromkeys(text for name in undefined for text in _ir_modules[name]):
            if text not in linked:
                linked.add(text)
                module.link_in(llvm.parse_assembly(text))
    if target.BOUNDS_CHECK:
        module.link_in(llvm.parse_assembly(bounds.format_check_function(function.__name__)))
    for symbol in (*module.functions, *module.global_variables):
        if not symbol.is_declaration and symbol.name != ENTRY:
            symbol.linkage = "internal"
    if target.TRIPLE.startswith("x86"):  # stays external: only code generation refers to it
        module.link_in(llvm.parse_assembly(runtime.EXTEND_FLOAT16))
    return module


def _optimize_kernel(function: Callable[..., Any], machine: llvm.TargetMachine) -> llvm.ModuleRef:
    module = _link_kernel(function)
    module.triple, module.data_layout = target.TRIPLE, str(machine.target_data)
    module.verify()
    # Hot loops are vectorized by hand, and have too few iterations to gain from unrolling.
    tuning = llvm.create_pipeline_tuning_options(speed_level=2)
    tuning.loop_vectorization = tuning.loop_unrolling = tuning.slp_vectorization = False
    pass_builder = llvm.create_pass_builder(machine, tuning)
    pass_builder.getModulePassManager().run(module, pass_builder)
    return module


def compile_kernel(function: Callable[..., Any]) -> bytes:
    """Compile a kernel's function to object code that exports ENTRY."""
    machine = target.create_target_machine()
    return machine.emit_object(_optimize_kernel(function, machine))


def compile_to_assembly(function: Callable[..., Any]) -> str:
    """Compile a kernel's function to assembly text, for reading."""
    machine = target.create_target_machine()
    return machine.emit_assembly(_optimize_kernel(function, machine))
