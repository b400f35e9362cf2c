"""`util.download_model`, against a server on loopback."""

import gzip
import os
import random
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from file_server import FileServer

import ftkit
from ftkit import download, progress
from ftkit.util import download_model, util

NAME = "cc.en.300.bin"
URL_PATH = f"/{NAME}.gz"


def generate_vectors(seed):
    rng = random.Random(seed)
    return "".join(f"word{index} {rng.random()}\n" for index in range(500)).encode()


CONTENT = generate_vectors(0)


@pytest.fixture(autouse=True)
def server(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with FileServer() as server:
        monkeypatch.setattr(util, "DOWNLOAD_URL", server.url)
        server.files[URL_PATH] = gzip.compress(CONTENT)
        yield server


def interrupt_download(server):
    server.byte_limits = [1000, 0]
    with pytest.raises(ftkit.FtkitError, match="connection closed; a new call resumes"):
        download_model("en")


def test_model_is_downloaded_and_unpacked():
    assert Path(download_model("en")).read_bytes() == CONTENT
    assert sorted(os.listdir()) == [NAME, f"{NAME}.gz"]


def test_progress_is_reported(capsys, monkeypatch):
    monkeypatch.setattr(progress, "LOG_INTERVAL_SECONDS", -1)
    download_model("en")
    assert "Downloading: 100.0%" in capsys.readouterr().err


@pytest.mark.parametrize("if_exists", ["strict", "ignore"])
@pytest.mark.parametrize(
    ("name", "content"),
    [(NAME, b"local 1\n"), (f"{NAME}.gz", gzip.compress(b"local 1\n"))],
    ids=["bin", "gz"],
)
def test_existing_file_is_used_without_a_request(server, if_exists, name, content):
    Path(name).write_bytes(content)
    assert Path(download_model("en", if_exists)).read_bytes() == b"local 1\n"
    assert server.sent_offsets == []


def test_overwrite_downloads_again():
    for name in NAME, f"{NAME}.gz":
        Path(name).write_bytes(b"old")
    assert Path(download_model("en", "overwrite")).read_bytes() == CONTENT


def test_dropped_connection_is_resumed(server):
    server.byte_limits = [1000, 1000]
    assert Path(download_model("en")).read_bytes() == CONTENT
    assert server.sent_offsets == [0, 999, 1998]


def test_attempts_are_limited(server):
    server.byte_limits = [10] * 100
    with pytest.raises(ftkit.FtkitError, match="cannot download"):
        download_model("en")
    assert len(server.sent_offsets) == download.MAX_ATTEMPTS


def test_interrupted_download_leaves_only_partial_files(server):
    interrupt_download(server)
    assert sorted(os.listdir()) == [f"{NAME}.gz.part", f"{NAME}.gz.part.version"]


def test_next_call_resumes(server):
    interrupt_download(server)
    assert Path(download_model("en")).read_bytes() == CONTENT
    assert server.sent_offsets[-1] > 900


def test_download_restarts_if_the_file_changed(server):
    interrupt_download(server)
    server.files[URL_PATH] = gzip.compress(generate_vectors(1))
    assert Path(download_model("en")).read_bytes() == generate_vectors(1)


def test_download_restarts_if_the_server_has_no_ranges(server):
    interrupt_download(server)
    server.supports_ranges = False
    assert Path(download_model("en")).read_bytes() == CONTENT


def test_concurrent_calls_do_not_mix_their_bytes():
    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(download_model, ["en"] * 4)) == {NAME}
    assert gzip.decompress(Path(f"{NAME}.gz").read_bytes()) == Path(NAME).read_bytes() == CONTENT


@pytest.mark.parametrize(
    ("files", "message"),
    [({}, "HTTP Error 404"), ({URL_PATH: b"<html>Sign in</html>"}, "is an HTML page")],
)
def test_failed_download_leaves_no_file(server, files, message):
    server.files = files
    with pytest.raises(ftkit.FtkitError, match=message):
        download_model("en")
    assert os.listdir() == []


@pytest.mark.parametrize(
    ("arguments", "message"), [(["../en"], "lang_id"), (["en", "replace"], "if_exists")]
)
def test_invalid_argument_is_refused(arguments, message):
    with pytest.raises(ftkit.FtkitError, match=message):
        download_model(*arguments)
