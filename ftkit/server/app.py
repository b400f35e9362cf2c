"""The ASGI application of one worker: access control, admission control, routing and errors."""

import asyncio
import time
import traceback
from collections.abc import Awaitable, Callable
from typing import Any

import msgspec
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.responses import Response
from starlette.routing import Route, Router
from starlette.types import Receive, Scope, Send

from ftkit.errors import FtkitError
from ftkit.log import logger
from ftkit.options.serving import ServingOptions
from ftkit.server import openapi
from ftkit.server.access import AccessPolicy
from ftkit.server.errors import RequestError, format_error
from ftkit.server.metrics import Metrics
from ftkit.server.routes import PUBLIC_PATHS, QUERIES, Query
from ftkit.server.schemas import HealthResponse, decode_request
from ftkit.server.service import Service

MAX_INLINE_BYTES = 1 << 16  # a smaller body takes less time than a few hand-offs to a thread
MAX_UNSENT_BYTES = 64 << 20  # of responses that clients have not read
JSON = "application/json"
JSON_HEADER = b"content-type", JSON.encode()
END_OF_BODY = {"type": "http.response.body"}


def _create_overload_error() -> RequestError:
    return RequestError(503, "the server is overloaded; retry", headers={"Retry-After": "1"})


def _convert_error(error: Exception) -> HTTPException:
    if isinstance(error, HTTPException):
        return error
    if isinstance(error, FtkitError):
        return RequestError(400, str(error))
    if isinstance(error, MemoryError):
        return _create_overload_error()
    logger.error(f"A request failed with {type(error).__name__}")  # its message may quote the text
    for frame in traceback.extract_tb(error.__traceback__):
        logger.error(f"  {frame.filename}:{frame.lineno} in {frame.name}")
    return RequestError(500, "internal error; see the server's log")


async def _send_error(error: HTTPException, scope: Scope, receive: Receive, send: Send) -> None:
    response = Response(format_error(error), error.status_code, error.headers, JSON)
    headers = response.raw_headers
    is_body_unread = "is_body_read" not in scope
    if is_body_unread and b"expect" in scope["header_values"]:  # the body may never be sent
        headers.append((b"connection", b"close"))
    await send({"type": "http.response.start", "status": error.status_code, "headers": headers})
    await send({"type": "http.response.body", "body": response.body, "more_body": True})
    # Closing a socket with unread data resets it, and the client would not see the response.
    while is_body_unread:
        is_body_unread = (await receive()).get("more_body", False)
    await send(END_OF_BODY)


class _QueryRunner:
    """Reads bodies and runs queries, with bounded memory for each stage."""

    def __init__(self, service: Service, options: ServingOptions) -> None:
        self._service, self._options = service, options
        self._request_count = self._unsent_bytes = 0
        self._thread_lock = asyncio.Lock()  # one slow query at a time; each may use all cores

    async def _read_body(self, scope: Scope, receive: Receive) -> bytes:
        chunks, size = [], 0
        while size <= self._options.maxBodySize:
            if (message := await receive())["type"] == "http.disconnect":
                raise ClientDisconnect
            chunks.append(message["body"])
            size += len(message["body"])
            if not message["more_body"]:
                scope["is_body_read"] = True
                break
        self._check_body_size(size)
        return b"".join(chunks)

    def _check_body_size(self, size: int) -> None:
        if size > (limit := self._options.maxBodySize):
            raise RequestError(413, f"the body is over -maxBodySize {limit} bytes")

    def _run_query(self, query: Query, decoder: Any, body: bytes) -> bytes:
        if self._unsent_bytes > MAX_UNSENT_BYTES:
            raise _create_overload_error()
        return query.handler(self._service, decode_request(decoder, body))

    async def _send_json(self, content: bytes, send: Send) -> None:
        headers = JSON_HEADER, (b"content-length", b"%d" % (size := len(content)))
        is_large = size > MAX_INLINE_BYTES
        self._unsent_bytes += size
        try:
            await send({"type": "http.response.start", "status": 200, "headers": headers})
            await send({"type": "http.response.body", "body": content, "more_body": is_large})
            if is_large:
                await send(END_OF_BODY)  # waits until the transport's buffer has drained
        finally:
            self._unsent_bytes -= size

    async def handle_request(
        self, query: Query, decoder: Any, scope: Scope, receive: Receive, send: Send
    ) -> None:
        self._check_body_size(int(scope["header_values"].get(b"content-length", 0)))
        if self._request_count >= self._options.maxRequests:
            raise _create_overload_error()
        self._request_count += 1
        try:
            body = await self._read_body(scope, receive)
            if query.is_slow or len(body) > MAX_INLINE_BYTES:
                async with self._thread_lock:
                    content = await asyncio.to_thread(self._run_query, query, decoder, body)
            else:
                content = self._run_query(query, decoder, body)
            await self._send_json(content, send)
        finally:
            self._request_count -= 1


class _QueryEndpoint:
    """An ASGI endpoint, because Starlette's Request and Response cost more than a prediction."""

    def __init__(self, runner: _QueryRunner, query: Query) -> None:
        self._runner, self._query = runner, query
        self._decoder: Any = msgspec.json.Decoder(query.request_type)

    def __call__(self, scope: Scope, receive: Receive, send: Send) -> Awaitable[None]:
        return self._runner.handle_request(self._query, self._decoder, scope, receive, send)


def _create_get_route(
    path: str, render: Callable[[], bytes], media_type: str, headers: dict[str, str] | None = None
) -> Route:
    async def respond(_: object) -> Response:
        return Response(render(), headers=headers, media_type=media_type)

    return Route(path, respond)


class Application:
    def __init__(
        self, service: Service, options: ServingOptions, access: AccessPolicy, metrics: Metrics
    ) -> None:
        self._access, self._metrics = access, metrics
        runner = _QueryRunner(service, options)
        page_headers = {"Content-Security-Policy": openapi.CONTENT_SECURITY_POLICY}
        routes = [
            *(
                Route(path, _QueryEndpoint(runner, query), methods=["POST"])
                for path, query in QUERIES.items()
            ),
            _create_get_route("/health", lambda: msgspec.json.encode(HealthResponse()), JSON),
            _create_get_route("/metrics", metrics.render_text, CONTENT_TYPE_PLAIN_0_0_4),
            _create_get_route("/v1/models", service.list_models, JSON),
            _create_get_route("/openapi.json", openapi.render_document, JSON),
            _create_get_route("/docs", openapi.render_page, "text/html", page_headers),
            _create_get_route("/", openapi.render_page, "text/html", page_headers),
        ]
        self._router = Router(routes, redirect_slashes=False)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        start_time, path = time.perf_counter(), scope["path"]
        scope["app"] = self  # makes the router raise its 404 and 405
        scope["header_values"] = headers = dict(scope["headers"])
        try:
            self._access.check_host(headers)
            if path not in PUBLIC_PATHS:
                self._access.check_client(headers)
            await self._router.app(scope, receive, send)
        except ClientDisconnect:
            return
        except Exception as error:
            http_error = _convert_error(error).with_traceback(None)  # frees the body
        else:
            return self._metrics.record_request(path, 200, time.perf_counter() - start_time)
        self._metrics.record_request(path, http_error.status_code, time.perf_counter() - start_time)
        await _send_error(http_error, scope, receive, send)
