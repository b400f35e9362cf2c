"""Float formatting and parsing against Python's."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ftkit.formats.text_output import format_vector_lines
from ftkit.kernels.text_io import parse_vectors
from ftkit.text.string_array import StringArray


@pytest.mark.parametrize("digits", [5, 6, 8])
def test_floats_are_formatted_like_printf(digits):
    rng = np.random.default_rng(0)
    special = [
        0.0,
        -0.0,
        1,
        0.5,
        99999.5,
        999999.5,
        0.0001,
        9.99995e-5,
        1e5,
        1e6,
        1234.25,
        np.inf,
        1e-45,
    ]
    random_floats = rng.integers(0, 0x7F800000, 20_000).astype(np.uint32).view(np.float32)
    values = np.concatenate([special, random_floats, rng.normal(size=20_000)]).astype(np.float32)
    printed = bytes(format_vector_lines(values[None], digits=digits)).decode().split()
    assert printed == [f"{value:.{digits}g}" for value in values.tolist()]


@given(
    st.floats(width=32, allow_nan=False, allow_infinity=False),
    st.sampled_from(["{:.9g}", "{:+.12E}", "{:.50f}"]),
)
def test_formatted_floats_parse_to_the_same_value(value, template):
    lines, out = (
        StringArray.from_strings([f"word {template.format(value)}"]),
        np.zeros((1, 1), np.float32),
    )
    assert parse_vectors(lines.spans, StringArray.from_strings(["x"]).spans, out) == 1
    assert out[0, 0] == pytest.approx(value, rel=0, abs=2e-38 * (abs(value) < 2e-38))  # may flush


@pytest.mark.parametrize("text", ["1e+", "1e", "e5", ".", "-", "1.2.3", "1,5", "nan", "1e39"])
def test_a_malformed_or_infinite_number_is_rejected(text):
    lines, names = StringArray.from_strings([f"word {text}"]), StringArray.from_strings(["x"])
    assert parse_vectors(lines.spans, names.spans, np.zeros((1, 1), np.float32)) == 0
