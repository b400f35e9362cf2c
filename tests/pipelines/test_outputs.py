"""Ownership of output files, reruns, crashes and concurrent runs."""

import io
import json
import shutil
from pathlib import Path

import pytest
from fsspec.implementations.local import LocalFileSystem
from shards import LINES, list_outputs, read_lines, write_lines

import ftkit
from ftkit import FtkitError
from ftkit.options.scoring import ScoringOptions
from ftkit.pipelines.filesystem import TemporaryFile
from ftkit.pipelines.manifest import ShardManifest

pytestmark = pytest.mark.filterwarnings("ignore:.*malformed records are in")
ALL_OUTPUTS = {"keep": "sea", "rejected": "rest", "malformed": "bad"}


def run_before(monkeypatch, owner, method_name, action, condition=lambda *_: True):
    """Call `action` once, just before the first call of a method that satisfies `condition`."""
    method = getattr(owner, method_name)

    def patched_method(*arguments):
        if condition(*arguments):
            monkeypatch.setattr(owner, method_name, method)
            action()
        return method(*arguments)

    monkeypatch.setattr(owner, method_name, patched_method)


def is_output_file(temporary_file):
    return ".ftkit" not in temporary_file._url


def interrupt_run():
    raise KeyboardInterrupt


@pytest.mark.parametrize("directory", ["out", "rest", "bad"])
def test_foreign_file_is_not_replaced(score, directory):
    path = write_lines(f"{directory}/a.jsonl", ["user data"])
    with pytest.raises(FtkitError, match=f"{path} was not written by ftkit"):
        score(write_lines("a.jsonl", [*LINES, "{"]), **ALL_OUTPUTS)
    assert read_lines(path) == ["user data"]


def test_embed_does_not_replace_a_foreign_file(vectors_path):
    write_lines("out/a.npy", ["user data"])
    with pytest.raises(FtkitError, match=r"out/a\.npy was not written by ftkit"):
        ftkit.embed(vectors_path, write_lines("a.jsonl"), output="out")


def test_foreign_file_created_during_the_run_is_not_replaced(score, monkeypatch):
    run_before(monkeypatch, TemporaryFile, "open_for_writing", lambda: write_lines("out/a.jsonl"))
    with pytest.raises(FtkitError, match="was not written by ftkit"):
        score(write_lines("a.jsonl"))


def test_edited_output_is_not_replaced(score):
    score(write_lines("a.jsonl"))
    write_lines("out/a.jsonl", ["user data"])
    with pytest.raises(FtkitError, match="was changed after ftkit wrote it"):
        score("a.jsonl")


@pytest.mark.parametrize("shared_option", ["output", "rejected", "malformed"])
def test_results_of_another_input_are_not_replaced(score, shared_option):
    def score_directory(name):
        directories = {key: f"{key}_{name}" for key in ("output", "rejected", "malformed")}
        write_lines(f"{name}/a.jsonl", [*LINES, "{"])
        score(name, keep="sea", **directories | {shared_option: "shared"})

    score_directory("x")
    with pytest.raises(FtkitError, match=r"shared/a\.jsonl holds the results of .*x/a\.jsonl"):
        score_directory("y")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"output": "out2", "keep": "fruit", "rejected": "rest"}, "another -output"),
        ({"output": "rest"}, "holds the rejected records"),
    ],
)
def test_rejected_records_of_the_same_input_are_not_replaced(score, options, message):
    score(write_lines("a.jsonl"), keep="sea", rejected="rest")
    with pytest.raises(FtkitError, match=message):
        score("a.jsonl", **options)


def test_results_of_an_earlier_pipe_are_not_replaced(score, monkeypatch):
    def score_stdin():
        buffer = io.BufferedReader(io.BytesIO(LINES[0].encode()))
        monkeypatch.setattr("sys.stdin", io.TextIOWrapper(buffer))
        return score("-")

    assert score_stdin()["documents"] == 1
    with pytest.raises(FtkitError, match=r"stdin\.jsonl holds the results of"):
        score_stdin()


def test_rerun_returns_the_stored_summary(score):
    summary = score(write_lines("a.jsonl"), **ALL_OUTPUTS)
    assert score("a.jsonl", **ALL_OUTPUTS) == summary | {"skipped": 1}


def test_rerun_skips_a_shard_whose_outputs_were_moved(score):
    score(write_lines("a.jsonl"), keep="sea", rejected="rest")
    shutil.move("out", "out2")
    shutil.move("rest", "rest2")
    assert score("a.jsonl", output="out2", keep="sea", rejected="rest2")["skipped"] == 1


@pytest.mark.parametrize("change", ["input", "output", "rejected", "option", "model"])
def test_rerun_repeats_changed_work(classifier_path, other_classifier_path, change):
    options = {"output": "out", "keep": "sea", "rejected": "rest"}
    ftkit.score(classifier_path, write_lines("a.jsonl"), **options)
    if change == "input":
        write_lines("a.jsonl", LINES[1:])
    if change in ("output", "rejected"):
        Path(options[change], "a.jsonl").unlink()
    model = other_classifier_path if change == "model" else classifier_path
    assert ftkit.score(model, "a.jsonl", k=1 + (change == "option"), **options)["skipped"] == 0


def test_new_option_does_not_invalidate_manifests(score, monkeypatch):
    score(write_lines("a.jsonl"))
    method = ScoringOptions.get_manifest_options
    monkeypatch.setattr(ScoringOptions, "get_manifest_options", lambda o: method(o) | {"new": None})
    assert score("a.jsonl")["skipped"] == 1


def test_version_1_manifest_owns_its_outputs(score):
    score(write_lines("a.jsonl"), keep="sea", rejected="rest")
    manifest_path = Path("out/.ftkit/a.jsonl.receipt")
    manifest = json.loads(manifest_path.read_text())
    keys = "source", "work", "sizes", "summary"
    manifest_path.write_text(json.dumps({key: manifest[key] for key in keys}))
    for directory in "out", "rest":
        Path(directory, ".ftkit/a.jsonl.owner").unlink()
    assert score("a.jsonl", keep="sea", rejected="rest")["skipped"] == 1
    assert score("a.jsonl", keep="fruit", rejected="rest")["skipped"] == 0


def test_stale_malformed_file_is_removed(score):
    score(write_lines("a.jsonl", [*LINES, "{"]), malformed="bad")
    score(write_lines("a.jsonl"), malformed="bad")
    assert list_outputs("bad") == []


@pytest.mark.parametrize("step", ["rename", "manifest"])
def test_rerun_after_a_crash_repeats_the_shard(score, monkeypatch, step):
    """The two prefixes give outputs of the same size."""
    score(write_lines("a.jsonl"), field="old")
    if step == "rename":
        run_before(monkeypatch, TemporaryFile, "commit", interrupt_run, is_output_file)
    else:
        run_before(monkeypatch, ShardManifest, "save", interrupt_run)
    with pytest.raises(KeyboardInterrupt):
        score("a.jsonl", field="new")
    assert score("a.jsonl", field="old")["skipped"] == 0
    assert "old_labels" in read_lines("out/a.jsonl")[0]


@pytest.mark.parametrize("step", ["rename", "manifest"])
@pytest.mark.parametrize("rerun_field", ["one", "two"])
def test_concurrent_run_is_detected(score, monkeypatch, step, rerun_field):
    def run_second():
        score("a.jsonl", field="two")

    if step == "rename":  # as on another machine, which started first and removed nothing
        monkeypatch.setattr("ftkit.pipelines.run.remove_temporary_files", lambda urls: None)
        run_before(monkeypatch, TemporaryFile, "commit", run_second, is_output_file)
    else:
        run_before(monkeypatch, ShardManifest, "save", run_second)
    with pytest.raises(FtkitError, match=r"another run wrote to out/a\.jsonl"):
        score(write_lines("a.jsonl"), field="one")
    score("a.jsonl", field=rerun_field)
    assert f"{rerun_field}_labels" in read_lines("out/a.jsonl")[0]


def test_run_whose_temporary_file_is_removed_reports_the_conflict(score, monkeypatch):
    run_before(monkeypatch, TemporaryFile, "get_size", lambda: score("a.jsonl"))
    with pytest.raises(FtkitError, match="another run wrote to"):
        score(write_lines("a.jsonl"))


def test_concurrent_runs_on_different_shards_share_a_directory(score, monkeypatch):
    run_before(monkeypatch, TemporaryFile, "get_size", lambda: score(write_lines("b.jsonl")))
    score(write_lines("a.jsonl"))
    assert list_outputs("out") == ["a.jsonl", "b.jsonl"]


def test_temporary_files_of_a_killed_run_are_removed(score):
    write_lines("out/.a.jsonl.0123abcd.tmp")
    score(write_lines("a.jsonl"))
    assert list_outputs("out") == ["a.jsonl"]


def test_directory_listings_do_not_grow_with_the_shard_count(score, monkeypatch):
    for index in range(10):
        write_lines(f"in/{index}.jsonl", LINES[:1])
    score("in")
    listed_paths, list_directory = [], LocalFileSystem.ls

    def record_listing(self, path, **options):
        listed_paths.append(path)
        return list_directory(self, path, **options)

    monkeypatch.setattr(LocalFileSystem, "ls", record_listing)
    assert score("in", k=2)["skipped"] == 0
    assert len(listed_paths) <= 2


def test_late_rename_invalidates_the_manifest_of_a_concurrent_run(score, monkeypatch):
    """The first run renames last, and the second run's manifest is written last."""
    deferred_saves = []

    def run_second():
        with monkeypatch.context() as patch:
            patch.setattr("ftkit.pipelines.run.remove_temporary_files", lambda urls: None)
            patch.setattr(ShardManifest, "save", lambda *call: deferred_saves.append(call))
            score("a.jsonl", field="two")

    run_before(monkeypatch, TemporaryFile, "commit", run_second, is_output_file)
    with pytest.raises(FtkitError, match="another run wrote to"):
        score(write_lines("a.jsonl"), field="one")
    ShardManifest.save(*deferred_saves[0])
    score("a.jsonl", field="two")
    assert "two_labels" in read_lines("out/a.jsonl")[0]
