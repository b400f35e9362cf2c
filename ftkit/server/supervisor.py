"""The parent process: it loads the model, forks the workers, and replaces them on a reload.

Only this process opens the model. Workers inherit its mapping and its indexes, so there is one
copy whatever the format, and no worker ever sees a model that failed to load.
"""

import gc
import multiprocessing
import os
import signal
import socket
import stat
import time
from collections.abc import Callable
from multiprocessing.connection import wait
from multiprocessing.process import BaseProcess

from ftkit.api.model import Model
from ftkit.errors import FtkitError, OptionError
from ftkit.log import logger, warn
from ftkit.options.serving import MAX_DEFAULT_WORKERS, ServingOptions
from ftkit.parallel import get_cpu_count
from ftkit.server import metrics
from ftkit.server.access import AccessPolicy
from ftkit.server.app import Application
from ftkit.server.service import Service
from ftkit.server.worker import BACKLOG, RETIRE_SIGNAL, STOP_SIGNALS, Sockets, Worker

POLL_SECONDS = 0.2
MAX_GENERATIONS = 3  # of workers alive at once, each with its model; further reloads wait
SHUTDOWN_SECONDS = 60


def _bind_listener(options: ServingOptions) -> socket.socket:
    try:
        host = options.host.removeprefix("[").removesuffix("]")
        addresses = socket.getaddrinfo(host, options.port, type=socket.SOCK_STREAM)
        family, *_, address = min(addresses, key=lambda each: each[0] != socket.AF_INET)
        listener = socket.create_server(address, family=family, backlog=BACKLOG)
    except (OSError, UnicodeError) as error:
        reason = str(getattr(error, "strerror", error)).partition(" (while")[0]
        raise OptionError(
            f"cannot listen on -host {options.host} -port {options.port}: {reason}"
        ) from None
    listener.setblocking(False)
    return listener


def _get_file_version(path: str) -> tuple[int, ...] | None:
    """Return a value that changes with a regular file's content, or None for any other path."""
    try:
        status = os.stat(path)
    except OSError:
        return None
    version = status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
    return version if stat.S_ISREG(status.st_mode) else None


class Supervisor:
    def __init__(self, model_path: str, options: ServingOptions) -> None:
        self._path, self._options = model_path, options
        self._worker_count = options.workers or min(get_cpu_count(), MAX_DEFAULT_WORKERS)
        self._row_count = MAX_GENERATIONS * self._worker_count
        self._metrics = metrics.Metrics(self._row_count)
        # By row of the metrics. Retired workers have an earlier model, and are finishing.
        self._workers: dict[int, BaseProcess] = {}
        self._retired_workers: dict[int, BaseProcess] = {}
        self._signals: list[int] = []

    def run(self, report_url: Callable[[str], object]) -> None:
        """Serve until SIGTERM or SIGINT. `report_url` is called once the workers have started."""
        sender, receiver = socket.socketpair(type=socket.SOCK_DGRAM)
        with sender, receiver, _bind_listener(self._options) as listener:
            sender.setblocking(False)
            receiver.setblocking(False)
            self._sockets = Sockets(listener, sender, receiver)
            address, port, *_ = listener.getsockname()
            self._access = AccessPolicy.from_environment(self._options, address)
            self._attempted_version = self._polled_version = _get_file_version(self._path)
            self._load_model()
            for number in *STOP_SIGNALS, RETIRE_SIGNAL:
                signal.signal(number, lambda number, _: self._signals.append(number))
            try:
                self._start_workers()
                report_url(f"http://{f'[{address}]' if ':' in address else address}:{port}")
                while not self._count_stop_signals():
                    self._replace_exited_workers()
                    self._reload_if_changed()
                    time.sleep(POLL_SECONDS)
            finally:
                self._stop_workers()

    def _count_stop_signals(self) -> int:
        return sum(number in STOP_SIGNALS for number in self._signals)

    def _load_model(self) -> None:
        name = os.fsencode(os.path.basename(self._path)).decode(errors="replace")
        service = Service(Model(self._path), name, self._options)
        service.warm_up()
        self._service = service
        self._metrics.supervisor_values[metrics.LOAD_TIME] = service.load_time

    def _run_worker(self, row: int, parent_id: int) -> None:
        self._metrics.select_row(row)
        app = Application(self._service, self._options, self._access, self._metrics)
        worker = Worker(app, self._sockets, self._options.maxRequests, self._signals, parent_id)
        worker.run_until_stopped()

    def _start_workers(self) -> None:
        while RETIRE_SIGNAL in self._signals:  # sent to this process, but workers would inherit it
            self._signals.remove(RETIRE_SIGNAL)
        while len(self._workers) < self._worker_count:
            row = min(set(range(self._row_count)) - {*self._workers, *self._retired_workers})
            context = multiprocessing.get_context("fork")
            process = context.Process(target=self._run_worker, args=(row, os.getpid()))
            process.start()
            self._workers[row] = process

    def _replace_exited_workers(self) -> None:
        for row, process in list(self._retired_workers.items()):
            if process.is_alive():  # repeated, because a new process can miss a signal
                os.kill(process.pid or 0, RETIRE_SIGNAL)
            else:
                del self._retired_workers[row]
        for row, process in list(self._workers.items()):
            if not process.is_alive():
                del self._workers[row]
                self._metrics.supervisor_values[metrics.WORKER_RESTARTS] += 1
                warn(f"worker {process.pid} exited with status {process.exitcode}; replacing it")
        try:
            self._start_workers()
        except OSError as error:  # the next poll retries
            warn(f"cannot start a worker: {error.strerror}")

    def _reload_if_changed(self) -> None:
        """Reload once the file has been the same for two polls, so that a copy has time to end."""
        version = _get_file_version(self._path)
        is_stable, self._polled_version = version == self._polled_version, version
        has_free_rows = len(self._retired_workers) + 2 * self._worker_count <= self._row_count
        if version in (None, self._attempted_version) or not is_stable or not has_free_rows:
            return
        self._attempted_version = version
        try:
            self._load_model()
        except Exception as error:  # no file may stop the server
            reason = error if isinstance(error, FtkitError) else repr(error)
            warn(f"still serving the previous model: {reason}")
            self._metrics.supervisor_values[metrics.FAILED_RELOADS] += 1
            return
        finally:
            gc.collect()  # or new workers would inherit the discarded model
        self._retired_workers |= self._workers
        self._workers = {}
        self._replace_exited_workers()
        self._metrics.supervisor_values[metrics.RELOADS] += 1
        logger.info(f"Reloaded {self._path}")

    def _stop_workers(self) -> None:
        """Wait for the requests in flight, until the timeout or a second signal."""
        self._sockets.listener.close()
        deadline = time.monotonic() + SHUTDOWN_SECONDS
        processes = [*self._workers.values(), *self._retired_workers.values()]
        while processes := [process for process in processes if process.is_alive()]:
            is_forced = time.monotonic() > deadline or self._count_stop_signals() > 1
            for process in processes:
                process.kill() if is_forced else process.terminate()
            wait([process.sentinel for process in processes], POLL_SECONDS)
