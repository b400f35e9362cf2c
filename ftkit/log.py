"""Diagnostics: information through `logging`, and warnings through `warnings`."""

import os
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from ftkit.errors import FtkitWarning
from ftkit.terminal import escape_control_characters, write_stderr

DEBUG, INFO, WARNING, ERROR = 10, 20, 30, 40  # the levels of `logging`
LEVELS = (WARNING, INFO, DEBUG)  # indexed by -verbose
_PACKAGE_PREFIX = os.path.dirname(__file__) + os.sep

_verbosity: ContextVar[int] = ContextVar("verbosity", default=0)
_issued_warnings: ContextVar[set[str] | None] = ContextVar("issued_warnings", default=None)


class _Logger:
    """The verbosity selects the messages. They go to the host program's handlers if it logs
    `ftkit` at INFO or below, and otherwise to stderr, where fastText's `verbose` prints."""

    def debug(self, message: str) -> None:
        self._log(DEBUG, message)

    def info(self, message: str) -> None:
        self._log(INFO, message)

    def error(self, message: str) -> None:
        self._log(ERROR, message)

    def _log(self, level: int, message: str) -> None:
        if level < LEVELS[min(get_verbosity(), 2)]:
            return
        if "logging" in sys.modules:  # otherwise there is no handler, and the import is slow
            import logging

            target = logging.getLogger("ftkit")
            if target.isEnabledFor(INFO) and target.hasHandlers():
                return target.log(level, escape_control_characters(message), stacklevel=3)
        write_stderr(message)


logger = _Logger()


def get_verbosity() -> int:
    return _verbosity.get()


@contextmanager
def use_verbosity(level: int) -> Iterator[None]:
    """Within the block, 0 shows warnings only, 1 adds information, and 2 adds progress."""
    token = _verbosity.set(level)
    try:
        yield
    finally:
        _verbosity.reset(token)


@contextmanager
def skip_repeated_warnings(messages: set[str]) -> Iterator[None]:
    """Within the block, `warn` skips `messages`, and adds each new message to them."""
    token = _issued_warnings.set(messages)
    try:
        yield
    finally:
        _issued_warnings.reset(token)


def warn(message: str) -> None:
    """Issue an FtkitWarning, attributed to the first caller outside the package."""
    if (issued_messages := _issued_warnings.get()) is not None:
        if message in issued_messages:
            return
        issued_messages.add(message)
    message = escape_control_characters(message)
    warnings.warn(message, FtkitWarning, stacklevel=2, skip_file_prefixes=(_PACKAGE_PREFIX,))


def print_warnings() -> None:
    """Print every warning as the line `Warning: ...`. For the command line and its workers."""
    warnings.simplefilter("always", FtkitWarning)
    warnings.showwarning = lambda message, *_, **__: write_stderr(f"Warning: {message}")
