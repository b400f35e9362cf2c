"""The LLVM IR that is linked with every kernel: its entry point and its runtime routines."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.core.registry import cpu_target

from ftkit.kernels.native import target
from ftkit.kernels.native.registry import ENTRY
from ftkit.kernels.native.views import INT32, INT64, POINTER, call_function

FLUSH_TO_ZERO = 1 << 15  # the FTZ bit of the MXCSR register
PY_CONSTANT_NONE = 0

# On x86 without F16C, LLVM widens float16 by calling this routine of the C compiler's runtime,
# which the process need not contain. Multiplying by 2**112 corrects the exponent bias, and also
# normalizes a subnormal; infinity and NaN keep an all-ones exponent.
EXTEND_FLOAT16 = """
define float @__extendhfsf2(half %value) {
  %bits16 = bitcast half %value to i16
  %bits = sext i16 %bits16 to i32
  %sign = and i32 %bits, -2147483648
  %magnitude = and i32 %bits, 32767
  %shifted = shl i32 %magnitude, 13
  %unscaled = bitcast i32 %shifted to float
  %scaled = fmul float %unscaled, 0x46F0000000000000
  %finite = bitcast float %scaled to i32
  %special = or i32 %shifted, 2139095040
  %is_special = icmp uge i32 %magnitude, 31744
  %unsigned = select i1 %is_special, i32 %special, i32 %finite
  %signed = or i32 %unsigned, %sign
  %result = bitcast i32 %signed to float
  ret float %result
}
"""


@contextmanager
def _flush_denormals(builder: Any) -> Iterator[None]:
    """On x86 a denormal result costs about 100 cycles, and small probabilities produce many."""
    if not target.TRIPLE.startswith("x86"):
        yield
        return

    def access_mxcsr(operation: str, slot: Any) -> None:
        pointer = builder.bitcast(slot, POINTER)
        call_function(builder, f"llvm.x86.sse.{operation}mxcsr", ir.VoidType(), pointer)

    saved, modified = (cgutils.alloca_once(builder, INT32) for _ in range(2))
    access_mxcsr("st", saved)
    builder.store(builder.or_(builder.load(saved), INT32(FLUSH_TO_ZERO)), modified)
    access_mxcsr("ld", modified)
    yield
    access_mxcsr("ld", saved)


def build_entry_point(lowered: Any) -> str:
    """A METH_VARARGS function that calls `lowered` without the GIL.

    Its `self` is the format with which PyArg_ParseTuple converts the arguments to 8-byte words.
    """
    context, signature = cpu_target.target_context, lowered.signature
    packer = context.get_arg_packer(signature.args)
    entry = ir.Function(ir.Module(), ir.FunctionType(POINTER, [POINTER, POINTER]), ENTRY)
    builder = ir.IRBuilder(entry.append_basic_block())
    slots = [builder.alloca(word_type) for word_type in packer.argument_types]
    argument_format = call_function(builder, "PyBytes_AsString", POINTER, entry.args[0])
    parse_type = ir.FunctionType(INT32, [POINTER, POINTER], var_arg=True)
    parse = ir.Function(entry.module, parse_type, "PyArg_ParseTuple")
    is_parsed = builder.call(parse, [entry.args[1], argument_format, *slots])
    with builder.if_then(builder.icmp_signed("==", is_parsed, INT32(0))):
        builder.ret(POINTER(None))

    arguments = packer.from_arguments(builder, [builder.load(slot) for slot in slots])
    thread_state = call_function(builder, "PyEval_SaveThread", POINTER)
    with _flush_denormals(builder):
        status, result = context.call_internal_no_propagate(
            builder, lowered.fndesc, signature, arguments
        )
    call_function(builder, "PyEval_RestoreThread", ir.VoidType(), thread_state)
    if target.BOUNDS_CHECK:
        with builder.if_then(status.is_error):
            builder.ret(POINTER(None))

    if signature.return_type == types.none:
        builder.ret(call_function(builder, "Py_GetConstant", POINTER, INT32(PY_CONSTANT_NONE)))
    else:
        convert = "PyLong_FromLongLong" if result.type == INT64 else "PyFloat_FromDouble"
        builder.ret(call_function(builder, convert, POINTER, result))
    return str(entry.module)
