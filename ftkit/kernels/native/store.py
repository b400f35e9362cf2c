"""The cache directory, and its entries: files that start with a checksum of their content."""

import hashlib
import os
from contextlib import suppress
from pathlib import Path

from ftkit.atomic import atomic_write

CHECKSUM_BYTES = 32


def get_cache_directory() -> Path:
    cache_home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return Path(os.environ.get("FTKIT_CACHE_DIR") or Path(cache_home, "ftkit"))


def create_cache_directory() -> None:
    get_cache_directory().mkdir(mode=0o700, parents=True, exist_ok=True)


def compute_key(description: object) -> str:
    """Digest the repr of `description`, for use in an entry's name."""
    return hashlib.sha256(repr(description).encode()).hexdigest()[:24]


def read_entry(name: str) -> bytes | None:
    """Return the content of the entry `name`, or None if it is missing or damaged."""
    with suppress(OSError):
        content = (get_cache_directory() / name).read_bytes()
        if content[:CHECKSUM_BYTES] == _compute_checksum(name, content[CHECKSUM_BYTES:]):
            return content[CHECKSUM_BYTES:]
    return None


def write_entry(name: str, content: bytes) -> None:
    """Store `content` as the entry `name`, unless the directory is not writable."""
    with suppress(OSError):
        create_cache_directory()
        with atomic_write(get_cache_directory() / name) as file:
            file.write(_compute_checksum(name, content) + content)


def _compute_checksum(name: str, content: bytes) -> bytes:
    return hashlib.sha256(name.encode() + content).digest()
