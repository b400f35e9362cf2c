"""Progress on stderr: a live bar on a terminal, and periodic log lines elsewhere."""

import time
from contextlib import suppress
from typing import Any, Self

from ftkit.log import get_verbosity, logger
from ftkit.terminal import escape_control_characters, is_stderr_terminal

LOG_INTERVAL_SECONDS = 10
BAR_DELAY_SECONDS = 0.3  # a shorter job neither shows a bar nor imports tqdm
MIN_SECONDS = 1e-6


def _create_bar(status: str, total: float | None) -> Any:
    import shutil
    from threading import RLock

    from tqdm import tqdm

    class Bar(tqdm):
        monitor_interval = 0  # no thread may outlive the job

    Bar.set_lock(RLock())  # the default lock starts multiprocessing's resource tracker process
    column_count, row_count = shutil.get_terminal_size()
    return Bar(
        desc=status,
        total=total,
        bar_format="{desc} {bar}" if total else "{desc}",
        leave=False,
        miniters=0,
        ncols=column_count - 1,
        nrows=max(row_count, 2),
    )


class Progress:
    """The progress of one job. Use it as a context manager, and call `update`."""

    def __init__(self, name: str, total: float | None = None) -> None:
        self._name, self._total = name, total
        self._start_time = self._last_log_time = time.monotonic()
        self._shows_bar = get_verbosity() >= 2 and is_stderr_terminal()
        self._bar: Any = None

    @property
    def seconds(self) -> float:
        """The elapsed time. It is positive even on a coarse clock, so rates can divide by it."""
        return max(time.monotonic() - self._start_time, MIN_SECONDS)

    def update(self, completed: float, detail: str = "") -> None:
        if self._shows_bar and self.seconds > BAR_DELAY_SECONDS:
            with suppress(OSError):  # a closed terminal must not abort the job
                self._draw_bar(completed, detail)
        elif time.monotonic() - self._last_log_time > LOG_INTERVAL_SECONDS:
            self._last_log_time = time.monotonic()
            logger.debug(self._format_status(completed, detail))

    def _format_status(self, completed: float, detail: str) -> str:
        if not (self._total and completed):
            return f"{self._name}: {detail}"
        fraction = min(completed / self._total, 1)
        minutes, seconds = divmod(round(self.seconds * (1 / fraction - 1)), 60)
        return f"{self._name}: {fraction:5.1%} {detail} ETA {minutes}:{seconds:02}"

    def _draw_bar(self, completed: float, detail: str) -> None:
        status = escape_control_characters(self._format_status(completed, detail))
        if self._bar is None:
            self._bar = _create_bar(status, self._total)
        self._bar.set_description_str(status, refresh=False)
        self._bar.update(min(completed, self._total or completed) - self._bar.n)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar is not None:
            with suppress(OSError):
                self._bar.close()
