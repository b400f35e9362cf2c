"""The benchmarks' coverage, metrics and process order. Nothing here depends on a timing."""

import inspect
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

import ftkit
from benchmarks import api_suite, cli_suite, distillation, serving
from benchmarks.defaults import generate_zipf_examples
from benchmarks.harness import FTKIT, CommandError, Harness, Measurement
from benchmarks.quality import compute_calibration_error, evaluate_classifier
from ftkit import cli


def get_benchmarked_names(suite):
    return {name.split(",")[0] for name in suite.SHARED | suite.FTKIT_ONLY}


@pytest.fixture
def harness(tmp_path):
    return Harness(tmp_path, tmp_path, Path("peers"), "old-python", True, 2, 3, set(), set())


def run_with_fixed_times(harness, seconds_by_peer):
    """Return the programs in the order of their runs. ftkit takes 2 s and the baseline 1 s."""
    baseline = harness.build_baseline_command(FTKIT)
    programs = {FTKIT: "ftkit", baseline: "baseline"}
    seconds, order = {"ftkit": 2, "baseline": 1} | seconds_by_peer, []

    def measure(command):
        order.append(program := programs.get(command, command))
        if seconds[program] is None:
            raise CommandError(command)
        return Measurement(seconds[program], 1, "")

    peers = {peer: peer for peer in seconds_by_peer}
    harness.compare_with_peers("row", FTKIT, peers, measure=measure)
    return order


def test_every_command_is_benchmarked():
    other_commands = {*serving.COMMANDS, *distillation.COMMANDS}
    assert get_benchmarked_names(cli_suite) | other_commands == set(cli.ftkit.commands)


def test_every_public_function_is_benchmarked():
    public = {name for name, _ in inspect.getmembers(ftkit.Model, inspect.isfunction)}
    public |= {name for name in ftkit.__all__ if inspect.isfunction(getattr(ftkit, name))}
    exempt = {"get_dimension", "is_quantized", "install_as_fasttext", "read_lines", "use_weights"}
    exempt |= {"set_args", "set_pooling", "get_sentence_embedder", *distillation.COMMANDS}
    missing = public - get_benchmarked_names(api_suite) - exempt
    assert not [name for name in missing if not name.startswith("_")]


def test_baseline_runs_alternate(harness):
    expected = ["ftkit", "baseline", "baseline", "ftkit", "ftkit", "baseline"]
    assert run_with_fixed_times(harness, {}) == expected


def test_slowdown_is_relative_to_baseline(harness):
    run_with_fixed_times(harness, {})
    assert harness.slowdowns == [(1, 1, "row")]


def test_ratio_uses_fastest_successful_peer(harness):
    run_with_fixed_times(harness, {"fastText": 20, "fasttext-new": 8, "fastertext": None})
    assert harness.speedups == [(4, "row")]


def test_unselected_peers_do_not_run(harness):
    harness.selected_peers = {"gensim"}
    assert set(run_with_fixed_times(harness, {"fastText": 1, "gensim": 1})) == {"ftkit", "gensim"}


def test_calibration_error_weights_bins_by_count():
    confidences, is_correct = np.array([1.0, 0.94, 0.94, 0.5]), np.array([1.0, 1.0, 0.0, 1.0])
    expected = 3 / 4 * abs(2 / 3 - 0.96) + 1 / 4 * abs(1 - 0.5)
    assert compute_calibration_error(confidences, is_correct) == pytest.approx(expected)


def test_unknown_gold_label_counts_as_incorrect(classifier_path, tmp_path):
    (test := tmp_path / "test.txt").write_text("__label__fruit ripe pear\n__label__new ripe pear\n")
    assert evaluate_classifier(classifier_path, test).precision == 0.5


def test_synthetic_labels_have_zipf_frequencies():
    lines = generate_zipf_examples(1000, 20_000, seed=1).splitlines()
    counts = Counter(line.split()[0] for line in lines)
    assert counts[b"__label__0"] / counts[b"__label__9"] == pytest.approx(10, rel=0.2)
