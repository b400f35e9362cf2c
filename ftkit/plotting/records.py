"""A uniform sample of the records of any input that training or `score` reads."""

import heapq
import os
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import chain, islice
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

from ftkit.options import Options
from ftkit.options.plot import DEFAULT_TEXT_FIELD, PlotOptions
from ftkit.pipelines.discovery import Shard
from ftkit.pipelines.plain_text import is_plain_text
from ftkit.pipelines.readers import open_input
from ftkit.progress import Progress
from ftkit.text.compression import open_decompressed
from ftkit.text.labels import LABEL_SPACE
from ftkit.text.record_formatter import RecordFormatter
from ftkit.text.records import is_parquet, parse_records
from ftkit.text.sources import TextChunk, get_display_name, read_text_chunks
from ftkit.text.string_array import StringArray, compile_label_pattern, decode_text, encode_text


class Record(NamedTuple):
    text: str
    labels: list[str]  # without their prefix
    source: str  # the file's name, without its directory
    line_number: int


def read_corpus(shards: Sequence[Shard], options: PlotOptions) -> Iterator[TextChunk]:
    """Yield the records of `shards` as lines in fastText's format."""
    formatter = RecordFormatter(
        Options(
            textField=options.textField or DEFAULT_TEXT_FIELD,
            labelField=options.labelField,
            encoding=options.encoding,
            label=options.label,
        )
    )
    label_prefix = encode_text(options.label)
    for shard in shards:
        name = get_display_name(shard.url)
        with open_input(shard) as raw_file, open_decompressed(raw_file, name) as file:
            if options.textField or options.labelField or is_parquet(file):
                yield from formatter.read_chunks(file, name)
                continue
            remaining_chunks = read_text_chunks(file, name, options.encoding)
            first_chunks = list(islice(remaining_chunks, 1))
            chunks = chain(first_chunks, remaining_chunks)
            if any(c.data.startswith(label_prefix) or is_plain_text(c) for c in first_chunks):
                yield from chunks
            else:
                yield from formatter.format_records(partial(parse_records, chunks), name)
    formatter.reject_label_lists()


def _parse_record(line: bytes, source: str, line_number: int, label_prefix: str) -> Record:
    parts = compile_label_pattern(label_prefix).split(decode_text(line))  # the odd ones are labels
    labels = (part.removeprefix(label_prefix) for part in parts[1::2])
    names = dict.fromkeys(label.replace(LABEL_SPACE.decode(), " ") for label in labels)
    return Record("".join(parts[::2]).strip(), list(names), os.path.basename(source), line_number)


def sample_records(
    chunks: Iterable[TextChunk], size: int, seed: int, label_prefix: str
) -> tuple[list[Record], int]:
    """Return up to `size` records in input order, and the number of records.

    Each record draws a random key, and a heap holds those with the largest keys.
    """
    rng, record_count = np.random.default_rng(seed), 0
    heap: list[tuple[float, int, bytes, str, int]] = []
    with Progress("Reading") as progress:
        for chunk in chunks:
            lines = StringArray.from_terminated_bytes(chunk.data)
            keys = rng.random(len(lines))
            for index in np.flatnonzero(keys >= (heap[0][0] if len(heap) == size else 0)).tolist():
                line, line_number = lines.get_bytes(index), chunk.get_line_number(index)
                push: Any = heapq.heappush if len(heap) < size else heapq.heappushpop
                push(heap, (keys[index], record_count + index, line, chunk.source, line_number))
            record_count += len(lines)
            progress.update(record_count, f"{record_count:,} records")
    heap.sort(key=itemgetter(1))
    return [_parse_record(*entry[2:], label_prefix) for entry in heap], record_count
