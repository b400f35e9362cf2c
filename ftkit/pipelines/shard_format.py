"""The interface between the shard loop and a record format."""

from collections.abc import Callable, Container, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple, Protocol

import numpy as np

from ftkit.errors import InputError
from ftkit.model.ranked import Ranked
from ftkit.options.scoring import ShardOptions
from ftkit.pipelines.summary import Summary
from ftkit.text.string_array import StringArray

type Sink = Callable[[Any], object]


class ParsedBatch(NamedTuple):
    records: Any  # the valid records, in the format's own representation
    texts: StringArray  # one for each valid record
    malformed_records: Sequence[bytes] = ()  # each with its line terminator
    first_error: str = ""

    def create_summary(self) -> Summary:
        return Summary(
            document_count=len(self.texts),
            text_byte_count=int(self.texts.lengths.sum()),
            malformed_count=len(self.malformed_records),
            first_error=self.first_error,
        )


class ShardFormat(Protocol):
    """One open shard. `parse_batch` and the `add_` methods run concurrently on threads."""

    def read_batches(self) -> Iterator[Any]: ...

    def parse_batch(self, batch: Any) -> ParsedBatch: ...

    def add_predictions(self, records: Any, ranked: Ranked) -> Any: ...

    def add_values(self, records: Any, values: np.ndarray) -> Any: ...

    def select_records(self, records: Any, mask: np.ndarray) -> Any:
        """Return the records for which `mask` is true, in the form that the sink takes."""

    def get_records(self, records: Any, mask: np.ndarray) -> list[dict[str, Any]]:
        """Return the fields of the records for which `mask` is true."""

    def copy_records(
        self, records: Any, mask: np.ndarray, columns: Sequence[np.ndarray] = ()
    ) -> Any:
        """Return the records for which `mask` is true, in the form that a sink takes.

        `columns` has the values of each added field for those records: numbers, or str objects.
        Without it, the result is for `open_unchanged_sink`.
        """

    def open_sink(self, file: Any) -> AbstractContextManager[Sink]:
        """Write to `file` in this shard's format and compression."""

    def open_unchanged_sink(self, file: Any) -> AbstractContextManager[Sink]:
        """As `open_sink`, for records without added fields."""


def check_field_collision(
    options: ShardOptions, location: str, fields: Container[str], added_fields: Sequence[str]
) -> None:
    for name in added_fields:
        if name in fields and (not options.overwrite or name in options.textField):
            raise InputError(
                f"{location} already has the field {name}; "
                "choose another prefix with -field, or give -overwrite"
            )


def report_malformed_record(options: ShardOptions, message: str) -> str:
    """Raise InputError, or return `message` if -malformed is set."""
    if not options.malformed:
        raise InputError(f"{message}; -malformed DIR sets such records aside") from None
    return message
