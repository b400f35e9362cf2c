"""The code that FTKIT_BOUNDS_CHECK=1 adds to every array access.

Kernels read padding past an array's length by design, so an access is checked against the
allocation that contains the array. A failed check sets IndexError and returns an error status,
which every caller propagates to the entry point.
"""

from typing import Any

from llvmlite import ir
from numba.core import cgutils
from numba.core.registry import cpu_target

ERROR_STATUS = ir.IntType(32)(-1)  # in Numba's calling convention: a Python exception is set
MAX_INDEX = 1 << 40

_MESSAGE = (
    "kernel {name}: index %lld is out of bounds in %s: the array has length %lld, and the access "
    "is to bytes [%lld, %lld) of a %lld-byte allocation"
)
# %start is compared as unsigned, which also rejects an address below the allocation.
_CHECK_FUNCTION = """
@message = private constant [{size} x i8] c"{message}\\00"
@PyExc_IndexError = external global ptr
declare i32 @PyGILState_Ensure()
declare void @PyGILState_Release(i32)
declare ptr @PyErr_Format(ptr, ptr, ...)

define i1 @is_out_of_bounds(ptr %function, i64 %index, i64 %length, i64 %address, i64 %size,
                            i64 %allocation, i64 %capacity) noinline {{
  %start = sub i64 %address, %allocation
  %end = add i64 %start, %size
  %bad_index = icmp slt i64 %index, 0
  %bad_start = icmp uge i64 %start, %capacity
  %bad_end = icmp ugt i64 %end, %capacity
  %bad_range = or i1 %bad_start, %bad_end
  %bad = or i1 %bad_index, %bad_range
  %accesses = icmp sgt i64 %size, 0
  %failed = and i1 %bad, %accesses
  br i1 %failed, label %raise, label %done
raise:
  %state = call i32 @PyGILState_Ensure()
  %type = load ptr, ptr @PyExc_IndexError
  call ptr (ptr, ptr, ...) @PyErr_Format(ptr %type, ptr @message, i64 %index, ptr %function,
                                         i64 %length, i64 %start, i64 %end, i64 %capacity)
  call void @PyGILState_Release(i32 %state)
  br label %done
done:
  ret i1 %failed
}}
"""


def format_check_function(kernel_name: str) -> str:
    """The LLVM IR of the function that every check calls."""
    message = _MESSAGE.format(name=kernel_name.encode("ascii", "replace").decode())
    return _CHECK_FUNCTION.format(message=message, size=len(message) + 1)


def clamp_index(builder: Any, index: Any) -> Any:
    """Limit an index's magnitude, so that its byte offset cannot wrap around into bounds."""
    limit = index.type(MAX_INDEX)
    is_small = builder.icmp_unsigned("<", builder.add(index, limit), index.type(2 * MAX_INDEX))
    return builder.select(is_small, index, limit)


def emit_check(array: Any, index: Any, pointer: Any, byte_count: Any) -> None:
    """Check an access to `byte_count` bytes at `pointer`, the address of `array[index]`."""
    builder = array.builder
    function_name = builder.module.name.partition("$")[0]
    arguments = [
        cpu_target.target_context.insert_const_string(builder.module, function_name),
        *(index, array.length, builder.ptrtoint(pointer, index.type), byte_count),
        *array.allocation,
    ]
    signature = ir.FunctionType(ir.IntType(1), [argument.type for argument in arguments])
    check = cgutils.get_or_insert_function(builder.module, signature, "is_out_of_bounds")
    emit_return_if(builder, builder.call(check, arguments))


def emit_return_if(builder: Any, has_failed: Any) -> None:
    with builder.if_then(has_failed, likely=False):
        builder.ret(ERROR_STATUS)
