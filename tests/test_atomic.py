"""A write replaces a file whole or not at all, and a failure is reported."""

import os
import resource
import signal
import subprocess
import tempfile

import pytest
from support import build_command, run_expecting_error

import ftkit
from ftkit.atomic import atomic_write


def write_bytes(path, content):
    with atomic_write(path) as file:
        file.write(content)


def write_and_fail(path):
    with pytest.raises(KeyboardInterrupt), atomic_write(path) as file:
        file.write(b"partial")
        raise KeyboardInterrupt


@pytest.mark.parametrize("old_content", [b"", b"old"])
def test_a_failed_write_keeps_the_old_content(old_content, tmp_path):
    (tmp_path / "file").write_bytes(old_content)
    write_and_fail(tmp_path / "file")
    assert [(path.name, path.read_bytes()) for path in tmp_path.iterdir()] == [
        ("file", old_content)
    ]


@pytest.mark.parametrize("old_content", [b"", b"longer old content"])
def test_an_open_temporary_file_gets_the_content(old_content):
    with tempfile.NamedTemporaryFile() as handle:
        os.pwrite(handle.fileno(), old_content, 0)
        write_bytes(handle.name, b"new")
        assert handle.read() == b"new"


def test_a_failed_write_keeps_the_content_of_an_open_file():
    with tempfile.NamedTemporaryFile() as handle:
        write_bytes(handle.name, b"old")
        write_and_fail(handle.name)
        assert handle.read() == b"old"


def test_a_reader_keeps_the_old_content(tmp_path):
    (tmp_path / "file").write_bytes(b"old")
    with open(tmp_path / "file", "rb") as reader:
        write_bytes(tmp_path / "file", b"new")
        assert reader.read() == b"old"


def test_a_model_is_saved_to_an_unlinked_file(classifier, classifier_path, tmp_path):
    with tempfile.TemporaryFile(dir=tmp_path) as handle:
        classifier.save_model(f"/dev/fd/{handle.fileno()}")
        assert handle.read() == classifier_path.read_bytes()
    assert not list(tmp_path.iterdir())


def test_a_replaced_file_keeps_its_permissions(tmp_path):
    (tmp_path / "file").write_bytes(b"old")
    (tmp_path / "file").chmod(0o600)
    write_bytes(tmp_path / "file", b"new")
    assert (tmp_path / "file").stat().st_mode & 0o777 == 0o600


def test_a_model_can_be_saved_over_its_own_file(classifier, tmp_path):
    classifier.save_model(path := tmp_path / "model")
    (model := ftkit.load_model(path)).save_model(path, "fasttext")
    assert model.predict("apple")[1] == ftkit.load_model(path).predict("apple")[1]


def test_a_full_disk_keeps_the_old_model(classifier_path, tmp_path):
    def limit_file_size():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))

    (tmp_path / "m.bin").write_text("old")
    arguments = "convert", classifier_path, tmp_path / "m.bin"
    assert "m.bin: File too large" in run_expecting_error(*arguments, preexec_fn=limit_file_size)
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("m.bin", "old")]


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
def test_a_failed_write_to_stdout_is_an_error(classifier_path, data_directory):
    command = build_command("predict", classifier_path, data_directory / "test.txt")
    with open("/dev/full", "wb") as device:
        process = subprocess.run(command, stdout=device, stderr=subprocess.PIPE)
    assert process.returncode == 1
    assert process.stderr == b"ftkit: cannot write the output: No space left on device\n"


def test_the_output_is_checked_before_the_input_is_read(tmp_path):
    message = run_expecting_error("supervised", "-input", "-", "-output", tmp_path / "missing/x")
    assert "no directory" in message  # not "the training text is empty"
