"""File operations by URL, on any file system that fsspec supports."""

import json
import os
import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from fsspec.core import url_to_fs

from ftkit.errors import OptionError

TEMPORARY_NAME = re.compile(r"\.(.+)\.[0-9a-f]{8}\.tmp")


def resolve_filesystem(url: str) -> tuple[Any, str]:
    """Return the file system of `url` and the path within it."""
    try:
        filesystem, path = url_to_fs(url)
    except (ImportError, ValueError) as error:
        raise OptionError(f"cannot open {url}: {error}") from None
    # fsspec shares instances within a process, and their cached listings never expire.
    filesystem.invalidate_cache()
    return filesystem, path


def is_local(filesystem: Any) -> bool:
    return "local" in filesystem.protocol


def canonicalize_url(url: str) -> str:
    """Return the same string for every spelling of a location."""
    filesystem, path = resolve_filesystem(url)
    return os.path.realpath(path) if is_local(filesystem) else filesystem.unstrip_protocol(path)


def get_file_size(url: str) -> int | None:
    """Return the size in bytes, or None if the file does not exist."""
    filesystem, path = resolve_filesystem(url)
    try:
        return filesystem.size(path)
    except FileNotFoundError:
        return None


def get_file_version(url: str) -> str:
    """Return a digest of the file's metadata, which changes when the file does."""
    filesystem, path = resolve_filesystem(url)
    return filesystem.ukey(path)


def check_output_directory(url: str) -> None:
    """Reject a file, and a missing bucket, which an object store's `makedirs` would create."""
    filesystem, path = resolve_filesystem(url)
    if is_local(filesystem) and filesystem.isfile(path):
        raise OptionError(f"cannot write to {url}: it is a file, not a directory")
    bucket = "" if is_local(filesystem) else path.partition("/")[0]
    if bucket and not filesystem.exists(bucket):
        raise OptionError(f"cannot write to {url}: the bucket {bucket!r} does not exist")


def remove_file(url: str) -> None:
    filesystem, path = resolve_filesystem(url)
    with suppress(FileNotFoundError):
        filesystem.rm_file(path)


class TemporaryFile:
    """A hidden file in the directory of `url`, which `commit` renames to `url`."""

    def __init__(self, url: str) -> None:
        self._url = url
        self._filesystem, self._target_path = resolve_filesystem(url)
        directory, name = posixpath.split(self._target_path)
        self._filesystem.makedirs(directory, exist_ok=True)
        self._path = f"{directory}/.{name}.{os.urandom(4).hex()}.tmp"

    @contextmanager
    def open_for_writing(self) -> Iterator[Any]:
        try:
            with self._filesystem.open(self._path, "wb") as file:
                yield file
        except OSError as error:
            error.filename = error.filename or self._url
            raise

    def get_size(self) -> int:
        return self._filesystem.size(self._path)

    def commit(self) -> None:
        self._filesystem.mv(self._path, self._target_path)

    def discard(self) -> None:
        with suppress(OSError):
            self._filesystem.rm_file(self._path)


def remove_temporary_files(urls: Iterable[str]) -> None:
    """Remove the temporary files of killed writers of `urls`, listing each directory once."""
    names_by_directory = defaultdict(set)
    for directory, name in map(posixpath.split, urls):
        names_by_directory[directory].add(name)
    for directory, names in names_by_directory.items():
        filesystem, directory_path = resolve_filesystem(directory)
        with suppress(FileNotFoundError):
            for path in filesystem.ls(directory_path, detail=False):
                match = TEMPORARY_NAME.fullmatch(posixpath.basename(path))
                if match and match[1] in names:
                    filesystem.rm_file(path)


def read_bytes(url: str) -> bytes:
    """Return the file's content, which is empty if it does not exist."""
    filesystem, path = resolve_filesystem(url)
    try:
        return filesystem.cat_file(path)
    except FileNotFoundError:
        return b""


def read_json(url: str) -> dict[str, Any]:
    """Return the object in a JSON file, or {} if the file is missing or damaged."""
    try:
        content = json.loads(read_bytes(url))
    except ValueError:
        return {}
    return content if isinstance(content, dict) else {}


def write_bytes(url: str, data: bytes) -> None:
    """Replace the file atomically."""
    temporary_file = TemporaryFile(url)
    try:
        with temporary_file.open_for_writing() as file:
            file.write(data)
        temporary_file.commit()
    except BaseException:
        temporary_file.discard()
        raise


def write_json(url: str, content: dict[str, Any]) -> None:
    write_bytes(url, json.dumps(content).encode())
