"""One worker process: uvicorn, with limits on connections and a shutdown that drops no request.

After a reload the old workers pass their idle connections to the new ones (SCM_RIGHTS, unix(7)).
Closing them would race with a client's next request, and keeping them would serve the old model.
"""

import asyncio
import gc
import os
import signal
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import uvicorn
import uvloop
from starlette.types import ASGIApp
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

MAX_CONNECTIONS = 1024  # or twice -maxRequests; uvicorn answers the excess with 503
MAX_HEADER_BYTES = 1 << 16
MAX_PIPELINED_REQUESTS = 64
KEEP_ALIVE_SECONDS = 20
TIMEOUT_SECONDS = 30  # for a client to send its request or read the response
DRAIN_POLL_SECONDS = 0.02
BACKLOG = 2048
STOP_SIGNALS = frozenset({signal.SIGTERM, signal.SIGINT})
RETIRE_SIGNAL = signal.SIGUSR1


@dataclass(frozen=True)
class Sockets:
    """The sockets that all workers inherit."""

    listener: socket.socket
    handoff_sender: socket.socket
    handoff_receiver: socket.socket


class BoundedProtocol(HttpToolsProtocol):
    """uvicorn does not limit headers, pipelining, or the time that a client takes."""

    _header_bytes = 0  # received since the last complete header section or body chunk
    _is_receiving = False

    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        self._start_time = time.monotonic()

    def data_received(self, data: bytes | memoryview) -> None:
        self._header_bytes += len(data)
        super().data_received(data)
        if len(self.pipeline) > MAX_PIPELINED_REQUESTS:
            self.transport.abort()
        elif self._header_bytes > MAX_HEADER_BYTES and not self.transport.is_closing():
            self.send_400_response(f"The headers are over {MAX_HEADER_BYTES} bytes.")

    def on_message_begin(self) -> None:
        self._is_receiving, self._start_time = True, time.monotonic()
        super().on_message_begin()

    def on_headers_complete(self) -> None:
        self._header_bytes = 0
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._header_bytes = 0
        super().on_body(body)

    def on_message_complete(self) -> None:
        self._is_receiving = False
        super().on_message_complete()

    def is_idle(self) -> bool:
        is_responding = self.cycle is not None and not self.cycle.response_complete
        is_busy = self._is_receiving or is_responding or self.transport.is_closing()
        return not is_busy and not self.transport.get_write_buffer_size()

    def enforce_timeout(self, now: float) -> None:
        is_client_turn = self._is_receiving or self.flow.write_paused
        if not is_client_turn and self.cycle is not None and not self.cycle.response_started:
            self._start_time = now
        elif now - self._start_time > TIMEOUT_SECONDS:
            self.transport.abort()


class Worker(uvicorn.Server):
    def __init__(
        self, app: ASGIApp, sockets: Sockets, max_requests: int, signals: list[int], parent_id: int
    ) -> None:
        """`signals` is the list to which the inherited handlers append."""
        config = uvicorn.Config(
            app,
            http=BoundedProtocol,
            ws="none",
            lifespan="off",
            interface="asgi3",
            log_config=None,
            log_level="error",  # its warnings are one for each rejected request
            access_log=False,
            proxy_headers=False,
            server_header=False,
            limit_concurrency=max(MAX_CONNECTIONS, 2 * max_requests),
            timeout_keep_alive=KEEP_ALIVE_SECONDS,
            backlog=BACKLOG,
        )
        super().__init__(config)
        self._sockets, self._signals, self._parent_id = sockets, signals, parent_id
        self._connections: set[Any] = self.server_state.connections
        self._adoptions: set[asyncio.Task[Any]] = set()

    def run_until_stopped(self) -> None:
        gc.freeze()  # or the collector would write to, and so copy, the supervisor's pages
        uvloop.run(self.serve([self._sockets.listener.dup()]))

    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield

    def _is_stopping(self) -> bool:
        return not STOP_SIGNALS.isdisjoint(self._signals) or os.getppid() != self._parent_id

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        asyncio.get_running_loop().add_reader(self._sockets.handoff_receiver, self._receive_handoff)

    async def on_tick(self, counter: int) -> bool:
        if counter % 10 == 0:
            self._enforce_timeouts()
        return await super().on_tick(counter) or bool(self._signals) or self._is_stopping()

    def _enforce_timeouts(self) -> None:
        now = time.monotonic()
        for connection in list(self._connections):
            connection.enforce_timeout(now)

    def _adopt_connection(self, connection: socket.socket) -> None:
        def create_protocol() -> BoundedProtocol:
            return BoundedProtocol(self.config, self.server_state, {})

        loop = asyncio.get_running_loop()
        task = loop.create_task(loop.connect_accepted_socket(create_protocol, connection))
        self._adoptions.add(task)
        task.add_done_callback(self._adoptions.discard)

    def _receive_handoff(self) -> None:
        with suppress(BlockingIOError):
            while True:
                for descriptor in socket.recv_fds(self._sockets.handoff_receiver, 1, 1)[1]:
                    self._adopt_connection(socket.socket(fileno=descriptor))

    def _release_connection(self, connection: BoundedProtocol) -> None:
        with suppress(OSError):  # the queue is full, so the next poll retries
            if not self._is_stopping():
                descriptor = connection.transport.get_extra_info("socket").fileno()
                socket.send_fds(self._sockets.handoff_sender, [b"c"], [descriptor])
            connection.transport.close()

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        """Stop accepting, and return when every connection has finished or has been passed on."""
        asyncio.get_running_loop().remove_reader(self._sockets.handoff_receiver)
        for server in self.servers:
            server.close()
        with self._sockets.listener as listener, suppress(OSError):
            if self._is_stopping():  # closing the listener would reset the queued connections
                self._receive_handoff()
                for _ in range(BACKLOG):
                    self._adopt_connection(listener.accept()[0])
        while self._connections or self._adoptions:
            await asyncio.sleep(DRAIN_POLL_SECONDS)  # reads the requests that have arrived
            self._enforce_timeouts()
            for connection in list(self._connections):
                if connection.is_idle():
                    self._release_connection(connection)
                else:
                    connection.retire(0)  # its response has `Connection: close`
