"""Groups that several commands share: threads, verbosity, pooling, and the format of input text."""

from dataclasses import dataclass
from typing import Any

from ftkit.errors import OptionError
from ftkit.options.spec import OptionGroup, option, parse_string, raise_first_conflict

POOLINGS = ("mean", "sif", "sum")


def _parse_encoding(flag: str, value: Any) -> str:
    encoding = parse_string(flag, value)
    try:
        "".encode(encoding or "utf-8")
    except LookupError, ValueError:
        raise OptionError(f"{flag} {encoding} is unknown; try cp1252 or utf-16") from None
    return encoding


@dataclass(frozen=True, kw_only=True)
class ThreadOptions(OptionGroup):
    thread: int = option(
        0, "Number of threads; by default all usable cores.", minimum=1, maximum=1024
    )


@dataclass(frozen=True, kw_only=True)
class VerbosityOptions(OptionGroup):
    verbose: int = option(2, "0: warnings only; 1: also information; 2: also progress.", minimum=0)


@dataclass(frozen=True, kw_only=True)
class PoolingOptions(OptionGroup):
    pooling: str | None = option(
        None,
        "How word vectors combine into a text's vector; the model's own, if it stores one.",
        choices=POOLINGS,
    )


@dataclass(frozen=True, kw_only=True)
class EncodingOptions(OptionGroup):
    encoding: str = option(
        "",
        "Encoding of input that is neither UTF-8 nor marked by a BOM.",
        parser=_parse_encoding,
        metavar="NAME",
    )


@dataclass(frozen=True, kw_only=True)
class TextFieldOptions(EncodingOptions):
    textField: tuple[str, ...] = option(
        (), "Field of a table that contains the text; may be repeated.", metavar="NAME"
    )


@dataclass(frozen=True, kw_only=True)
class InputOptions(TextFieldOptions):
    labelField: str = option(
        "", "Field of a table that contains the labels.", modes=("supervised",), metavar="NAME"
    )
    targetField: str = option(
        "",
        "Field of a table that contains the target of a regression model.",
        modes=("supervised",),
        strict=True,
        metavar="NAME",
    )

    def validate(self) -> None:
        super().validate()
        raise_first_conflict(
            (self.labelField and not self.textField, "-labelField needs -textField"),
            (self.targetField and not self.textField, "-targetField needs -textField"),
            (self.targetField and self.labelField, "give -labelField or -targetField, not both"),
        )
