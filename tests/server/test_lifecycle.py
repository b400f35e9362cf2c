"""Workers, reloads and shutdown. Each test starts a server on a copy of the model."""

import json
import shutil
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from threading import Event

import psutil
import pytest
from http_server import read_response, start_server, wait_until
from support import run_expecting_error

import ftkit

SECRET = "confidential-request-text"
BODY = json.dumps({"text": SECRET}).encode()


@pytest.fixture
def live_path(classifier_path, tmp_path):
    return Path(shutil.copy(classifier_path, tmp_path / "live.bin"))


@pytest.fixture
def server(live_path):
    with start_server(live_path, "-workers", 2) as server:
        yield server


def get_dimension(server, connection=None):
    response = server.send("/v1/embeddings", {"input": "apple"}, connection=connection)
    return len(response.json["data"][0]["embedding"])


def get_workers(server):
    return psutil.Process(server.process.pid).children()


def replace_file(source, target):
    Path(shutil.copy(source, target.with_suffix(".new"))).replace(target)


def test_a_reload_drops_no_request(server, live_path, classifier_path, vectors_path):
    is_done = Event()

    def send_requests(keep_alive):
        with closing(server.connect()) as connection:
            dimensions = set()
            while not is_done.is_set():
                dimensions.add(get_dimension(server, connection if keep_alive else None))
            return dimensions

    with ThreadPoolExecutor() as pool, closing(server.connect()) as idle_connection:
        futures = [pool.submit(send_requests, keep_alive) for keep_alive in (True, False)]
        try:
            for write, source, dimension in (
                (replace_file, vectors_path, 24),
                (shutil.copy, classifier_path, 20),
            ):
                assert get_dimension(server, idle_connection) != dimension
                old_workers = get_workers(server)
                write(source, live_path)
                assert not psutil.wait_procs(old_workers, timeout=15)[1]
                assert get_dimension(server, idle_connection) == dimension
        finally:
            is_done.set()
    assert [future.result() for future in futures] == [{20, 24}] * 2


def test_a_damaged_file_leaves_the_old_model_serving(server, live_path, vectors_path):
    content = vectors_path.read_bytes()
    corrupted = bytearray(content)
    corrupted[len(content) // 2] ^= 1
    for damaged in content[: len(content) // 2], corrupted, b"":
        live_path.write_bytes(damaged)
        assert "still serving the previous model" in server.read_log_line()
        assert get_dimension(server) == 20
    live_path.write_bytes(content)
    wait_until(lambda: get_dimension(server) == 24)
    assert server.read_metric("ftkit_model_reloads_total", result="failure") >= 3


def is_listening(server):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", server.port)) == 0


def test_sigterm_finishes_the_requests_in_flight(server):
    with server.begin_request(BODY) as connection, closing(server.connect()) as idle_connection:
        server.send("/health", connection=idle_connection)
        server.process.terminate()
        assert idle_connection.sock.recv(1) == b""
        wait_until(lambda: not is_listening(server))
        connection.sendall(BODY)
        assert read_response(connection).status == 200
    assert server.process.wait(timeout=15) == 0


def test_no_request_text_is_logged(server):
    for path, body in (
        (f"/{SECRET}?text={SECRET}", None),
        ("/predict", BODY),
        ("/predict", BODY[:-1]),
        ("/predict", {"text": "a", "labels": [SECRET]}),
    ):
        server.send(path, body)
    server.process.terminate()
    assert server.process.communicate(timeout=60) == ("", "")


def test_a_killed_worker_is_replaced_and_its_counts_remain(server):
    server.send("/predict", BODY)
    for worker in get_workers(server):
        worker.kill()
        assert f"worker {worker.pid} exited" in server.read_log_line()
    assert server.read_metric("ftkit_requests_total", path="/predict", status="200") == 1


def test_workers_exit_when_the_supervisor_is_killed(server):
    server.process.kill()
    assert server.process.communicate(timeout=60) == ("", "")  # the workers hold the pipes too


def test_workers_share_one_mapping_which_survives_truncation(data_directory, tmp_path):
    path = tmp_path / "large.bin"
    model = ftkit.train_supervised(
        data_directory / "test.txt", dim=50, wordNgrams=2, bucket=100_000, epoch=1, verbose=0
    )
    model.save_model(path, "fasttext")

    def get_mapped_inodes(name):
        maps = [Path(f"/proc/{worker.pid}/maps").read_text() for worker in get_workers(server)]
        return [line.split()[4] for text in maps for line in text.splitlines() if name in line]

    with start_server(path, "-workers", 2) as server:
        expected = server.send("/predict", BODY).body
        assert get_mapped_inodes(path.name) == [str(path.stat().st_ino)] * 2
        path.write_bytes(b"")
        assert server.send("/predict", BODY).body == expected
        first_inode, second_inode = get_mapped_inodes("memfd:ftkit-model")
        assert first_inode == second_inode


def test_a_port_in_use_is_one_error_line(classifier_path):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
        message = run_expecting_error("serve", classifier_path, "-port", port)
    assert message.endswith(f"-port {port}: Address already in use")
