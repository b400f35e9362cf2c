"""Records as lines in fastText's format: the label tokens, then the text."""

import ast
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from typing import Any

from ftkit.errors import InputError
from ftkit.options import Options
from ftkit.text.labels import LABEL_DELIMITER, LABEL_SPACE, MIN_DISTINCTIVE_PREFIX
from ftkit.text.records import RecordBatch, format_field, read_records
from ftkit.text.sources import TextChunk, encode_line
from ftkit.text.string_array import compile_label_pattern, encode_text
from ftkit.text.targets import (
    PROBABILITY,
    TARGET,
    WEIGHT,
    SoftLabels,
    Targets,
    parse_mapping,
    parse_numbers,
    select_gold_labels,
)

MIN_PROBABILITY = 1e-3  # a smaller one would cost memory and time, and change no prediction
LIST_PUNCTUATION = "[]{}()'\" "


def parse_labels(value: Any, prefix: str) -> list[str]:
    """Return the labels in a field: a list, a list literal, prefixed labels, or a single label."""
    if isinstance(value, str):
        value = value.strip()
        if value[:1] + value[-1:] == "[]":
            with suppress(ValueError, TypeError, SyntaxError, MemoryError, RecursionError):
                # NumPy prints no commas, and Python would concatenate the adjacent strings.
                value = ast.literal_eval(re.sub(r"(?<=')\s+(?=')", ",", value))
        elif value.startswith(prefix) or (
            prefix in value and len(prefix) >= MIN_DISTINCTIVE_PREFIX
        ):
            value = re.split(rf"(?:{LABEL_DELIMITER.pattern}\s*)?{re.escape(prefix)}", value)
    labels = map(format_field, value if isinstance(value, list | tuple) else [value])
    return [label for label in labels if label.strip()]


def encode_label_token(label: str, prefix: str) -> bytes:
    """Return the single token that represents a record's label in a line."""
    words = unicodedata.normalize("NFC", label).replace("\0", " ").removeprefix(prefix).split()
    return encode_text(prefix) + LABEL_SPACE.join(map(encode_text, words))


class RecordFormatter:
    """Formats the records of one input, which may consist of several files."""

    def __init__(self, options: Options, id_field: str = "") -> None:
        self._options, self._id_field = options, id_field
        self._label_pattern = compile_label_pattern(options.label)
        self._encode_token = cache(partial(encode_label_token, prefix=options.label))
        self._label_tokens: dict[str, bytes] = {}  # by the string in the label field
        self._locations: dict[str, str] = {}  # the first location of each such string

    def read_chunks(self, file: Any, name: str) -> Iterator[TextChunk]:
        def read_batches(fields: list[str], required_count: int) -> Iterator[RecordBatch]:
            return read_records(file, name, fields, self._options.encoding, required_count)

        return self.format_records(read_batches, name)

    def format_records(
        self, read_batches: Callable[[list[str], int], Iterator[RecordBatch]], name: str
    ) -> Iterator[TextChunk]:
        """`read_batches` takes the `fields` and `required_count` of `read_records`."""
        options, record_number = self._options, 1
        text_count = len(options.textField)
        names = options.labelField, options.targetField, options.weightField, self._id_field
        other_fields = list(filter(None, names))
        fields = [*options.textField, *other_fields]
        for batch in read_batches(fields, text_count):
            chunk = TextChunk(b"", name, record_number, True, batch.line_numbers)
            texts = (map(format_field, column) for column in batch.columns[:text_count])
            lines = list(map(self._encode_text, map(" ".join, zip(*texts, strict=True))))
            columns = dict(zip(other_fields, batch.columns[text_count:], strict=True))
            weights, values = (
                parse_numbers(columns[field], kind, chunk.get_location) if field else None
                for field, kind in ((options.weightField, WEIGHT), (options.targetField, TARGET))
            )
            soft_labels = None
            if options.labelField:
                labels, soft_labels = self._encode_labels(columns[options.labelField], chunk)
                lines = list(map(bytes.__add__, labels, lines, strict=True))
            elif options.targetField:
                label = encode_label_token(options.targetField, options.label) + b" "
                lines = [label + line for line in lines]
            targets = Targets(len(lines), weights, values, soft_labels)
            ids = list(map(format_field, columns[self._id_field])) if self._id_field else None
            yield replace(chunk, data=b"\n".join([*lines, b""]), targets=targets, record_ids=ids)
            record_number += len(lines)

    def _encode_text(self, text: str) -> bytes:
        if self._options.label in text:  # a token of the text must not become a label
            text = self._label_pattern.sub("", text)
        return encode_line(text)

    def _encode_labels(
        self, values: list[Any], chunk: TextChunk
    ) -> tuple[list[bytes], SoftLabels | None]:
        """Return each record's label tokens. With soft labels, those are only the gold ones."""
        prefix, line_labels = self._options.label, []
        mappings: list[dict[bytes, float]] = [{}] * len(values)
        for index, value in enumerate(values):
            is_string = isinstance(value, str)
            if is_string and (tokens := self._label_tokens.get(value)) is not None:
                pass
            elif (mapping := self._parse_soft_labels(value, chunk, index)) is not None:
                mappings[index] = mapping
                tokens = b"".join(token + b" " for token in select_gold_labels(mapping))
            else:
                labels = parse_labels(value, prefix)
                tokens = b"".join(self._encode_token(label) + b" " for label in labels)
                if is_string:
                    self._label_tokens[value] = tokens
                    self._locations[value] = chunk.get_location(index)
            line_labels.append(tokens)
        return line_labels, SoftLabels.from_mappings(mappings) if any(mappings) else None

    def _parse_soft_labels(
        self, value: Any, chunk: TextChunk, index: int
    ) -> dict[bytes, float] | None:
        """Return the positive probabilities by label token, or None for plain labels."""
        try:
            if (mapping := parse_mapping(value)) is None:
                return None
        except ValueError as error:
            raise InputError(f"{chunk.get_location(index)}: {error}") from None
        # An Arrow struct has null for the labels that a record lacks.
        names = [name for name, probability in mapping.items() if probability is not None]
        probabilities = parse_numbers(
            [mapping[name] for name in names],
            PROBABILITY,
            lambda i: f"{chunk.get_location(index)}, label {names[i]!r:.60}",
        )
        return {
            self._encode_token(format_field(name)): min(probability, 1)
            for name, probability in zip(names, probabilities.tolist(), strict=True)
            if probability >= MIN_PROBABILITY
        }

    def reject_label_lists(self) -> None:
        """Raise InputError if a string that was read as one label is a list, such as "joy,love".

        A label may contain delimiters, so the evidence comes from the whole input: either every
        part is a label by itself, or the parts recur in other strings and at other positions.
        """
        parsed = {value: parse_labels(value, self._options.label) for value in self._locations}
        labels = {label.strip(LIST_PUNCTUATION) for each in parsed.values() for label in each}
        parts_by_value = {
            value: [part.strip(LIST_PUNCTUATION) for part in LABEL_DELIMITER.split(value)]
            for value, each in parsed.items()
            if each == [value.strip()]  # not an explicit list
        }
        lists = [parts for parts in parts_by_value.values() if len(parts) > 1]
        frequencies = Counter(part for parts in lists for part in set(parts))
        recurring = labels | {part for part, count in frequencies.items() if count > 1}
        movable = {parts[0] for parts in lists} & {part for parts in lists for part in parts[1:]}
        for value, parts in parts_by_value.items():
            is_recombined = len(parts) > 1 and recurring >= set(parts) and movable & set(parts)
            parts = [*filter(None, parts)] if len(parts) > 1 else parts[0].split()
            if len(parts) > 1 and (is_recombined or labels >= set(parts)):
                raise InputError(
                    f"{self._locations[value]}: the label {value!r} joins several labels; write "
                    f"the field as the list {parts!r}, or as {[value]!r} if it is one label"
                )
