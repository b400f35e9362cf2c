"""The options of every command that writes a model file."""

from dataclasses import dataclass

from ftkit.options.spec import OptionGroup, option

_default_format = "ftkit"


def get_default_format() -> str:
    """The format of a model file for which neither `-format` nor the suffix selects one."""
    return _default_format


def set_default_format(format: str) -> None:
    """Set the default of this process. It is "fasttext" where ftkit runs under that name."""
    global _default_format
    _default_format = format


@dataclass(frozen=True, kw_only=True)
class ExportOptions(OptionGroup):
    format: str | None = option(
        None,
        "Format of the model file. By default ftkit's, or fastText's for a .ftz that it can hold.",
        choices=("ftkit", "fasttext"),
    )
    prenormalized: bool = option(
        False,
        "Allow fastText's format despite -normalize; you pass all text through `ftkit normalize`.",
    )
