from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from support import generate_overlapping_lines

import ftkit
from ftkit import formats
from ftkit.errors import FtkitError
from ftkit.tasks import Loss
from ftkit.text.vocabulary import decode_entries
from ftkit.training.linear import estimator, term_counts
from ftkit.training.linear.replay import compute_stationary_targets
from ftkit.training.linear.term_counts import TermCounts, decode_term_counts, encode_term_counts

QUIET = dict(verbose=0, thread=1)
LOSSES = ["softmax", "ova"]
LABEL_COUNT = 20


def generate_lines(count, seed, label_ids=range(LABEL_COUNT)):
    return generate_overlapping_lines(count, seed, label_ids, LABEL_COUNT)


LINES, TEST_LINES = generate_lines(2000, seed=1), generate_lines(4000, seed=2)


def compute_accuracy(model, lines=TEST_LINES):
    return model.test(lines)[1]


def predict_top(model, lines=TEST_LINES):
    ids, probabilities = model.predict_batch([line.split(" ", 1)[1] for line in lines])
    return np.array(model.labels)[ids[:, 0]], probabilities[:, 0]


def get_word_counts(model):
    weights = model.weights
    words = decode_entries(weights.vocabulary.word_texts)
    row_count = len(words) + len(weights.ngram_rows)
    counts = decode_term_counts(weights.linear.term_counts, row_count, len(model.labels))
    entries = zip(counts.rows, counts.labels, counts.counts, strict=True)
    return {(words[row], model.labels[i]): n for row, i, n in entries if row < len(words)}


@pytest.fixture
def continue_training(tmp_path):
    def train(model, lines, **values):
        model.save_model(tmp_path / "old.bin")
        return ftkit.train_supervised(lines, continueFrom=tmp_path / "old.bin", **QUIET | values)

    return train


@pytest.mark.parametrize("loss", LOSSES)
def test_few_correct_examples_keep_the_accuracy(loss, continue_training):
    old = ftkit.train_supervised(LINES, loss=loss, **QUIET)
    new = continue_training(old, generate_lines(20, seed=3))
    assert compute_accuracy(new) > compute_accuracy(old) - 0.01


@pytest.mark.parametrize("loss", LOSSES)
def test_corrections_are_learned(loss, continue_training):
    old, lines = ftkit.train_supervised(LINES, loss=loss, **QUIET), TEST_LINES[:60]
    labels, _ = predict_top(old, lines)
    errors = [line for line, label in zip(lines, labels, strict=True) if line.split()[0] != label]
    assert compute_accuracy(continue_training(old, errors), errors) == 1


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("new_label_count", [0, 1, 10])
def test_accuracy_is_near_that_of_retraining(loss, new_label_count, continue_training):
    new_labels = tuple(f"__label__{label} " for label in range(new_label_count))
    new_lines = [line for line in LINES if line.startswith(new_labels)] or LINES[1000:]
    old = ftkit.train_supervised(sorted(set(LINES) - set(new_lines)), loss=loss, **QUIET)
    expected = compute_accuracy(ftkit.train_supervised(LINES, loss=loss, **QUIET))
    assert compute_accuracy(continue_training(old, new_lines)) > expected - 0.02


@pytest.mark.parametrize("variant", ["default", "quantized", "no dense rows"])
def test_new_label_is_predicted_at_its_rate(variant, continue_training, monkeypatch):
    if variant == "no dense rows":
        monkeypatch.setattr(estimator, "MAX_DENSE_LABELS", 0)
    old = ftkit.train_supervised(generate_lines(1900, 1, range(1, LABEL_COUNT)), **QUIET)
    if variant == "quantized":
        old.quantize(cutoff=1000)
    labels, _ = predict_top(continue_training(old, generate_lines(100, 3, [0])))
    assert np.mean(labels == "__label__0") == pytest.approx(1 / LABEL_COUNT, rel=0.4)


def test_successive_runs_keep_the_mean_confidence(continue_training):
    model = ftkit.train_supervised(LINES, **QUIET)
    expected = predict_top(model)[1].mean()
    for seed in range(10, 15):
        model = continue_training(model, generate_lines(10, seed))
    assert predict_top(model)[1].mean() == pytest.approx(expected, abs=0.02)


def test_old_examples_do_not_refit_the_calibration(continue_training):
    old = ftkit.train_supervised(LINES, **QUIET)
    calibration = continue_training(old, LINES).weights.linear.calibration
    assert calibration[:2] == old.weights.linear.calibration[:2]


def test_many_new_examples_refit_the_calibration(continue_training):
    old = ftkit.train_supervised(LINES[:100], **QUIET)
    calibration = continue_training(old, LINES[100:]).weights.linear.calibration
    assert calibration[:2] != old.weights.linear.calibration[:2]


def test_validation_holds_out_only_real_examples(continue_training, capfd):
    old = ftkit.train_supervised(LINES, **QUIET)
    continue_training(old, generate_lines(50, 3), validation=0.2, verbose=2)
    assert "Holding out 10 lines" in capfd.readouterr().err


@pytest.mark.parametrize("architecture", ["linear", "embedding"])
def test_architecture_is_inherited(architecture, continue_training):
    old = ftkit.train_supervised(LINES[:100], architecture=architecture, **QUIET)
    assert continue_training(old, LINES[100:200]).weights.options.architecture == architecture


@pytest.mark.parametrize(
    ("name", "value"), [("architecture", "embedding"), ("loss", "ova"), ("maxn", 3), ("dim", 7)]
)
def test_conflicting_option_is_rejected(name, value, continue_training):
    old = ftkit.train_supervised(LINES[:100], **QUIET)
    with pytest.raises(FtkitError, match=f"-{name}"):
        continue_training(old, LINES[100:200], **{name: value})


def test_term_counts_accumulate_over_runs(continue_training):
    old = ftkit.train_supervised(generate_lines(100, 1, range(5)), **QUIET)
    new = continue_training(old, generate_lines(100, 2, range(3, 8)))
    lines = [*generate_lines(100, 1, range(5)), *generate_lines(100, 2, range(3, 8))]
    words = set(new.words)
    expected = Counter(
        (word, label) for label, *text in map(str.split, lines) for word in {*text, "</s>"} & words
    )
    assert get_word_counts(new) == expected


def test_sampled_term_counts_keep_the_total(monkeypatch):
    monkeypatch.setattr(term_counts, "MAX_ENTRIES", 1000)
    rows = np.arange(20_000)
    counts = TermCounts(rows, rows % 2, 1 + 1000 / (rows + 1), np.array([500.0, 500.0]))
    sample = decode_term_counts(encode_term_counts(counts), len(rows), 2)
    assert len(sample.counts) == 1000
    assert sample.counts.sum() == pytest.approx(counts.counts.sum(), rel=0.1)


def test_compressed_model_stores_no_term_counts(continue_training):
    old = ftkit.train_supervised(LINES[:200], **QUIET)
    old.quantize()
    assert len(old.weights.linear.term_counts) == 0
    assert len(continue_training(old, LINES[200:300]).weights.linear.term_counts) == 0


@pytest.mark.parametrize("source", ["another model", "not deflated"])
def test_mismatched_term_counts_are_rejected(source, tmp_path):
    small, large = (ftkit.train_supervised(LINES[:size], **QUIET).weights for size in (100, 1000))
    data = large.linear.term_counts if source == "another model" else np.ones(50, np.uint8)
    weights = replace(small, linear=small.linear._replace(term_counts=data))
    formats.save_weights(weights, str(path := tmp_path / "old.bin"))
    with pytest.raises(FtkitError, match="term counts"):
        ftkit.train_supervised(LINES[:10], continueFrom=path, **QUIET)


def test_softmax_targets_are_stationary():
    scores = np.random.default_rng(0).normal(0, 3, (100, 30)).astype(np.float32)
    targets = compute_stationary_targets(scores, Loss.SOFTMAX)
    powers = np.exp(scores - estimator.LOSS_SETTINGS[Loss.SOFTMAX].margin * targets)
    np.testing.assert_allclose(targets, powers / powers.sum(axis=1, keepdims=True), atol=0.002)
