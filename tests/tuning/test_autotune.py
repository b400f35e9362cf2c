import shlex
from functools import partial

import numpy as np
import pytest
from support import run_ftkit

import ftkit
from ftkit import formats
from ftkit.errors import FtkitError
from ftkit.log import use_verbosity
from ftkit.options import make_options
from ftkit.training.cpu.classifier import ClassifierTrainer
from ftkit.tuning.autotune import run_autotune
from ftkit.tuning.metric import Metric

# Only the order of the words distinguishes these labels.
ORDERED_PAIRS = (
    "".join(f"__label__{a < b} w{a} w{b}\n" for a in range(12) for b in range(12) if a != b) * 4
)


@pytest.fixture
def autotune(monkeypatch, capsys, tmp_path):
    """Run a search on a fake clock, on which each trial takes one second."""
    compute_score = Metric.compute_score

    def run_search(path, duration, interrupt_after=None, **values):
        scores = []

        def record_score(*arguments):
            if len(scores) == interrupt_after:
                raise KeyboardInterrupt
            scores.append(compute_score(*arguments))
            return scores[-1]

        monkeypatch.setattr(Metric, "compute_score", record_score)
        options = make_options(
            "supervised", autotuneValidationFile=path, autotuneDuration=duration, thread=1, **values
        )
        with use_verbosity(2):
            weights = run_autotune(path, options, clock=lambda: len(scores))
        formats.save_weights(weights, tmp_path / "best.bin")
        return ftkit.load_model(tmp_path / "best.bin"), scores, capsys.readouterr().err.splitlines()

    return run_search


@pytest.fixture
def pairs_path(tmp_path):
    (path := tmp_path / "pairs.txt").write_text(ORDERED_PAIRS)
    return path


def test_search_returns_the_best_trial(autotune, pairs_path):
    model, scores, _ = autotune(pairs_path, 5, dim=6)
    assert model.wordNgrams == 2
    assert model.test(pairs_path)[1] == pytest.approx(max(scores))
    assert max(scores) > 0.95


def test_search_stops_at_the_deadline(autotune, pairs_path):
    _, scores, _ = autotune(pairs_path, 3, dim=6)
    assert len(scores) == 3


def test_explicit_options_hold_in_every_trial(autotune, pairs_path):
    _, _, log = autotune(pairs_path, 12, dim=6, epoch=2, maxn=0)
    trials = [line for line in log if line.startswith("Trial")]
    assert len(trials) == 12
    for flag in "-dim 6 ", "-epoch 2 ", "-maxn 0 ":
        assert all(flag in trial for trial in trials)


@pytest.mark.parametrize("values", [{}, {"dim": 6}, {"optimizer": "linear"}])
@pytest.mark.parametrize("has_spaces", [True, False])
def test_printed_command_reproduces_the_best_model(
    has_spaces, values, autotune, pairs_path, tmp_path
):
    if not has_spaces:  # character n-grams and -bucket are inferred
        lines = (f"__label__{i % 2} {'山海'[i % 2]}的{chr(0x4E00 + i)}\n" for i in range(40))
        pairs_path.write_text("".join(lines))
    _, _, log = autotune(pairs_path, 3, **values)
    run_ftkit(*shlex.split(log[-1])[1:], cwd=tmp_path)
    assert (tmp_path / "model.bin").read_bytes() == (tmp_path / "best.bin").read_bytes()


def test_trial_without_features_does_not_end_the_search(autotune, monkeypatch, tmp_path):
    lines = (f"__label__{i % 2} {'山海'[i % 2] * 4}{chr(0x4E00 + i)}\n" for i in range(40))
    (path := tmp_path / "unspaced.txt").write_text("".join(lines))
    trials = [{}, {"minn": 0, "maxn": 0}]
    monkeypatch.setattr("ftkit.tuning.autotune.generate_initial_trials", lambda *_: iter(trials))
    model, _, log = autotune(path, 2, dim=6, epoch=20)
    assert any("no words" in line for line in log)
    assert model.test(path)[1] == 1


@pytest.mark.parametrize(("values", "format"), [({}, "ftkit"), ({"dim": 100}, "fasttext")])
def test_model_size_limit_is_met(values, format, autotune, data_directory, tmp_path):
    model, _, _ = autotune(data_directory / "train.txt", 2, autotuneModelSize="20k", **values)
    model.save_model(tmp_path / "model.ftz", format)
    assert (tmp_path / "model.ftz").stat().st_size <= 20_000
    assert model.test(data_directory / "test.txt")[1] > 0.8


@pytest.mark.parametrize("values", [{}, {"dim": 8}])
def test_first_trial_is_the_default_model_even_after_the_deadline(values, data_directory):
    train = partial(
        ftkit.train_supervised, data_directory / "train.txt", thread=1, verbose=0, **values
    )
    tuned = train(autotuneValidationFile=data_directory / "test.txt", autotuneDuration=1e-9)
    np.testing.assert_array_equal(tuned.get_input_matrix(), train().get_input_matrix())


@pytest.mark.parametrize("option", ["architecture", "optimizer"])
def test_linear_search_varies_each_dimension(option, autotune, pairs_path):
    _, _, log = autotune(pairs_path, 15, **{option: "linear"})
    trials = [line.split() for line in log if line.startswith("Trial")]

    def collect_values(flag):
        return {trial[trial.index(flag) + 1] for trial in trials}

    assert collect_values(f"-{option}") == {"linear"}
    for flag in "-lr", "-epoch", "-dropout", "-wordNgrams", "-maxn", "-loss":
        assert len(collect_values(flag)) > 1


@pytest.mark.parametrize(("standard_error", "expected_epoch"), [(0.04, 12), (0.06, 6)])
def test_gain_must_exceed_two_standard_errors(
    standard_error, expected_epoch, monkeypatch, pairs_path
):
    scores = [0.8, 0.7]
    monkeypatch.setattr(Metric, "compute_score", lambda *_: scores.pop())
    monkeypatch.setattr(Metric, "estimate_standard_error", lambda *_: standard_error)
    options = make_options("supervised", autotuneValidationFile=pairs_path, autotuneDuration=2)
    weights = run_autotune(pairs_path, options, clock=lambda: -len(scores))
    assert weights.options.epoch == expected_epoch


@pytest.mark.parametrize(
    "metric", ["f1:__label__sea", "precisionAtRecall:50", "recallAtPrecision:90:__label__sea"]
)
def test_linear_search_takes_each_metric(metric, autotune, data_directory):
    _, scores, log = autotune(data_directory / "train.txt", 2, autotuneMetric=metric)
    assert log[-2].startswith(f"Selected {metric} {scores[0]:.4f}")


def test_interrupt_keeps_the_best_model(autotune, data_directory):
    model, _, log = autotune(data_directory / "train.txt", 100, interrupt_after=2, dim=8)
    assert "Interrupted; keeping the best model so far" in log
    assert model.test(data_directory / "test.txt")[1] > 0.95


@pytest.mark.parametrize(
    ("file_name", "metric", "message"),
    [
        ("corpus.txt", "f1", "no __label__ labels"),
        ("test.txt", "auc", "f1, precisionAtRecall"),
        ("test.txt", "f1:__label__se", "did you mean __label__sea"),
    ],
)
def test_invalid_validation_options_are_rejected(file_name, metric, message, data_directory):
    with pytest.raises(FtkitError, match=message):
        ftkit.train_supervised(
            data_directory / "train.txt",
            autotuneValidationFile=data_directory / file_name,
            autotuneMetric=metric,
            verbose=0,
        )


def test_unfinished_trial_is_not_scored(autotune, data_directory, monkeypatch):
    train_until = ClassifierTrainer.train_until

    def skip_bigram_trials(trainer, *arguments):
        if trainer.options.wordNgrams == 1:
            train_until(trainer, *arguments)

    trials = [{}, {"wordNgrams": 2}]
    monkeypatch.setattr(ClassifierTrainer, "train_until", skip_bigram_trials)
    monkeypatch.setattr("ftkit.tuning.autotune.generate_initial_trials", lambda *_: iter(trials))
    monkeypatch.setattr("ftkit.tuning.autotune.perturb_trial", lambda trial, *_: trial)
    _, scores, log = autotune(data_directory / "train.txt", 100, dim=8)
    assert len(scores) == 1
    assert any("too slow" in line for line in log)
