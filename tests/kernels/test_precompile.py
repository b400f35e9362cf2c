"""Compilation in worker processes, the kernel lists of training runs, and `ftkit compile`."""

import gc
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import ftkit
from ftkit.cli import run_cli
from ftkit.kernels import precompile
from ftkit.kernels.native import cache, kernel
from ftkit.options import make_options
from ftkit.training import required_kernels

NAMES = ["hash_table:remap_ids", "tokenizer:find_byte"]
FAKE_OBJECT_CODE = b"compiled in the test's process"


@pytest.fixture
def compiled(tmp_path, monkeypatch):
    """The names of the functions that this process compiles, with a fake compiler."""
    names = []

    def compile_kernel(function):
        names.append(function.__name__)
        return FAKE_OBJECT_CODE

    monkeypatch.setenv("FTKIT_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(cache, "_import_compiler", lambda: compile_kernel)
    return names


@pytest.fixture
def workers(monkeypatch):
    """The worker processes that were started. Each fails at once."""
    processes = []

    def start_worker(queue, names):
        processes.append(subprocess.Popen(["false"]))
        return processes[-1]

    monkeypatch.setattr(precompile, "_start_worker", start_worker)
    return processes


@pytest.fixture
def unwritable_cache(compiled, tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("FTKIT_CACHE_DIR", str(tmp_path / "file" / "cache"))


def test_every_kernel_is_listed():
    sources = "".join(path.read_text() for path in Path(ftkit.__file__).parent.rglob("*.py"))
    defined = re.findall(r"^ *@kernel\n *def (\w+)", sources, re.MULTILINE)
    listed = [name.partition(":")[2] for name in precompile.list_kernel_names()]
    assert sorted(listed) == sorted(defined)


def test_a_worker_fills_the_cache(compiled, monkeypatch):
    monkeypatch.setattr(precompile, "_compile_queued", lambda queue, names: None)
    precompile.compile_kernels(NAMES, 2)
    assert (precompile.find_uncached(NAMES), compiled) == ([], [])


def test_a_worker_exits_when_its_parent_closes_stdin():
    queue, write_end = os.pipe()  # stays open and empty, so that the worker blocks on it
    with open(queue), open(write_end, "w"), precompile._start_worker(queue, NAMES) as worker:
        worker.stdin.close()
        assert worker.wait() == 1


@pytest.mark.usefixtures("workers")
def test_the_kernels_of_a_failed_worker_are_compiled(compiled, monkeypatch):
    monkeypatch.setattr(precompile, "_compile_queued", lambda queue, names: None)
    precompile.compile_kernels(NAMES, 2)
    assert compiled == ["remap_ids", "find_byte"]


@pytest.mark.usefixtures("compiled")
def test_an_interrupt_ends_the_workers(monkeypatch):
    def interrupt(queue, names):
        raise KeyboardInterrupt

    worker = subprocess.Popen(["sleep", "600"])
    monkeypatch.setattr(precompile, "_start_worker", lambda queue, names: worker)
    monkeypatch.setattr(precompile, "_compile_queued", interrupt)
    with pytest.raises(KeyboardInterrupt):
        precompile.compile_kernels(NAMES, 2)
    assert worker.returncode is not None


@pytest.mark.parametrize(("attribute", "value"), [("frozen", True), ("executable", "/bin/uwsgi")])
def test_an_application_is_not_started_as_a_worker(
    attribute, value, compiled, workers, monkeypatch
):
    monkeypatch.setattr(sys, attribute, value, raising=False)
    precompile.compile_kernels(NAMES, 2)
    assert (len(workers), len(compiled)) == (0, 2)


@pytest.mark.usefixtures("compiled")
@pytest.mark.parametrize(
    ("thread", "cpu_count", "worker_count"), [(1, 8, 0), (2, 8, 1), (8, 3, 2), (64, 64, 3)]
)
def test_training_obeys_the_thread_and_cpu_limits(
    thread, cpu_count, worker_count, workers, monkeypatch
):
    monkeypatch.setattr(required_kernels, "get_cpu_count", lambda: cpu_count)
    required_kernels.compile_required_kernels(make_options("skipgram", thread=thread), False)
    assert len(workers) == worker_count


@pytest.mark.usefixtures("unwritable_cache")
def test_training_without_a_cache_compiles_nothing_ahead(compiled, workers, monkeypatch):
    monkeypatch.setattr(required_kernels, "get_cpu_count", lambda: 2)
    required_kernels.compile_required_kernels(make_options("skipgram"), False)
    assert (workers, compiled) == ([], [])


@pytest.mark.parametrize(
    ("mode", "flags"),
    [
        ("skipgram", []),
        ("cbow", ["-maxn", "0", "-noVec"]),
        ("supervised", []),
        ("supervised", ["-architecture", "embedding", "-maxn", "0"]),
    ],
)
def test_the_required_kernels_are_those_that_training_calls(
    mode, flags, data_directory, tmp_path, monkeypatch
):
    called, listed, call = set(), set(), kernel.__call__

    def record_call(self, *args):
        module = self.function.__module__.removeprefix("ftkit.kernels.")
        called.add(f"{module}:{self.function.__name__}")
        for callback in cache._miss_callbacks.get() or ():
            callback()
        return call(self, *args)

    monkeypatch.setattr(kernel, "__call__", record_call)
    monkeypatch.setattr(
        required_kernels,
        "compile_required_kernels",
        lambda *args: listed.update(required_kernels.list_required_kernels(*args)),
    )
    paths = ["-input", str(data_directory / "train.txt"), "-output", str(tmp_path / "model")]
    assert run_cli([mode, *paths, "-thread", "1", "-bucket", "1000", *flags]) == 0
    assert listed == called, "update ftkit/training/required_kernels.py"


@pytest.mark.usefixtures("compiled")
def test_the_callback_runs_on_the_first_miss_only():
    first, second = map(precompile._get_function, NAMES)
    cached_counts = []
    cache.get_object_code(first)
    with cache.call_on_first_miss(lambda: cached_counts.append(cache.is_cached(second))):
        cache.get_object_code(first)
        assert not cached_counts
        cache.get_object_code(second)
        cache.get_object_code(precompile._get_function("rng:fill_uniform"))
    assert cached_counts == [False]


@pytest.mark.usefixtures("compiled")
def test_garbage_collection_resumes_after_compilation():
    precompile.compile_kernels(NAMES, 1)
    assert gc.isenabled()


def test_the_command_compiles_each_kernel_once(compiled):
    assert [run_cli(["compile", "-thread", "1"]) for _ in range(2)] == [0, 0]
    assert len(compiled) == len(precompile.list_kernel_names())


@pytest.mark.usefixtures("unwritable_cache")
def test_the_command_fails_without_a_writable_cache(capsys):
    assert run_cli(["compile"]) == 1
    assert "cannot write to the kernel cache" in capsys.readouterr().err
