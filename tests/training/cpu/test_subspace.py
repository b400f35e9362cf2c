"""A classifier with few labels trains only the leading columns of its matrices."""

import numpy as np
import pytest
from support import format_labeled_lines, generate_examples

import ftkit
from ftkit.options import make_options
from ftkit.progress import Progress
from ftkit.training.cpu import subspace
from ftkit.training.dataset import read_training_data

LINES = format_labeled_lines(generate_examples(600, seed=0)).splitlines()
OPTIONS = dict(dim=100, lr=0.5, epoch=6, wordNgrams=2, bucket=1000, thread=1, verbose=0)


def create_trainer():
    data = read_training_data(LINES, make_options("supervised", **OPTIONS))
    return data.create_trainer(data.resolve_options(data.options))


def compute_logits(weights):
    return weights.word_rows.values @ weights.output.values.T


@pytest.mark.parametrize("loss", ["softmax", "hs", "ova"])
def test_subspace_reaches_the_precision_of_all_columns(loss, monkeypatch, data_directory):
    model = ftkit.train_supervised(LINES, loss=loss, **OPTIONS)
    monkeypatch.setattr(subspace, "COLUMNS_PER_LABEL", 100)
    full_model = ftkit.train_supervised(LINES, loss=loss, **OPTIONS)
    assert model.get_output_matrix().any(axis=0).tolist() == [True] * 16 + [False] * 84
    assert full_model.get_output_matrix().any(axis=0).all()
    assert model.get_input_matrix().any(axis=0).all()
    test_path = data_directory / "test.txt"
    assert model.test(test_path)[1] > max(full_model.test(test_path)[1] - 0.02, 0.9)


def test_continued_training_uses_every_column(tmp_path):
    ftkit.train_supervised(LINES, **OPTIONS).save_model(tmp_path / "old.bin")
    model = ftkit.train_supervised(LINES, continueFrom=tmp_path / "old.bin", thread=1, verbose=0)
    assert model.get_output_matrix().any(axis=0).all()


def test_resumed_run_equals_uninterrupted_run():
    first, resumed = create_trainer(), create_trainer()
    first.train_until(first.step_count // 2, Progress("Training"))
    resumed.set_state(first.get_state(), first.export_weights())
    for trainer in first, resumed:
        trainer.train_until(trainer.step_count, Progress("Training"))
    actual, expected = resumed.export_weights(), first.export_weights()
    np.testing.assert_array_equal(actual.word_rows.values, expected.word_rows.values)
    np.testing.assert_array_equal(actual.output.values, expected.output.values)


def test_checkpoint_of_all_columns_keeps_its_logits(monkeypatch):
    resumed = create_trainer()
    monkeypatch.setattr(subspace, "COLUMNS_PER_LABEL", 100)
    full = create_trainer()
    full.train_until(full.step_count // 2, Progress("Training"))
    resumed.set_state(full.get_state(), full.export_weights())
    logits = resumed.dataset.matrix[: resumed.dataset.word_count] @ resumed.output.matrix.T
    expected = compute_logits(full.export_weights())
    assert np.abs(expected).max() > 1
    np.testing.assert_allclose(logits, expected, atol=1e-3)
    np.testing.assert_allclose(compute_logits(resumed.export_weights()), expected, atol=1e-3)
