"""A loaded model does not depend on later writes to its file."""

import mmap
import multiprocessing
import shutil
import sys
import threading
from pathlib import Path

import numpy as np
import pytest

import ftkit
from ftkit.errors import ModelFileError
from ftkit.formats import mapping

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux file leases")
TEXT = "ripe apples and rusty hammers"


@pytest.fixture
def live_path(classifier_path, tmp_path):
    return Path(shutil.copy(classifier_path, tmp_path / "live.bin"))


def is_mapped(path):
    return str(path) in Path("/proc/self/maps").read_text()


def deny_leases(monkeypatch):
    monkeypatch.setattr(mapping, "_acquire_lease", lambda file: False)


@pytest.mark.parametrize("access", ["small", "leased", "no lease"])
@pytest.mark.parametrize("operation", ["copy", "truncate"])
def test_overwriting_the_file_changes_no_result(
    access, operation, live_path, classifier, vectors_path, request, monkeypatch
):
    if access != "small":
        request.getfixturevalue("large_files")
    if access == "no lease":
        deny_leases(monkeypatch)
    model = ftkit.load_model(live_path)
    live_path.write_bytes(vectors_path.read_bytes() if operation == "copy" else b"")
    np.testing.assert_array_equal(model.get_input_matrix(), classifier.get_input_matrix())


@pytest.mark.usefixtures("large_files")
def test_a_large_file_is_mapped(live_path):
    model = ftkit.load_model(live_path)
    model.predict(TEXT)
    assert is_mapped(live_path)


@pytest.mark.usefixtures("large_files")
def test_a_write_protected_file_is_mapped_without_a_lease(live_path, monkeypatch):
    deny_leases(monkeypatch)
    live_path.chmod(0o444)
    model = ftkit.load_model(live_path)
    model.predict(TEXT)
    assert is_mapped(live_path)


@pytest.mark.usefixtures("large_files")
def test_the_watcher_ends_with_the_mapping(live_path):
    threads_before = set(threading.enumerate())
    data = mapping.open_model_file(live_path)
    (watcher,) = set(threading.enumerate()) - threads_before
    del data
    watcher.join(timeout=60)
    assert not watcher.is_alive()


@pytest.mark.usefixtures("large_files")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_keeps_the_old_content(live_path):
    expected, data = live_path.read_bytes(), mapping.open_model_file(live_path)
    context = multiprocessing.get_context("fork")
    truncated = context.Event()

    def compare_content():
        truncated.wait()
        sys.exit(data.tobytes() != expected)

    (child := context.Process(target=compare_content)).start()
    live_path.write_bytes(b"")
    truncated.set()
    child.join()
    assert child.exitcode == 0


def test_a_file_that_changes_while_it_is_read_is_refused(live_path, monkeypatch):
    monkeypatch.setattr(mapping, "for_each_chunk", lambda *_: live_path.write_bytes(b"new"))
    with pytest.raises(ModelFileError, match="modified while"):
        ftkit.load_model(live_path)


def test_a_file_is_read_whole_in_chunks(live_path, monkeypatch):
    monkeypatch.setattr(mapping, "CHUNK_BYTES", 4099)
    assert mapping.open_model_file(live_path).tobytes() == live_path.read_bytes()


def test_pages_become_inaccessible_if_the_lease_expired(live_path):
    with open(live_path, "rb") as file:
        pages = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        data = np.frombuffer(pages, np.uint8)
        leased = mapping._LeasedMapping(pages, file.fileno(), "live.bin")
        live_path.write_bytes(b"written after the lease expired")
        leased._detach(data)
    for line in Path("/proc/self/maps").read_text().splitlines():
        address_range, permissions = line.split()[:2]
        if data.ctypes.data in range(*(int(address, 16) for address in address_range.split("-"))):
            break
    assert permissions == "---p"
