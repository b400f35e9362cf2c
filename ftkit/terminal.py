"""Keep terminals and spreadsheets from executing users' text."""

import errno
import re
import sys
from contextlib import suppress

# C0 and C1 controls except tab and newline, and the surrogates that stand for invalid UTF-8.
_UNSAFE_CHARACTERS = r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]"
_FORMULA_PREFIXES = (b"=", b"+", b"-", b"@", b'"')


def escape_control_characters(text: str) -> str:
    """Replace control characters, other than tab and newline, by U+FFFD."""
    return re.sub(_UNSAFE_CHARACTERS, "\ufffd", text)


def is_stderr_terminal() -> bool:
    return sys.stderr is not None and not sys.stderr.closed and sys.stderr.isatty()


def write_stderr(message: str) -> None:
    """Print a diagnostic line. A closed or full stderr must not abort the work it describes."""
    if sys.stderr is not None:
        with suppress(OSError, ValueError):
            print(escape_control_characters(message), file=sys.stderr, flush=True)


def is_stdout_terminal() -> bool:
    return sys.stdout is not None and sys.stdout.isatty()


def write_stdout(data: str | bytes | memoryview) -> None:
    """Write exact bytes to a pipe or file, and text without control characters to a terminal.

    Each call flushes, so an interactive reader gets its answer and a write error is raised here.
    """
    if sys.stdout is None:
        raise OSError(errno.EBADF, "standard output is closed")
    if is_stdout_terminal():
        text = data if isinstance(data, str) else str(data, "utf-8", "replace")
        data = escape_control_characters(text)
    if isinstance(data, str):
        data = data.encode("utf-8", "surrogateescape")
    sys.stdout.buffer.write(data)
    sys.stdout.buffer.flush()


def escape_spreadsheet_cell(text: bytes) -> bytes:
    """Prefix an apostrophe to a cell that a spreadsheet would evaluate as a formula."""
    return b"'" + text if text.startswith(_FORMULA_PREFIXES) else text
