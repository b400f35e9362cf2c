"""The Numba passes that kernels need, a subset of those that `numba.njit` runs."""

import operator
from collections.abc import Callable
from typing import Any

from numba.core import ir, typed_passes, types, untyped_passes
from numba.core.compiler import CompilerBase
from numba.core.compiler_machinery import FunctionPass, PassManager, register_pass
from numba.core.registry import cpu_target
from numba.cpython.builtins import do_minmax

from ftkit.kernels.native.views import register_lowering


def _define_extremum(comparison: Any) -> Callable[..., Any]:
    """Return a function that kernels call in place of `min` or `max` of two or more scalars."""

    def select_extremum(*values: Any) -> Any:
        raise NotImplementedError

    def typer(*argument_types: Any) -> Any:
        is_scalar = (isinstance(each, types.Number | types.Boolean) for each in argument_types)
        if len(argument_types) < 2 or not all(is_scalar):
            return None
        return cpu_target.typing_context.unify_types(*argument_types)(*argument_types)

    @register_lowering(select_extremum, typer)
    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return do_minmax(context, builder, signature.args, args, comparison)

    return select_extremum


_EXTREMA = {min: _define_extremum(operator.lt), max: _define_extremum(operator.gt)}


@register_pass(mutates_CFG=False, analysis_only=False)
class ReplaceExtrema(FunctionPass):
    """Numba's `min` and `max` are overloads, for each signature of which it runs all of LLVM."""

    _name = "ftkit_replace_extrema"

    def __init__(self) -> None:
        super().__init__()

    def run_pass(self, state: Any) -> bool:
        for block in state.func_ir.blocks.values():
            for assignment in block.find_insts(ir.Assign):
                load = assignment.value
                if isinstance(load, ir.Global) and (load.value is min or load.value is max):
                    load.value = _EXTREMA[load.value]
        return True


# Omitted: closure inlining, `with`, `raise`, literal propagation, type annotations for debugging,
# and the insertion of `del`, which only reference counting needs.
_PASSES = (
    untyped_passes.TranslateByteCode,
    untyped_passes.FixupArgs,
    untyped_passes.IRProcessing,
    ReplaceExtrema,
    untyped_passes.ReconstructSSA,
    typed_passes.NopythonTypeInference,
    typed_passes.PreLowerStripPhis,
    typed_passes.InlineOverloads,
    typed_passes.NativeLowering,
    typed_passes.NoPythonBackend,
)


class KernelCompiler(CompilerBase):
    def define_pipelines(self) -> list[Any]:
        manager = PassManager("kernel")
        for each in _PASSES:
            manager.add_pass(each)
        manager.finalize()
        return [manager]
