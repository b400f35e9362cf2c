"""The Numba types and lowerings of kernels' arrays and Structs.

Numba's own arrays count references and test each index for a negative sign. A view is only an
address and its sizes, so indexing it is a single instruction.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.core.imputils import lower_builtin, lower_getattr_generic, lower_setattr_generic
from numba.core.typing import templates
from numba.extending import models, register_model

from ftkit.kernels.native import bounds
from ftkit.kernels.native.arrays import Layout, Struct, get_layout
from ftkit.kernels.native.target import BOUNDS_CHECK

BIT, BYTE, INT32, INT64 = map(ir.IntType, (1, 8, 32, 64))
POINTER = BYTE.as_pointer()
FLOATS = {2: ir.HalfType(), 4: ir.FloatType(), 8: ir.DoubleType()}


class View(types.Type):
    def __init__(self, dtype: Any, ndim: int) -> None:
        self.dtype, self.ndim = np.dtype(dtype), ndim
        self.word_count = Layout(dtype, ndim).word_count
        size = self.dtype.itemsize
        if self.dtype.kind == "f":
            self.element, self.scalar = FLOATS[size], types.float64 if size == 8 else types.float32
        else:
            self.element, self.scalar = ir.IntType(8 * size), types.int64
        super().__init__(f"{self.dtype}_{ndim}d")


class Record(types.Type):
    def __init__(self, struct: type[Struct]) -> None:
        self.struct = struct
        super().__init__(f"{struct.__module__}.{struct.__name__}")


@register_model(View)
class ViewModel(models.StructModel):
    def __init__(self, manager: Any, view: View) -> None:
        sizes = ((f"word{i}", types.int64) for i in range(1, view.word_count))
        members = [("data", types.voidptr), *sizes]
        super().__init__(manager, view, members)


register_model(Record)(models.OpaqueModel)


def get_numba_type(annotation: Any) -> Any:
    if layout := get_layout(annotation):
        return View(*layout)
    scalars = {int: types.int64, bool: types.int64, float: types.float64, None: types.none}
    return scalars[annotation] if annotation in scalars else Record(annotation)


def register_lowering(
    function: Any, typer: Callable[..., Any], *lowered_for: Any
) -> Callable[[Callable[..., Any]], Any]:
    """Define `function` in kernels. `typer` returns a signature, or None if the argument types do
    not match, and the decorated function emits the code."""

    class Template(templates.AbstractTemplate):
        key = function

        def generic(self, args: Any, kws: Any) -> Any:
            return None if kws else typer(*map(types.unliteral, args))

    templates.infer_global(function, types.Function(Template))
    return lower_builtin(function, *(lowered_for or [types.VarArg(types.Any)]))


def call_function(builder: Any, name: str, return_type: Any, *args: Any, **flags: Any) -> Any:
    """Emit a call of an LLVM intrinsic or of a C function."""
    signature = ir.FunctionType(return_type, [argument.type for argument in args])
    function = cgutils.get_or_insert_function(builder.module, signature, name)
    return builder.call(function, args, **flags)


class Array:
    """Emits the code that operates on a value of type `view`."""

    def __init__(self, builder: Any, view: View, value: Any) -> None:
        self.builder, self.view, self.value = builder, view, value
        words = cgutils.unpack_tuple(builder, value)
        self.data, self.length, *self.row_sizes = words[: 2 * view.ndim]
        self.allocation = words[2 * view.ndim :]  # empty without bounds checks

    def _compute_address(self, index: Any, pointee: Any = BYTE) -> Any:
        """The address of an element of a vector, or of a row of a matrix."""
        if BOUNDS_CHECK:
            index = bounds.clamp_index(self.builder, index)
        if self.view.ndim == 2:
            index = self.builder.mul(index, self.row_sizes[1])
        data = self.builder.bitcast(self.data, self.view.element.as_pointer())
        pointer = self.builder.gep(data, [index], inbounds=not BOUNDS_CHECK)
        return self.builder.bitcast(pointer, pointee.as_pointer())

    def get_pointer(self, index: Any, pointee: Any, element_count: Any = None) -> Any:
        """The pointer for a load or store of one `pointee`, or else of `element_count` elements.

        Every access gets its pointer here, so that it is bounds-checked.
        """
        pointer = self._compute_address(index, pointee)
        if BOUNDS_CHECK:
            byte_count = (
                cgutils.sizeof(self.builder, pointer.type)
                if element_count is None
                else self.builder.mul(element_count, INT64(self.view.dtype.itemsize))
            )
            bounds.emit_check(self, index, pointer, byte_count)
        return pointer

    def get_slice(self, start: Any, stop: Any) -> Any:
        length = self.builder.sub(stop, start)
        words = [self._compute_address(start), length, *self.row_sizes, *self.allocation]
        return cgutils.make_anonymous_struct(self.builder, words)

    def get_row(self, index: Any) -> Array:
        words = [self._compute_address(index), self.row_sizes[0], *self.allocation]
        value = cgutils.make_anonymous_struct(self.builder, words)
        return Array(self.builder, View(self.view.dtype, 1), value)

    def get_element_pointer(self, index: Any) -> Any:
        if self.view.ndim == 1:
            return self.get_pointer(index, self.view.element)
        row, column = cgutils.unpack_tuple(self.builder, index)
        return self.get_row(row).get_element_pointer(column)

    def load_element(self, index: Any) -> Any:
        # Arrays mapped from fastText's files are unaligned.
        value = self.builder.load(self.get_element_pointer(index), align=1)
        if self.view.dtype.kind == "f":
            return self.builder.fpext(value, FLOATS[4]) if value.type == FLOATS[2] else value
        widen = self.builder.zext if self.view.dtype.kind == "u" else self.builder.sext
        return widen(value, INT64)


def _get_element_index_type(view: View, index: Any) -> Any:
    if view.ndim == 1:
        return types.int64 if isinstance(index, types.Integer | types.Boolean) else None
    return types.UniTuple(types.int64, 2) if isinstance(index, types.BaseTuple) else None


def _type_getitem(view: Any, index: Any) -> Any:
    if not isinstance(view, View):
        return None
    if index == types.slice2_type:
        return view(view, index)
    if index_type := _get_element_index_type(view, index):
        return view.scalar(view, index_type)
    return View(view.dtype, 1)(view, types.int64) if isinstance(index, types.Integer) else None


@register_lowering(operator.getitem, _type_getitem, View, types.Any)
def _lower_getitem(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    (view, index_type), index = signature.args, args[1]
    array = Array(builder, view, args[0])
    if index_type == types.slice2_type:
        limits = context.make_helper(builder, index_type, index)
        # Only `a[i:]` has this stop value, and it is a constant, so LLVM folds the select.
        is_open_ended = builder.and_(
            builder.icmp_signed("==", limits.stop, INT64(2**63 - 1)),
            call_function(builder, "llvm.is.constant.i64", BIT, limits.stop),
        )
        return array.get_slice(
            limits.start, builder.select(is_open_ended, array.length, limits.stop)
        )
    if signature.return_type == view.scalar:
        return array.load_element(index)
    return array.get_row(index).value


def _type_setitem(view: Any, index: Any, value: Any) -> Any:
    if isinstance(view, View) and (index_type := _get_element_index_type(view, index)):
        return types.none(view, index_type, view.scalar)
    return None


@register_lowering(operator.setitem, _type_setitem, View, types.Any, types.Any)
def _lower_setitem(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    array = Array(builder, signature.args[0], args[0])
    narrow = builder.fptrunc if array.view.dtype.kind == "f" else builder.trunc
    builder.store(narrow(args[2], array.view.element), array.get_element_pointer(args[1]), align=1)
    return context.get_dummy_value()


@register_lowering(len, lambda view: types.int64(view) if isinstance(view, View) else None, View)
def _lower_len(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    return Array(builder, signature.args[0], args[0]).length


@templates.infer_getattr
class RecordFields(templates.AttributeTemplate):
    key = Record

    def generic_resolve(self, record: Record, name: str) -> Any:
        fields = record.struct.fields
        return get_numba_type(fields[name].annotation) if name in fields else None


def _get_field_pointer(
    context: Any, builder: Any, record: Record, value: Any, name: str
) -> tuple[Any, Any]:
    annotation, word_offset = record.struct.fields[name]
    field_type = get_numba_type(annotation)
    pointer = builder.gep(value, [INT64(8 * word_offset)], inbounds=True)
    return field_type, builder.bitcast(pointer, context.get_value_type(field_type).as_pointer())


@lower_getattr_generic(Record)
def _lower_getattr(context: Any, builder: Any, record: Record, value: Any, name: str) -> Any:
    field_type, pointer = _get_field_pointer(context, builder, record, value, name)
    if isinstance(field_type, types.Number):
        return builder.load(pointer)

    def load_invariant(word_pointer: Any) -> Any:
        """Kernels never replace an array or a record, so no store invalidates this load."""
        word = builder.load(word_pointer)
        word.set_metadata("invariant.load", builder.module.add_metadata([]))
        return word

    if isinstance(field_type, Record):
        return load_invariant(pointer)
    word_pointers = (
        cgutils.gep_inbounds(builder, pointer, 0, i) for i in range(field_type.word_count)
    )
    return cgutils.make_anonymous_struct(builder, list(map(load_invariant, word_pointers)))


@lower_setattr_generic(Record)
def _lower_setattr(context: Any, builder: Any, signature: Any, args: Any, name: str) -> None:
    field_type, pointer = _get_field_pointer(context, builder, signature.args[0], args[0], name)
    builder.store(context.cast(builder, args[1], signature.args[1], field_type), pointer)
