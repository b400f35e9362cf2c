import numpy as np
from hypothesis import example, given
from hypothesis import strategies as st

from ftkit.kernels.native import I64, U8, kernel
from ftkit.kernels.tokenizer import SCAN_BYTES, find_token_bounds
from ftkit.text.string_array import TOKEN, pad_bytes


@kernel
def call_find_token_bounds(text: U8, offset: int, max_count: int, bounds: I64) -> int:
    return find_token_bounds(text, offset, max_count, bounds)


@given(
    text=st.text("aa  \0\x08\t\n\v\f\r\x0e\x1f!", max_size=200),
    offset=st.integers(0, 40),
    max_count=st.integers(1, 64),
)
@example("a " * 100, 0, 64)
@example("a" * 64, 0, 1)
def test_token_bounds_equal_the_pattern_matches(text, offset, max_count):
    data = pad_bytes(text.encode() + b"a b")[: len(text)]
    bounds = np.empty(2 * max_count + SCAN_BYTES, np.int64)
    count = call_find_token_bounds(data, offset, max_count, bounds)
    expected = [list(match.span()) for match in TOKEN.finditer(text, offset)][:max_count]
    assert bounds[: 2 * count].reshape(-1, 2).tolist() == expected
