"""Declare an option with `option`, and parse a group of them with `parse_options`."""

import math
import operator
import os
from collections.abc import Callable, Collection, Iterable, Mapping, Sized
from dataclasses import dataclass, field, fields, replace
from functools import cache
from types import UnionType
from typing import Any, Literal, cast, get_args, get_origin

from ftkit.errors import OptionError

MAX_INT32 = 2**31 - 1
_LIMIT_NAMES = ("minimum", "maximum", "exclusive_minimum", "exclusive_maximum")


@dataclass(frozen=True)
class OptionSpec:
    """The declaration of one option."""

    default: Any
    help: str
    minimum: float | None = None
    maximum: float | None = None  # MAX_INT32 for an int without one
    exclusive_minimum: float | None = None
    exclusive_maximum: float | None = None
    choices: tuple[str, ...] = ()
    parser: Callable[[str, Any], Any] | None = None  # parser(flag, value), for a custom syntax
    file: Literal["input", "output"] | None = None  # a path, which `check_outputs` protects
    stored: bool = False  # saved in the model's header
    modes: tuple[str, ...] | None = None  # the training modes that use it; None for all
    strict: bool = False  # outside `modes` it is an error, not a warning
    aliases: tuple[str, ...] = ()  # other Python keywords
    flag: str = ""  # by default "-" and the field's name
    metavar: str = ""
    value_type: type = str  # from the annotation: bool, int, float, str or tuple (of str)

    def is_used_by(self, mode: str) -> bool:
        return self.modes is None or mode in self.modes

    def parse(self, value: Any) -> Any:
        """Convert and validate a command-line string or a Python value."""
        if self.parser:
            value = self.parser(self.flag, value)
        elif self.value_type in (int, float):
            limits = {name: getattr(self, name) for name in _LIMIT_NAMES}
            value = parse_number(self.flag, value, self.value_type, **limits)
        else:
            value = _PARSERS[self.value_type](self.flag, value)
        if self.choices and value not in self.choices:
            choices = ", ".join(self.choices)
            raise OptionError(f"{self.flag} must be one of {choices}, not {value!r}")
        return value


def option(default: Any, help: str, **attributes: Any) -> Any:
    """Declare a dataclass field as an option. `attributes` are fields of `OptionSpec`."""
    return field(default=default, metadata={"spec": OptionSpec(default, help, **attributes)})


@dataclass(frozen=True, kw_only=True)
class OptionGroup:
    """The base class of all groups. Subclasses are `@dataclass(frozen=True, kw_only=True)`."""

    # The names of the options that the user set. Inferred defaults and autotune keep these.
    explicit_options: frozenset[str] = frozenset()

    def validate(self) -> None:
        """Raise OptionError for conflicting options. An override calls `super().validate()`."""

    def get_paths(self, role: Literal["input", "output"]) -> list[Any]:
        """The values of the options that were declared with `file=role`."""
        specs = get_specs(type(self))
        return [getattr(self, name) for name, spec in specs.items() if spec.file == role]


def get_specs(group: type[OptionGroup]) -> dict[str, OptionSpec]:
    """The options of `group` by field name, inherited ones included."""
    return _collect_specs(cast(type, group))


@cache
def _collect_specs(group: type) -> dict[str, OptionSpec]:
    specs = {}
    for each in fields(group):
        if spec := each.metadata.get("spec"):
            annotation: Any = each.type
            if isinstance(annotation, UnionType):  # `X | None`
                annotation = get_args(annotation)[0]
            specs[each.name] = replace(
                spec,
                flag=spec.flag or f"-{each.name}",
                value_type=get_origin(annotation) or annotation,
            )
    return specs


def parse_options[Group: OptionGroup](
    group: type[Group],
    values: Mapping[str, Any],
    defaults: Mapping[str, Any] | None = None,
    allowed: Collection[str] | None = None,
) -> Group:
    """Build a validated `group` from the user's `values`, in which None means unset.

    `defaults` replace the declared defaults. `allowed` restricts the accepted names. An unknown
    name raises TypeError, as in any Python call, and an invalid value raises OptionError.
    """
    specs = {n: spec for n, spec in get_specs(group).items() if allowed is None or n in allowed}
    aliases = {alias: name for name, spec in specs.items() for alias in spec.aliases}
    parsed: dict[str, Any] = {}
    for keyword, value in values.items():
        if (name := aliases.get(keyword, keyword)) not in specs:
            suggestion = format_close_match(keyword, specs)
            raise TypeError(f"unexpected keyword argument '{keyword}'{suggestion}")
        if value is None:
            continue
        if name in parsed:
            raise TypeError(f"got multiple values for argument '{name}'")
        parsed[name] = specs[name].parse(value)
    options = group(**{**(defaults or {}), **parsed}, explicit_options=frozenset(parsed))
    options.validate()
    return options


def raise_first_conflict(*conflicts: tuple[object, str]) -> None:
    """Raise OptionError for the first `(is_invalid, message)` pair whose condition holds."""
    for is_invalid, message in conflicts:
        if is_invalid:
            raise OptionError(message)


def format_close_match(name: str, candidates: Iterable[str]) -> str:
    """The suffix "; did you mean X?" of an error message, or "" if no candidate is similar."""
    from difflib import get_close_matches

    by_lowercase = {candidate.lower(): candidate for candidate in candidates}
    matches = get_close_matches(name.lower(), by_lowercase, 1)
    return f"; did you mean {by_lowercase[matches[0]]}?" if matches else ""


def parse_number(
    flag: str,
    value: Any,
    number_type: type = float,
    /,
    *,
    minimum: float | None = None,
    maximum: float | None = None,
    exclusive_minimum: float | None = None,
    exclusive_maximum: float | None = None,
) -> Any:
    """Parse a finite int or float within the limits. 2e6 is an int; 2.5 and True are not."""
    try:
        number = int(value) if str(value).lstrip("-").isdigit() else float(value)
        is_fraction = number_type is int and number != int(number)
        if str(value) in ("True", "False") or is_fraction or not math.isfinite(number):
            raise ValueError
    except TypeError, ValueError, OverflowError:
        expected = "an integer" if number_type is int else "a number, such as 0.5"
        raise OptionError(f"{flag} needs {expected}, not {value!r}") from None
    if maximum is None and number_type is int:
        maximum = MAX_INT32
    for limit, compare, relation in (
        (minimum, operator.ge, "at least"),
        (maximum, operator.le, "at most"),
        (exclusive_minimum, operator.gt, "more than"),
        (exclusive_maximum, operator.lt, "less than"),
    ):
        if limit is not None and not compare(number, limit):
            raise OptionError(f"{flag} must be {relation} {limit}, not {value}")
    return number_type(number)


def parse_byte_size(flag: str, value: str | int) -> int:
    """Parse a size such as 500k, 20MB or 1.5G, in powers of 1000 (1024 for KiB, MiB and GiB)."""
    text = str(value).strip().lower().removesuffix("b")
    base, text = (1024, text[:-1]) if text.endswith("i") else (1000, text)
    exponent = "kmg".find(text[-1:] or "?") + 1
    try:
        number = parse_number(flag, text[:-1] if exponent else text, exclusive_minimum=0)
        return int(number * base**exponent)
    except OptionError, OverflowError:
        raise OptionError(f"{flag} needs a size such as 500k or 20MB, not {value!r}") from None


def parse_bool(flag: str, value: Any) -> bool:
    """Accept True, False, 1 and 0. A string is rejected, because bool("false") is True."""
    if isinstance(value, Sized) or value not in (True, False):
        raise OptionError(f"{flag} needs True or False, not {value!r}")
    return bool(value)


def parse_string(flag: str, value: Any) -> str:
    """Accept a str or a path object."""
    if not isinstance(value, str | os.PathLike):
        raise OptionError(f"{flag} needs a string, not {value!r}")
    return str.__str__(os.fsdecode(value))  # the characters, whatever a subclass prints


def parse_strings(flag: str, value: Any) -> tuple[str, ...]:
    """Accept one string, or an iterable of strings."""
    is_scalar = isinstance(value, str | bytes) or not isinstance(value, Iterable)
    return tuple(parse_string(flag, item) for item in ([value] if is_scalar else value))


_PARSERS: dict[type, Callable[[str, Any], Any]] = {
    bool: parse_bool,
    str: parse_string,
    tuple: parse_strings,
}
