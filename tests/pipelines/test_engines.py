import json
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
from shards import LINES, TEXTS, list_outputs, read_lines, write_lines
from support import run_without_network

import ftkit
from ftkit.options.scoring import ScoringOptions
from ftkit.pipelines import engines, ray_engine
from ftkit.pipelines.discovery import Shard

KILLED_PARENT_SCRIPT = """
import multiprocessing, sys
from ftkit.options.scoring import ScoringOptions
from ftkit.pipelines.discovery import find_shards
from ftkit.pipelines.engines import open_process_engine
from ftkit.pipelines.filesystem import get_file_version
from ftkit.pipelines.shard import run_shard

model_key = sys.argv[1], get_file_version(sys.argv[1]), ScoringOptions(output="out")
with open_process_engine(model_key, "", 1, 1) as engine:
    list(engine(run_shard, find_shards(["a.jsonl"], [])[0]))
    print(multiprocessing.active_children()[0].pid, flush=True)
    sys.stdin.read()
"""


def read_outputs(directory):
    return {name: read_lines(f"{directory}/{name}") for name in list_outputs(directory)}


@pytest.mark.filterwarnings("ignore:.*is not UTF-8")
def test_worker_processes_give_the_same_output_and_warnings(score, monkeypatch):
    write_lines("in/a.jsonl")
    Path("in/b.jsonl").write_bytes("\n".join(LINES).encode() + b'\n{"text": "caf\xe9"}')
    score("in", output="expected")
    monkeypatch.setattr("ftkit.pipelines.run.MIN_MULTIPROCESS_BYTES", 0)
    monkeypatch.setattr("ftkit.pipelines.shard.open_shard", None)  # unusable in this process
    with pytest.warns(ftkit.FtkitWarning, match="line 61.* is not UTF-8"):
        score("in", processes=True, thread=2)
    for name in "a.jsonl", "b.jsonl":
        assert Path("out", name).read_bytes() == Path("expected", name).read_bytes()


def test_worker_rejects_a_model_that_changed(classifier_path):
    shutil.copy(classifier_path, "model.bin")
    with pytest.raises(ftkit.FtkitError, match="changed during the run"):
        engines._load_worker_model("model.bin", "earlier version", ScoringOptions())


def test_workers_end_with_a_killed_parent(classifier_path):
    write_lines("a.jsonl")
    command = [sys.executable, "-c", KILLED_PARENT_SCRIPT, classifier_path]
    parent = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    worker = psutil.Process(int(parent.stdout.readline()))
    parent.kill()
    try:
        remaining_output, _ = parent.communicate(timeout=60)  # ends when no process has the pipe
    except subprocess.TimeoutExpired:
        worker.kill()
        raise
    assert remaining_output == b""


@pytest.mark.parametrize("path", ray_engine.PRIVATE_ATTRIBUTE_PATCHES)
def test_private_ray_is_not_started_without_its_patches(monkeypatch, path):
    node = SimpleNamespace(Node=SimpleNamespace(start_api_server=None))
    private = SimpleNamespace(node=node, ray_constants=SimpleNamespace(ENABLE_RAY_CLUSTER=True))
    ray = SimpleNamespace(__version__="9.0", _private=private)
    ray.is_initialized = ray.shutdown = lambda: None  # with no `init`, a start would fail too
    delattr(node.Node if "Node" in path else private.ray_constants, path.rpartition(".")[2])
    monkeypatch.setitem(sys.modules, "ray", ray)
    with (
        pytest.raises(ftkit.FtkitError, match=f"Ray 9.0 has no ray.{path}"),
        ray_engine.connected(),
    ):
        pass


def test_pending_ray_tasks_are_bounded(monkeypatch):
    pending_counts = []

    def wait(tasks):
        pending_counts.append(len(tasks))
        return tasks[:1], tasks[1:]

    @contextmanager
    def connect_to_mock(*_):
        yield SimpleNamespace(
            nodes=lambda: [{"Alive": True, "Resources": {"CPU": 2}}],
            remote=lambda **_: lambda _: SimpleNamespace(remote=lambda *_: object()),
            put=id,
            get=id,
            wait=wait,
        )

    monkeypatch.setattr(ray_engine, "connected", connect_to_mock)
    shards = [Shard(str(index), "", 0, "") for index in range(1000)]
    with ray_engine.open_ray_engine(None, "", ScoringOptions()) as engine:
        assert [shard for shard, _ in engine(None, shards)] == shards
    assert max(pending_counts) == ray_engine.MIN_PENDING_TASKS


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_ray_cluster_survives_a_killed_worker(score, classifier_path):
    for name in "abcd":
        write_lines(f"in/{name}.jsonl", LINES * 400)
    score("in", output="expected")
    output = run_without_network(Path(__file__).with_name("ray_cluster.py"), classifier_path)
    assert json.loads(output.splitlines()[-1]) == {
        "node_count": 2,
        "killed_worker": True,
        "document_count": 4 * 24_000,
        "listening_addresses": ["127.0.0.1"],
        "has_api_server": False,
    }
    assert read_outputs("out") == read_outputs("expected")


def test_private_ray_keeps_the_same_top_fraction(score, classifier_path):
    write_lines("in/a.jsonl")
    write_lines("in/b.csv", ["text", *TEXTS])
    score("in", output="expected", keep="sea", keepTop=0.125)
    arguments = classifier_path, "in", "-output", "out", "-engine", "ray"
    run_without_network("-m", "ftkit", "score", *arguments, "-keep", "sea", "-keepTop", 0.125)
    assert read_outputs("out") == read_outputs("expected")
