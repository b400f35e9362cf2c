"""The target-independent LLVM IR of each operation in `primitives`."""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import models, register_model

from ftkit.kernels.native import primitives
from ftkit.kernels.native.target import LANES, STRIP
from ftkit.kernels.native.views import (
    BIT,
    BYTE,
    INT32,
    INT64,
    POINTER,
    Array,
    View,
    call_function,
    register_lowering,
)

FLOAT, DOUBLE = ir.FloatType(), ir.DoubleType()
VECTOR, INT32_VECTOR = ir.VectorType(FLOAT, LANES), ir.VectorType(INT32, LANES)
BYTES = ir.VectorType(BYTE, 16)


class Vectors(types.Type):
    """An array of `count` vectors. LLVM would spill a single wider vector to memory."""

    def __init__(self, count: int) -> None:
        self.count = count
        super().__init__(f"vectors{count}")


@register_model(Vectors)
class VectorsModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Vectors) -> None:
        super().__init__(manager, numba_type, ir.ArrayType(VECTOR, numba_type.count))


_TYPES = {
    int: types.int64,
    float: types.float32,
    None: types.none,
    primitives.Vector: Vectors(1),
    primitives.Strip: Vectors(STRIP),
}


def _broadcast(builder: Any, value: Any, lanes: int = LANES) -> Any:
    first = builder.insert_element(ir.VectorType(value.type, lanes)(None), value, INT32(0))
    return builder.shuffle_vector(first, first, ir.VectorType(INT32, lanes)(None))


def _unpack_vectors(builder: Any, numba_type: Any, value: Any, count: int) -> list[Any]:
    if not isinstance(numba_type, Vectors):
        return [_broadcast(builder, value)] * count
    return cgutils.unpack_tuple(builder, value) * (count // numba_type.count)


def _coerce_to_float(numba_type: Any) -> Any:
    return numba_type if isinstance(numba_type, View | Vectors) else types.float32


def _primitive(emit: Callable[..., Any]) -> None:
    """Define the primitive of the same name, with the types of its annotations."""
    function = getattr(primitives, emit.__name__)
    *annotations, result = function.__annotations__.values()

    def typer(*argument_types: Any) -> Any:
        pairs = zip(annotations, argument_types, strict=True)
        return _TYPES[result](
            *(_TYPES.get(name) or _coerce_to_float(numba_type) for name, numba_type in pairs)
        )

    def unwrap(builder: Any, annotation: Any, numba_type: Any, value: Any) -> Any:
        if isinstance(numba_type, View):
            return Array(builder, numba_type, value)
        if annotation is primitives.Strip:
            return _unpack_vectors(builder, numba_type, value, STRIP)
        return (
            value
            if annotation in (int, float)
            else _unpack_vectors(builder, numba_type, value, 1)[0]
        )

    @register_lowering(function, typer)
    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        parts = zip(annotations, signature.args, args, strict=True)
        value = emit(builder, *(unwrap(builder, *part) for part in parts))
        if isinstance(signature.return_type, Vectors):
            return cgutils.pack_array(builder, value if isinstance(value, list) else [value])
        return context.get_dummy_value() if result is None else value


def _define_arithmetic(operation: Any, instruction: str) -> None:
    def typer(*argument_types: Any) -> Any:
        counts = [
            numba_type.count for numba_type in argument_types if isinstance(numba_type, Vectors)
        ]
        return Vectors(max(counts))(*map(_coerce_to_float, argument_types)) if counts else None

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        count = signature.return_type.count
        operands = (
            _unpack_vectors(builder, *operand, count)
            for operand in zip(signature.args, args, strict=True)
        )
        # Contraction to FMA, but no reassociation: every code path gives a sum the same bits.
        emit = getattr(builder, instruction)
        results = [emit(a, b, flags=["contract"]) for a, b in zip(*operands, strict=True)]
        return cgutils.pack_array(builder, results)

    for operands in (Vectors, Vectors), (Vectors, types.Float), (types.Float, Vectors):
        register_lowering(operation, typer, *operands)(lower)


for _name, _instruction in {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
    _define_arithmetic(getattr(operator, _name), _instruction)
    _define_arithmetic(getattr(operator, f"i{_name}"), _instruction)


def _split_strip(
    builder: Any, row: Array, offset: Any, vector_count: Any, element_count: Any = None
) -> list[tuple[Any, Any]]:
    """Each vector's pointer and mask. Constant masks fold to plain accesses, or to none."""
    if element_count is None:
        element_count = builder.mul(vector_count, INT64(LANES))
    first = row.get_pointer(offset, ir.VectorType(row.view.element, LANES), element_count)
    is_active = (builder.icmp_signed("<", INT64(i), vector_count) for i in range(STRIP))
    return [
        (builder.gep(first, [INT64(i)]), _broadcast(builder, flag))
        for i, flag in enumerate(is_active)
    ]


def _load_masked(builder: Any, row: Array, pointer: Any, mask: Any) -> Any:
    vector = ir.VectorType(row.view.element, LANES)
    name = f"llvm.masked.load.v{LANES}{row.view.element.intrinsic_name}.p0"
    value = call_function(builder, name, vector, pointer, INT32(1), mask, vector(None))
    convert = {"f": builder.fpext, "i": builder.sitofp, "u": builder.uitofp}[row.view.dtype.kind]
    return convert(value, VECTOR)


def _pack_mask(builder: Any, mask: Any) -> Any:
    return builder.zext(builder.bitcast(mask, ir.IntType(mask.type.count)), INT64)


def _compare_bytes(builder: Any, relation: str, text: Array, offset: Any, byte: Any) -> Any:
    loaded = builder.load(text.get_pointer(offset, BYTES), align=1)
    other = _broadcast(builder, builder.trunc(byte, BYTE), 16)
    return _pack_mask(builder, builder.icmp_unsigned(relation, loaded, other))


@_primitive
def splat(builder: Any, value: Any) -> Any:
    return _broadcast(builder, value)


@_primitive
def load(builder: Any, row: Array, offset: Any) -> Any:
    return builder.load(row.get_pointer(offset, VECTOR), align=1)


@_primitive
def store(builder: Any, row: Array, offset: Any, value: Any) -> None:
    builder.store(value, row.get_pointer(offset, VECTOR), align=1)


@_primitive
def zero_strip(builder: Any) -> Any:
    return [VECTOR(None)] * STRIP


def _load_whole_strip(builder: Any, row: Array, offset: Any, vector_count: Any) -> Any:
    return [
        _load_masked(builder, row, *part)
        for part in _split_strip(builder, row, offset, vector_count)
    ]


@_primitive
def load_strip(builder: Any, row: Array, offset: Any, vector_count: Any) -> Any:
    return _load_whole_strip(builder, row, offset, vector_count)


@_primitive
def load_masked_strip(builder: Any, row: Array, offset: Any, vector_count: Any) -> Any:
    if row.view.dtype.itemsize >= 4:
        return _load_partial_strip(builder, row, offset, vector_count)
    # Without AVX-512, a masked load of narrower elements takes a branch for each lane.
    end, incoming = builder.add(offset, builder.mul(vector_count, INT64(LANES))), []
    with builder.if_else(builder.icmp_signed("<=", end, row.length)) as branches:
        for branch, emit in zip(branches, (_load_whole_strip, _load_partial_strip), strict=True):
            with branch:
                incoming.append((emit(builder, row, offset, vector_count), builder.block))
    strip = [builder.phi(VECTOR) for _ in range(STRIP)]
    for vectors, block in incoming:
        for phi, vector in zip(strip, vectors, strict=True):
            phi.add_incoming(vector, block)
    return strip


def _load_partial_strip(builder: Any, row: Array, offset: Any, vector_count: Any) -> Any:
    remaining, capacity = builder.sub(row.length, offset), builder.mul(vector_count, INT64(LANES))
    # The vectors before the last are loaded whole.
    loaded = call_function(builder, "llvm.smin.i64", INT64, remaining, capacity)
    unmasked = builder.sub(capacity, INT64(LANES))
    loaded = call_function(builder, "llvm.smax.i64", INT64, loaded, unmasked)
    limit, strip = _broadcast(builder, builder.trunc(remaining, INT32)), []
    for i, (pointer, mask) in enumerate(_split_strip(builder, row, offset, vector_count, loaded)):
        in_bounds = builder.icmp_signed(
            "<", INT32_VECTOR(list(range(i * LANES, (i + 1) * LANES))), limit
        )
        is_last = builder.icmp_signed("==", INT64(i + 1), vector_count)
        strip.append(_load_masked(builder, row, pointer, builder.select(is_last, in_bounds, mask)))
    return strip


@_primitive
def store_strip(builder: Any, row: Array, offset: Any, vector_count: Any, strip: Any) -> None:
    for value, (pointer, mask) in zip(
        strip, _split_strip(builder, row, offset, vector_count), strict=True
    ):
        name = f"llvm.masked.store.v{LANES}f32.p0"
        call_function(builder, name, ir.VoidType(), value, pointer, INT32(1), mask)


@_primitive
def splat_pairs(builder: Any, matrix: Array, rows: Array, offset: Any) -> Any:
    pointers = (
        matrix.get_row(rows.load_element(INT64(i))).get_pointer(offset, DOUBLE)
        for i in range(STRIP)
    )
    pairs = (
        _broadcast(builder, builder.load(pointer, align=1), LANES // 2) for pointer in pointers
    )
    return [builder.bitcast(pair, VECTOR) for pair in pairs]


@_primitive
def sum_pairs(builder: Any, low: Any, high: Any) -> Any:
    masks = [INT32_VECTOR(list(range(first, 2 * LANES, 2))) for first in (0, 1)]
    operands = zip(low, high, strict=True)
    return [builder.fadd(*(builder.shuffle_vector(a, b, m) for m in masks)) for a, b in operands]


@_primitive
def store_arange(builder: Any, out: Array, offset: Any, first: Any, step: Any) -> None:
    vector_type = ir.VectorType(INT64, 8)
    steps = builder.mul(_broadcast(builder, step, 8), vector_type(list(range(8))))
    builder.store(
        builder.add(_broadcast(builder, first, 8), steps),
        out.get_pointer(offset, vector_type),
        align=1,
    )


@_primitive
def transpose_pairs(builder: Any, out: Array, matrix: Array, offset: Any) -> None:
    rows = [
        builder.load(matrix.get_row(INT64(i)).get_pointer(offset, VECTOR), align=1)
        for i in range(LANES)
    ]
    half = LANES // 2
    low = [lane // 4 * 2 + lane % 2 + lane // 2 % 2 * LANES for lane in range(LANES)]
    masks = INT32_VECTOR(low), INT32_VECTOR([lane + half for lane in low])
    for _ in range(half.bit_length()):  # log2(rows) perfect shuffles transpose
        operands = zip(rows[:half], rows[half:], strict=True)
        rows = [builder.shuffle_vector(a, b, mask) for a, b in operands for mask in masks]
    for i, row in enumerate(rows):
        builder.store(row, out.get_pointer(builder.add(offset, INT64(i)), VECTOR), align=1)


@_primitive
def lane_sum(builder: Any, value: Any) -> Any:
    name = f"llvm.vector.reduce.fadd.v{LANES}f32"
    return call_function(builder, name, FLOAT, FLOAT(-0.0), value, fastmath=["reassoc"])


@_primitive
def lane_max(builder: Any, value: Any) -> Any:
    return call_function(
        builder, f"llvm.vector.reduce.fmax.v{LANES}f32", FLOAT, value, fastmath=["nnan"]
    )


@_primitive
def maximum(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", a, b), a, b)


@_primitive
def minimum(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", a, b), a, b)


@_primitive
def equal(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered("==", a, b), VECTOR([1.0] * LANES), VECTOR(None))


@_primitive
def mask_greater_equal(builder: Any, a: Any, b: Any) -> Any:
    return _pack_mask(builder, builder.fcmp_ordered(">=", a, b))


@_primitive
def mask_greater(builder: Any, a: Any, b: Any) -> Any:
    return _pack_mask(builder, builder.fcmp_ordered(">", a, b))


@_primitive
def round_to_nearest(builder: Any, value: Any) -> Any:
    return call_function(builder, f"llvm.rint.v{LANES}f32", VECTOR, value)


@_primitive
def power_of_two(builder: Any, exponent: Any) -> Any:
    biased = builder.add(builder.fptosi(exponent, INT32_VECTOR), INT32_VECTOR([127] * LANES))
    return builder.bitcast(builder.shl(biased, INT32_VECTOR([23] * LANES)), VECTOR)


@_primitive
def mask_bytes_less_equal(builder: Any, text: Array, offset: Any, limit: Any) -> Any:
    return _compare_bytes(builder, "<=", text, offset, limit)


@_primitive
def mask_bytes_equal(builder: Any, text: Array, offset: Any, byte: Any) -> Any:
    return _compare_bytes(builder, "==", text, offset, byte)


@_primitive
def load_u64(builder: Any, text: Array, offset: Any) -> Any:
    return builder.load(text.get_pointer(offset, INT64), align=1)


@_primitive
def store_u64(builder: Any, text: Array, offset: Any, value: Any) -> None:
    builder.store(value, text.get_pointer(offset, INT64), align=1)


@_primitive
def bitcast_to_int(builder: Any, value: Any) -> Any:
    return builder.zext(builder.bitcast(value, INT32), INT64)


@_primitive
def bitcast_to_float(builder: Any, bits: Any) -> Any:
    return builder.bitcast(builder.trunc(bits, INT32), FLOAT)


@_primitive
def multiply_add(builder: Any, a: Any, b: Any, c: Any) -> Any:
    return builder.add(builder.mul(a, b), c)


@_primitive
def shift_right(builder: Any, value: Any, bits: Any) -> Any:
    return builder.lshr(value, bits)


@_primitive
def divide_unsigned(builder: Any, a: Any, b: Any) -> Any:
    return builder.udiv(a, b)


@_primitive
def modulo_unsigned(builder: Any, a: Any, b: Any) -> Any:
    return builder.urem(a, b)


@_primitive
def popcount(builder: Any, value: Any) -> Any:
    return builder.ctpop(value)


@_primitive
def trailing_zeros(builder: Any, value: Any) -> Any:
    return builder.cttz(value, BIT(0))


@_primitive
def leading_zeros(builder: Any, value: Any) -> Any:
    return builder.ctlz(value, BIT(0))


@_primitive
def get_address(builder: Any, array: Array) -> Any:
    return builder.ptrtoint(array.data, INT64)


def _emit_prefetch(builder: Any, address: Any, for_write: bool) -> None:
    options = INT32(int(for_write)), INT32(2), INT32(1)  # locality 2 is L2; 1 is the data cache
    pointer = builder.inttoptr(address, POINTER)
    call_function(builder, "llvm.prefetch.p0", ir.VoidType(), pointer, *options)


@_primitive
def prefetch(builder: Any, address: Any) -> None:
    _emit_prefetch(builder, address, for_write=False)


@_primitive
def prefetch_for_write(builder: Any, address: Any) -> None:
    _emit_prefetch(builder, address, for_write=True)


@_primitive
def fetch_add(builder: Any, counters: Array, offset: Any, amount: Any) -> Any:
    return builder.atomic_rmw("add", counters.get_element_pointer(offset), amount, "acq_rel")


@_primitive
def load_acquire(builder: Any, counters: Array, offset: Any) -> Any:
    return builder.load_atomic(counters.get_element_pointer(offset), "acquire", align=8)
