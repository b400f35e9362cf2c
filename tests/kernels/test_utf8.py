"""UTF-8 validation, against Python's decoder."""

from itertools import product

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from ftkit.kernels.utf8 import is_valid_utf8

BOUNDARY_BYTES = bytes.fromhex("007f808f909fa0bfc0c1c2dfe0e1ecedeeeff0f1f3f4f5ff")


def assert_matches_decoder(data):
    expected = data.decode(errors="ignore").encode() == data
    assert is_valid_utf8(np.frombuffer(data, np.uint8)) == expected, data


def test_all_sequences_of_boundary_bytes():
    for first, second in product(BOUNDARY_BYTES, repeat=2):
        for suffix in b"", b"\x80", b"\xbf\xbf", b"\x80\xc0", b"\x80\x7f":
            assert_matches_decoder(bytes([first, second]) + suffix)


@given(st.text(max_size=20), st.integers(0, 40), st.binary(max_size=2), st.integers(0, 40))
def test_sequences_across_ascii_blocks(text, prefix_length, extra_bytes, suffix_length):
    assert_matches_decoder(
        b"a" * prefix_length + text.encode() + extra_bytes + b"a" * suffix_length
    )


def test_an_ascii_block_inside_a_sequence_is_invalid():
    assert_matches_decoder(b"a" * 15 + b"\xc3" + b"a" * 16 + b"\xa9")
