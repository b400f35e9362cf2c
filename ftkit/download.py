"""Resumable downloads over HTTP (RFC 9110, sections 13.1.5 and 14)."""

import fcntl
import os
from http import HTTPStatus
from http.client import HTTPException, IncompleteRead
from io import FileIO
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import Request, urlopen

from ftkit.errors import FtkitError
from ftkit.log import logger
from ftkit.progress import Progress

CHUNK_BYTES = 1 << 20
TIMEOUT_SECONDS = 60
MAX_ATTEMPTS = 5


def _append_remainder(url: str, partial: FileIO, validator_path: Path) -> None:
    """Complete `partial`. `validator_path` records the version of `url` that its bytes are from."""
    validator = validator_path.read_text() if validator_path.exists() else ""
    # The last byte is requested again, because a range that starts at the end is an error.
    offset = max(os.fstat(partial.fileno()).st_size - 1, 0) if validator else 0
    headers = {"Range": f"bytes={offset}-", "If-Range": validator} if offset else {}
    with urlopen(Request(url, headers=headers), timeout=TIMEOUT_SECONDS) as response:
        if response.status != HTTPStatus.PARTIAL_CONTENT:  # the file changed, or has no ranges
            offset = 0
        partial.truncate(offset)
        entity_tag = response.headers.get("ETag", "")
        is_strong = entity_tag.startswith('"')  # If-Range accepts no weak tag
        validator_path.write_text(
            entity_tag if is_strong else response.headers.get("Last-Modified", "")
        )
        with (
            Progress("Downloading", response.length) as progress,
            open(partial.fileno(), "ab", closefd=False) as output,
        ):
            byte_count = 0
            while chunk := response.read1(CHUNK_BYTES):
                byte_count += output.write(chunk)
                progress.update(byte_count, f"{(offset + byte_count) / 1e6:,.0f} MB")
        if response.length:  # the bytes that Content-Length promised and that did not arrive
            raise IncompleteRead(b"", response.length)


def download_file(url: str, path: str) -> None:
    """Download `url` to `path.part`, continuing an earlier attempt, and rename that to `path`."""
    partial_path, validator_path = Path(f"{path}.part"), Path(f"{path}.part.version")
    logger.info(f"Downloading {url}")
    with FileIO(partial_path, "a") as partial:
        fcntl.flock(partial, fcntl.LOCK_EX)
        if os.path.exists(path) and os.path.samestat(os.fstat(partial.fileno()), os.stat(path)):
            return  # the previous holder of the lock completed the download
        for attempt in range(1, MAX_ATTEMPTS + 1):
            initial_size = os.fstat(partial.fileno()).st_size
            try:
                _append_remainder(url, partial, validator_path)
                break
            except (OSError, HTTPException) as error:
                if isinstance(error, HTTPError):
                    error.close()
                size = os.fstat(partial.fileno()).st_size
                if size > initial_size and attempt < MAX_ATTEMPTS:
                    continue
                if not size:
                    partial_path.unlink(missing_ok=True)
                    validator_path.unlink(missing_ok=True)
                cause = "the connection closed" if isinstance(error, IncompleteRead) else error
                hint = f"; a new call resumes after {size:,} bytes" if size else ""
                raise FtkitError(f"cannot download {url}: {cause}{hint}") from None
        os.fsync(partial.fileno())
        validator_path.unlink()  # first, because another process may create both names again
        partial_path.replace(path)
