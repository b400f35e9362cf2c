"""Expand files, directories and globs into shards."""

import os
import posixpath
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from ftkit.errors import InputError, OptionError
from ftkit.log import warn
from ftkit.pipelines.filesystem import canonicalize_url, is_local, resolve_filesystem
from ftkit.text.sources import STDIN

# As in Hadoop and Spark: _SUCCESS and _temporary/ are metadata, but _key=value/ is a partition.
METADATA_NAME = re.compile(r"_[^=]*")
DOCUMENTATION_NAME = re.compile(
    r"(readme|licen[cs]e|notice|\w+sums)(\.(txt|rst))?|.*\.(md|md5|sha\d+|crc)", re.IGNORECASE
)
MAX_LISTED_FILES = 5


@dataclass(frozen=True)
class Shard:
    url: str
    name: str  # relative to the inputs' common directory; outputs get the same relative path
    size: int
    source: str  # the canonical URL; for a stream, a description that is unique to this run
    is_stream: bool = False  # can be read only once
    spool_path: str = ""  # a copy of a stream, for a command that reads it again
    cutoff: tuple[float, int] | None = None  # -keepTop: the lowest kept score, and its kept count


def _create_shard(url: str, name: str, size: int) -> Shard:
    if url == STDIN or (os.path.exists(url) and not os.path.isfile(url)):
        return Shard(url, name, 0, f"the stream of run {os.urandom(4).hex()}", is_stream=True)
    return Shard(url, name, size, canonicalize_url(url))


def _walk_local(directory: str, ancestors: tuple[str, ...] = ()) -> Iterator[tuple[str, int]]:
    """Yield paths and sizes. fsspec's `find` omits linked and unreadable directories."""
    if (real_path := os.path.realpath(directory)) in ancestors:
        return
    for name in os.listdir(directory):
        if name.startswith("."):
            continue
        if os.path.isdir(path := posixpath.join(directory, name)):
            yield from _walk_local(path, (*ancestors, real_path))
        else:
            yield path, os.path.getsize(path)


def _list_shard_files(filesystem: Any, directory: str) -> dict[str, int]:
    """Return the size of every file below `directory`, except metadata and documentation."""
    if is_local(filesystem):
        files: Iterable[tuple[str, int]] = _walk_local(directory)
    else:
        entries = filesystem.find(directory, detail=True).items()
        files = ((path, info["size"]) for path, info in entries if not path.endswith("/"))
    sizes, skipped_paths = {}, []
    for path, size in sorted(files):
        parts = path[len(directory) :].split("/")
        if any(part.startswith(".") for part in parts):
            continue
        if any(map(METADATA_NAME.fullmatch, parts)) or DOCUMENTATION_NAME.fullmatch(parts[-1]):
            skipped_paths += [path] if size else []
        else:
            sizes[path] = size
    if skipped_paths:
        listing = ", ".join(map(repr, skipped_paths[:MAX_LISTED_FILES]))
        warn(f"skipped {len(skipped_paths)} metadata or documentation files, such as {listing}")
    return sizes


def _expand_pattern(pattern: str) -> tuple[str, dict[str, int]]:
    """Return the directory that `pattern` is rooted in, and the sizes of its files by URL."""
    filesystem, path = resolve_filesystem(pattern)
    sizes: dict[str, int] = {}
    roots = []
    for match in [path] if filesystem.exists(path) else sorted(filesystem.glob(path)):
        info = filesystem.info(match)
        is_directory = info["type"] == "directory"
        sizes |= _list_shard_files(filesystem, match) if is_directory else {match: info["size"]}
        roots.append(match if is_directory and match == path else posixpath.dirname(match))
    if not sizes:
        raise InputError(f"found no input files at {pattern}")
    to_url = str if is_local(filesystem) else filesystem.unstrip_protocol
    return to_url(posixpath.commonpath(roots)), {to_url(file): size for file, size in sizes.items()}


def find_shards(
    patterns: Sequence[str], output_directories: Iterable[str]
) -> tuple[list[Shard], list[str]]:
    """Return each input file once, in order, and the URLs of those in `output_directories`."""
    if list(patterns) == [STDIN]:
        return [_create_shard(STDIN, "stdin.jsonl", 0)], []
    if not patterns or STDIN in patterns:
        raise OptionError(f"inputs must be one or more paths, or only '-', not {list(patterns)}")
    output_prefixes = tuple(canonicalize_url(url).rstrip("/") + "/" for url in output_directories)
    expansions = list(map(_expand_pattern, patterns))
    roots = [root.rstrip("/") + "/" for root, _ in expansions]
    for root in roots:
        if (canonicalize_url(root).rstrip("/") + "/").startswith(output_prefixes):
            raise OptionError(
                f"the input {root} is inside an output directory; choose another output directory"
            )
    prefix_length = os.path.commonprefix(roots).rfind("/") + 1  # noqa: RUF071 - these are URLs
    shards, excluded_urls = {}, []
    for _, sizes in expansions:
        for url, size in sizes.items():
            shard = _create_shard(url, url[prefix_length:].replace("://", "/").lstrip("/"), size)
            if shard.source.startswith(output_prefixes):
                excluded_urls.append(shard.source)
            else:
                shards[shard.source] = shard
    return list(shards.values()), excluded_urls
