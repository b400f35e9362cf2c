"""Limits and failures that are impractical to reach in a server process, tested in this one."""

import asyncio
import socket
import time

import pytest
import uvicorn
from http_server import create_application, post_json, query_model
from uvicorn.server import ServerState

from ftkit.server import app, errors, worker

TEXT = "confidential request text"
HEALTH_REQUEST = b"GET /health HTTP/1.1\r\nHost: localhost\r\n\r\n"


@pytest.mark.parametrize(
    ("path", "body", "status"),
    [
        ("/predict", {"texts": ["a"] * 5, "k": -1}, 200),
        ("/predict", {"texts": ["a"] * 6, "k": -1}, 413),
        ("/predict", {"texts": ["a"] * 6, "k": -1, "labels": ["sea"]}, 200),
        ("/neighbors", {"word": "a", "k": 21}, 413),
        ("/v1/embeddings", {"input": ["a", "b"]}, 413),
    ],
)
def test_the_result_count_is_limited(classifier, monkeypatch, path, body, status):
    monkeypatch.setattr(errors, "MAX_RESULT_COUNT", 20)
    assert query_model(classifier, path, body).status == status


def test_word_vectors_cannot_predict(vectors):
    assert query_model(vectors, "/predict", {"text": "a"}).status == 400


def test_unsent_responses_cause_503_until_they_are_sent(classifier, monkeypatch):
    monkeypatch.setattr(app, "MAX_UNSENT_BYTES", 10)
    application, statuses = create_application(classifier), []

    async def post_another():
        statuses.append((await post_json(application, "/predict", {"text": TEXT})).status)

    asyncio.run(post_json(application, "/predict", {"text": TEXT}, on_send=post_another))
    asyncio.run(post_another())
    assert statuses == [503, 503, 200]


def test_an_internal_error_is_logged_without_its_message(classifier, monkeypatch, capfd):
    def fail(text, label):
        raise KeyError(text)

    monkeypatch.setattr(classifier, "explain", fail)
    assert query_model(classifier, "/explain", {"text": TEXT}).status == 500
    log = capfd.readouterr().err
    assert "KeyError" in log
    assert TEXT not in log


def is_disconnected(data, elapsed_seconds=0):
    """Whether the protocol disconnects a client that sent `data` to a blocked application."""

    async def wait_forever(scope, receive, send):
        await asyncio.Event().wait()

    async def run_protocol():
        config = uvicorn.Config(wait_forever, log_config=None, ws="none")
        server_end, client_end = socket.socketpair()
        transport, protocol = await asyncio.get_running_loop().connect_accepted_socket(
            lambda: worker.BoundedProtocol(config, ServerState(), {}), server_end
        )
        with client_end:
            protocol.data_received(data)
            protocol.enforce_timeout(time.monotonic() + elapsed_seconds)
            is_closing = transport.is_closing()
            transport.abort()
        return is_closing

    return asyncio.run(run_protocol())


@pytest.mark.parametrize(
    "data", [b"", HEALTH_REQUEST[:-2], HEALTH_REQUEST[:-2] + b"Content-Length: 2\r\n\r\n{"]
)
def test_an_unfinished_request_times_out(data):
    assert not is_disconnected(data)
    assert is_disconnected(data, worker.TIMEOUT_SECONDS + 1)


def test_waiting_for_the_server_does_not_time_out():
    assert not is_disconnected(HEALTH_REQUEST, worker.TIMEOUT_SECONDS + 1)


def test_pipelining_is_limited():
    assert not is_disconnected(HEALTH_REQUEST * (1 + worker.MAX_PIPELINED_REQUESTS))
    assert is_disconnected(HEALTH_REQUEST * (2 + worker.MAX_PIPELINED_REQUESTS))
