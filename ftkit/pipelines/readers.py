"""Open a shard in the format that its content and name indicate."""

import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from io import BufferedReader
from itertools import chain, islice
from typing import Any, cast

from ftkit.errors import InputError, OptionError
from ftkit.pipelines.batch_scorer import BatchConsumer, BatchEmbedder
from ftkit.pipelines.delimited import DelimitedShard
from ftkit.pipelines.discovery import Shard
from ftkit.pipelines.filesystem import resolve_filesystem
from ftkit.pipelines.jsonl import JsonLinesShard
from ftkit.pipelines.plain_text import PlainTextShard, is_plain_text
from ftkit.pipelines.shard_format import ShardFormat
from ftkit.text.compression import detect_compression, open_decompressed, split_compression_suffix
from ftkit.text.records import is_json, is_parquet
from ftkit.text.sources import (
    BYTE_ORDER_MARKS,
    STDIN,
    TextChunk,
    get_display_name,
    read_text_chunks,
)

JSON_OBJECT_LINE = re.compile(rb'^\{\s*"', re.MULTILINE)


def has_table_suffix(name: str) -> bool:
    return split_compression_suffix(name)[0].lower().endswith((".csv", ".tsv"))


def _is_table(first_chunk: TextChunk) -> bool:
    """Without a suffix, JSON Lines are recognized even after a malformed first line."""
    return has_table_suffix(first_chunk.source) or not (
        is_json(first_chunk)
        or first_chunk.data.isspace()
        or JSON_OBJECT_LINE.search(first_chunk.data)
    )


@contextmanager
def open_input(shard: Shard) -> Iterator[Any]:
    """Yield a binary file that supports `peek`."""
    if shard.spool_path:
        with open(shard.spool_path, "rb") as spool:
            yield spool
        return
    if shard.url == STDIN:
        if sys.stdin is None:
            raise InputError("standard input is closed")
        yield sys.stdin.buffer
        return
    filesystem, path = resolve_filesystem(shard.url)
    with open(path, "rb") if shard.is_stream else filesystem.open(path, "rb") as file:
        yield file if shard.is_stream else getattr(file, "f", None) or BufferedReader(file)


@contextmanager
def _open_format(model: BatchConsumer, shard: Shard, file: Any) -> Iterator[ShardFormat]:
    options, name = model.options, get_display_name(shard.url)
    if is_parquet(file):
        if options.writes_shards and (shard.is_stream or not options.output):
            raise OptionError(
                f"{name} is Parquet, which cannot stream; give a file and -output DIR"
            )
        from ftkit.pipelines.parquet import ParquetShard

        omits_columns = isinstance(model, BatchEmbedder) and model.options.format != "parquet"
        copies_columns = options.writes_shards and not omits_columns
        yield ParquetShard(model, file, name, copies_columns)
        return
    codec = detect_compression(file)
    with open_decompressed(file, name) as text_file:
        has_bom = text_file.peek(4).startswith(tuple(BYTE_ORDER_MARKS))
        remaining_chunks = read_text_chunks(text_file, name, options.encoding)
        first_chunks = list(islice(remaining_chunks, 1))
        chunks = chain(first_chunks, remaining_chunks)
        is_plain = options.accepts_plain_text and any(map(is_plain_text, first_chunks))
        if not (is_plain or any(map(_is_table, first_chunks))):
            yield JsonLinesShard(model, chunks, codec)
        elif shard.url == STDIN and options.output and not isinstance(model, BatchEmbedder):
            kind = "plain text" if is_plain else "a table"
            raise OptionError(f"{name} is {kind}; omit -output, or give it as a file")
        elif is_plain:  # it takes no predictions, which the commands that accept it do not add
            yield cast(ShardFormat, PlainTextShard(chunks, codec, options.added_fields))
        else:
            yield DelimitedShard(model, chunks, codec, has_bom)


@contextmanager
def open_shard(model: BatchConsumer, shard: Shard) -> Iterator[ShardFormat]:
    with open_input(shard) as file, _open_format(model, shard, file) as shard_format:
        if isinstance(model, BatchEmbedder) and (format := model.options.format) in ("csv", "tsv"):
            is_table = isinstance(shard_format, DelimitedShard)
            if not is_table or (getattr(shard_format, "delimiter", "") == "\t") != (
                format == "tsv"
            ):
                raise OptionError(
                    f"-format {format} adds columns to {format.upper()} input, which "
                    f"{get_display_name(shard.url)} is not"
                )
        yield shard_format
