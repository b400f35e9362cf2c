"""Start `ftkit serve` on a loopback port, or its application in this process, and query it."""

import asyncio
import http.client
import json
import os
import socket
import subprocess
import time
from contextlib import closing, contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

from prometheus_client.parser import text_string_to_metric_families
from support import build_command

from ftkit.options.serving import ServingOptions
from ftkit.server.access import AccessPolicy
from ftkit.server.app import Application
from ftkit.server.metrics import Metrics
from ftkit.server.service import Service

TIMEOUT_SECONDS = 120


class Response(NamedTuple):
    status: int
    headers: Any
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)


def read_response(connection):
    """Read one response from an HTTPConnection or a socket."""
    if isinstance(connection, socket.socket):
        response = http.client.HTTPResponse(connection)
        response.begin()
    else:
        response = connection.getresponse()
    return Response(response.status, response.headers, response.read())


def wait_until(condition):
    """`condition` blocks on a request, so the loop needs no sleep."""
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not condition():
        assert time.monotonic() < deadline, "timed out"


@dataclass
class Server:
    process: subprocess.Popen
    url: str
    token: str | None

    @property
    def port(self):
        return int(self.url.rpartition(":")[2])

    def connect(self):
        return http.client.HTTPConnection("127.0.0.1", self.port, TIMEOUT_SECONDS)

    def send(self, path, body=None, headers=None, connection=None):
        """POST `body`, as JSON if it is a dict, or else GET. A header set to None is omitted."""
        if connection is None:
            with closing(self.connect()) as connection:
                return self.send(path, body, headers, connection)
        headers = {"Authorization": self.token and f"Bearer {self.token}"} | (headers or {})
        connection.request(
            "GET" if body is None else "POST",
            path,
            json.dumps(body) if isinstance(body, dict) else body,
            {name: value for name, value in headers.items() if value is not None},
        )
        return read_response(connection)

    def send_headers(self, content_length):
        """Return a socket on which a request to /predict waits for `100 Continue`."""
        connection = socket.create_connection(("127.0.0.1", self.port), TIMEOUT_SECONDS)
        connection.sendall(
            f"POST /predict HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {self.token}\r\n"
            f"Expect: 100-continue\r\nContent-Length: {content_length}\r\n\r\n".encode()
        )
        return connection

    def begin_request(self, body):
        """Return a socket on which the application has admitted a request and awaits `body`."""
        connection = self.send_headers(len(body))
        assert connection.recv(100) == b"HTTP/1.1 100 Continue\r\n\r\n"
        return connection

    def read_metric(self, name, **labels):
        families = text_string_to_metric_families(self.send("/metrics").body.decode())
        samples = (sample for family in families for sample in family.samples)
        return sum(s.value for s in samples if s.name == name and s.labels == labels)

    def read_log_line(self):
        return self.process.stderr.readline()


@contextmanager
def start_server(model_path, *flags, token=None):
    environment = {name: value for name, value in os.environ.items() if name != "FTKIT_TOKEN"}
    with subprocess.Popen(
        build_command("serve", model_path, "-port", 0, *flags),
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        env=environment | ({"FTKIT_TOKEN": token} if token else {}),
    ) as process:
        try:
            line = process.stdout.readline()
            assert line.startswith("Serving on "), process.stderr.read()
            yield Server(process, line.split()[-1], token)
        finally:
            process.terminate()


def create_application(model):
    options = ServingOptions()
    model_service = Service(model, "model.bin", options)
    return Application(model_service, options, AccessPolicy(None, None), Metrics(1))


async def post_json(application, path, body, on_send=None):
    """Return the response. `on_send` is awaited for each message."""
    messages = []

    async def receive():
        return {"type": "http.request", "body": json.dumps(body).encode(), "more_body": False}

    async def send(message):
        messages.append(message)
        if on_send:
            await on_send()

    scope = {"type": "http", "method": "POST", "path": path, "headers": []}
    await application(scope, receive, send)
    return Response(messages[0]["status"], messages[0]["headers"], messages[1]["body"])


def query_model(model, path, body):
    """Send one request to the application, in this process."""
    return asyncio.run(post_json(create_application(model), path, body))
