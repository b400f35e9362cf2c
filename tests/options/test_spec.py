from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ftkit.errors import OptionError
from ftkit.options import ThreadOptions, option, parse_byte_size, parse_number, parse_options


@dataclass(frozen=True, kw_only=True)
class ExampleOptions(ThreadOptions):
    count: int | None = option(None, "", minimum=1, maximum=10, aliases=("number",))
    rate: float = option(0.5, "", exclusive_minimum=0, exclusive_maximum=1)
    enabled: bool = option(False, "")
    color: str = option("red", "", choices=("red", "blue"), flag="-colour")
    source: str = option("", "", file="input")
    names: tuple[str, ...] = option((), "")


@pytest.mark.parametrize(
    ("name", "value", "expected"),
    [
        ("count", "10", 10),
        ("count", np.int64(1), 1),
        ("count", 1e1, 10),
        ("rate", "1e-3", 0.001),
        ("enabled", 1, True),
        ("enabled", np.False_, False),
        ("source", Path("a.txt"), "a.txt"),
        ("names", "ab", ("ab",)),
        ("names", ["a", "b"], ("a", "b")),
        ("thread", "2", 2),
    ],
)
def test_value_is_converted_to_the_annotated_type(name, value, expected):
    actual = getattr(parse_options(ExampleOptions, {name: value}), name)
    assert actual == expected
    assert type(actual) is type(expected)


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("count", 2.5, "-count needs an integer, not 2.5"),
        ("count", True, "-count needs an integer"),
        ("count", np.True_, "-count needs an integer"),
        ("count", [1], "-count needs an integer"),
        ("count", 0, "-count must be at least 1, not 0"),
        ("count", 11, "-count must be at most 10, not 11"),
        ("rate", 0, "-rate must be more than 0"),
        ("rate", 1, "-rate must be less than 1"),
        ("rate", float("inf"), "-rate needs a number"),
        ("enabled", "false", "-enabled needs True or False"),
        ("enabled", np.array([1, 2]), "-enabled needs True or False"),
        ("color", "green", "-colour must be one of red, blue"),
        ("source", ["a.txt"], "-source needs a string"),
        ("names", [1], "-names needs a string"),
    ],
)
def test_invalid_value_is_rejected(name, value, message):
    with pytest.raises(OptionError, match=message):
        parse_options(ExampleOptions, {name: value})


def test_unknown_name_is_rejected_even_if_unset():
    with pytest.raises(TypeError, match="'cuont'; did you mean count"):
        parse_options(ExampleOptions, {"cuont": None})


def test_name_outside_allowed_is_rejected():
    with pytest.raises(TypeError, match="'rate'"):
        parse_options(ExampleOptions, {"rate": 0.1}, allowed=["count"])


def test_name_and_alias_together_are_rejected():
    with pytest.raises(TypeError, match="multiple values"):
        parse_options(ExampleOptions, {"count": 1, "number": 2})


def test_only_given_values_are_explicit():
    options = parse_options(ExampleOptions, {"number": 3, "rate": None}, {"rate": 0.9, "count": 1})
    assert (options.count, options.rate, options.explicit_options) == (3, 0.9, {"count"})


def test_paths_are_listed_by_role():
    options = parse_options(ExampleOptions, {"source": "a.txt"})
    assert (options.get_paths("input"), options.get_paths("output")) == (["a.txt"], [])


@given(st.integers(-(2**63), 2**63 - 1))
def test_large_integers_are_parsed_exactly(number):
    assert parse_number("-seed", str(number), int, maximum=2**63) == number


@pytest.mark.parametrize(
    ("text", "expected"), [("500k", 500_000), ("1.5 MB", 1_500_000), ("2KiB", 2048), (7, 7)]
)
def test_byte_sizes(text, expected):
    assert parse_byte_size("-budget", text) == expected
