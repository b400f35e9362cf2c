"""The options of `shrink`."""

from dataclasses import dataclass
from typing import Any

from ftkit.errors import OptionError
from ftkit.options.common import InputOptions
from ftkit.options.export import ExportOptions
from ftkit.options.spec import option, parse_byte_size, parse_number, raise_first_conflict

PRECISIONS = ("float32", "float16", "int8", "pq")
FASTTEXT_PRECISIONS = ("float32", "pq")
REHASHING_METHODS = ("avg", "max")


def _parse_row_count(flag: str, value: Any) -> int:
    if str(value).lower().endswith(("b", "k", "m", "g")):
        raise OptionError(f"{flag} counts n-gram rows; for a file size, give -budget {value}")
    return parse_number(flag, value, int, minimum=0)


@dataclass(frozen=True, kw_only=True)
class ShrinkOptions(InputOptions, ExportOptions):
    """`shrink` chooses the value of an option that is None."""

    budget: int | None = option(
        None,
        "Maximum file size, such as 20MB; it determines the options that are not set.",
        parser=parse_byte_size,
        metavar="BYTES",
    )
    vocab: int | None = option(None, "Number of words to keep, most frequent first.", minimum=0)
    size: int | None = option(None, "Maximum number of n-gram rows.", parser=_parse_row_count)
    method: str | None = option(
        None,
        "How to reduce the n-gram rows; by default select, then refit.",
        choices=(*REHASHING_METHODS, "select"),
    )
    precision: str | None = option(None, "Storage type of the rows.", choices=PRECISIONS)
    dim: int | None = option(None, "Number of principal components to keep.", minimum=1)
    validation: Any = option(  # noqa: RUF009 - `option` returns a field
        None,
        "Labeled lines that select among candidates and measure accuracy.",
        parser=lambda flag, source: source,  # any input: a path, or in Python an iterable
        file="input",
    )

    @property
    def targets_fasttext(self) -> bool:
        return self.format == "fasttext"

    def validate(self) -> None:
        super().validate()
        raise_first_conflict(
            (
                self.targets_fasttext and self.precision not in (None, *FASTTEXT_PRECISIONS),
                f"fastText's format has no {self.precision}; use -precision pq",
            )
        )
