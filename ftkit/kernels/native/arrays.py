"""The types that Python passes to kernels, and their representation as 8-byte words."""

import mmap
from collections.abc import Buffer
from contextlib import suppress
from typing import Annotated, Any, ClassVar, NamedTuple, dataclass_transform

import numpy as np

from ftkit.kernels.native.target import BOUNDS_CHECK, LANES

CACHE_LINE_BYTES = 64
HUGE_PAGE_BYTES = 2 << 20
SCALAR_TYPES = (int, bool, float)


class Layout(NamedTuple):
    """An array type. A vector's words are (address, length), and a matrix's are (address, row
    count, column count, row stride). Bounds checks add its allocation's address and size."""

    dtype: type
    ndim: int

    @property
    def word_count(self) -> int:
        return 2 * self.ndim + 2 * BOUNDS_CHECK

    def to_words(self, array: np.ndarray) -> tuple[int, ...]:
        item_size = array.itemsize
        if array.dtype != self.dtype or array.ndim != self.ndim:
            raise TypeError(f"expected {self}, got {array.dtype} with shape {array.shape}")
        if array.size and array.shape[-1] > 1 and array.strides[-1] != item_size:
            raise TypeError(f"expected contiguous rows, got strides {array.strides}")
        strides = (stride // item_size for stride in array.strides[:-1])
        allocation = _find_allocation(array) if BOUNDS_CHECK else ()
        return (array.ctypes.data, *array.shape, *strides, *allocation)


def _find_allocation(array: np.ndarray) -> tuple[int, int]:
    """The address and byte count of the array or buffer that `array` is a view of."""
    while isinstance(array.base, np.ndarray):
        array = array.base
    if isinstance(array.base, Buffer):
        array = np.frombuffer(array.base, np.uint8)
    start, end = np.lib.array_utils.byte_bounds(array)
    return start, end - start


U8 = Annotated[np.ndarray, Layout(np.uint8, 1)]
I32 = Annotated[np.ndarray, Layout(np.int32, 1)]
I64 = Annotated[np.ndarray, Layout(np.int64, 1)]
F32 = Annotated[np.ndarray, Layout(np.float32, 1)]
F64 = Annotated[np.ndarray, Layout(np.float64, 1)]
Matrix = Annotated[np.ndarray, Layout(np.float32, 2)]
F16Matrix = Annotated[np.ndarray, Layout(np.float16, 2)]
U8Matrix = Annotated[np.ndarray, Layout(np.uint8, 2)]
I8Matrix = Annotated[np.ndarray, Layout(np.int8, 2)]
I32Matrix = Annotated[np.ndarray, Layout(np.int32, 2)]
I64Matrix = Annotated[np.ndarray, Layout(np.int64, 2)]


def get_layout(annotation: Any) -> Layout | None:
    return getattr(annotation, "__metadata__", [None])[0]


def get_word_formats(annotation: Any) -> str:
    """The PyArg_ParseTuple format unit of each word of an array, a scalar or a Struct."""
    if layout := get_layout(annotation):
        return "L" * layout.word_count
    return "d" if annotation is float else "L"


def to_words(annotation: Any, value: Any) -> tuple[Any, ...]:
    if layout := get_layout(annotation):
        return layout.to_words(value)
    if annotation in SCALAR_TYPES:
        return (annotation(value),)
    if not isinstance(value, annotation):
        raise TypeError(f"expected {annotation.__name__}, got {type(value).__name__}")
    return (value.address,)


class _Field(NamedTuple):
    """A field of a Struct. As a descriptor, it reads a scalar that a kernel may have changed."""

    annotation: Any
    word_offset: int

    def __get__(self, struct: Struct, _: type) -> Any:
        return self.annotation(struct._view_words(self.annotation)[self.word_offset])


@dataclass_transform(kw_only_default=True)
class Struct:
    """A record shared by Python and kernels, declared like a dataclass.

    Kernels may assign to its scalars, and Python sees the change. An omitted field is zero or an
    empty array. Each instance is padded to cache lines of its own, to prevent false sharing.
    """

    fields: ClassVar[dict[str, _Field]]
    _word_count: ClassVar[int]
    address: int
    _memory: np.ndarray

    def __init_subclass__(cls) -> None:
        cls.fields, cls._word_count = {}, 0
        for name, annotation in cls.__annotations__.items():
            cls.fields[name] = _Field(annotation, cls._word_count)
            if annotation in SCALAR_TYPES:
                setattr(cls, name, cls.fields[name])
            cls._word_count += len(get_word_formats(annotation))

    def __init__(self, **values: Any) -> None:
        memory = np.zeros(self._word_count + 32, np.int64)[16:]
        self.__dict__.update(_memory=memory, address=memory.ctypes.data)
        for name, value in values.items():
            setattr(self, name, value)

    def __setattr__(self, name: str, value: Any) -> None:
        annotation, offset = self.fields[name]
        words = to_words(annotation, value)
        self._view_words(annotation)[offset : offset + len(words)] = words
        if annotation not in SCALAR_TYPES:
            self.__dict__[name] = value  # keeps the memory at the stored address alive

    def _view_words(self, annotation: Any) -> np.ndarray:
        return self._memory.view(np.float64) if annotation is float else self._memory

    def __reduce__(self) -> Any:
        raise TypeError(f"a {type(self).__name__} holds addresses, so it cannot be copied")


def round_up_to_lanes(count: int) -> int:
    """Round `count` up to a multiple of LANES."""
    return -(-count // LANES) * LANES


def allocate_aligned(rows: int, columns: int, dtype: type = np.float32) -> np.ndarray:
    """Allocate a zero matrix that starts on a cache line, in huge pages if it is large."""
    byte_count = rows * columns * np.dtype(dtype).itemsize
    if byte_count < HUGE_PAGE_BYTES:
        memory, alignment = np.zeros(byte_count + CACHE_LINE_BYTES, np.uint8), CACHE_LINE_BYTES
    else:
        pages = mmap.mmap(-1, byte_count + HUGE_PAGE_BYTES, access=mmap.ACCESS_COPY)
        with suppress(AttributeError, OSError):  # Linux only
            pages.madvise(mmap.MADV_HUGEPAGE)
        memory, alignment = np.frombuffer(pages, np.uint8), HUGE_PAGE_BYTES
    start = -memory.ctypes.data % alignment
    # Through a memoryview, so that bounds checks do not count the slack as part of the allocation.
    return np.frombuffer(memory.data[start : start + byte_count], dtype).reshape(rows, columns)


def copy_padded(matrix: np.ndarray, rows: int = 0) -> np.ndarray:
    """Copy `matrix`, with zeros up to a multiple of LANES columns and to at least `rows` rows."""
    out = allocate_aligned(max(len(matrix), rows), round_up_to_lanes(matrix.shape[1]))
    out[: len(matrix), : matrix.shape[1]] = matrix
    return out
