import pytest
from support import format_labeled_lines, generate_examples

import ftkit


def generate_noisy_text(count, seed):
    """A third of the labels are noise, and each line has a unique word to overfit."""
    return format_labeled_lines(
        (topic if i % 3 else "sea", f"{text} n{seed}x{i}")
        for i, (topic, text) in enumerate(generate_examples(count, seed))
    )


@pytest.fixture
def validation_path(tmp_path):
    (tmp_path / "validation.txt").write_text(generate_noisy_text(300, 2))
    return tmp_path / "validation.txt"


def train_with_patience(validation, capsys):
    """Return the model and each epoch's logged P@1."""
    lines = generate_noisy_text(600, 1).splitlines()
    model = ftkit.train_supervised(lines, validation=validation, patience=3, epoch=90, thread=1)
    log = capsys.readouterr().err.splitlines()
    return model, [float(line.split()[4]) for line in log if line.startswith("Epoch")]


@pytest.mark.parametrize("fraction", [None, 0.2])
def test_training_stops_patience_epochs_after_the_best(fraction, validation_path, capsys):
    _, scores = train_with_patience(fraction or validation_path, capsys)
    assert len(scores) == scores.index(max(scores)) + 4 < 90


def test_model_has_the_weights_of_the_best_epoch(validation_path, capsys):
    model, scores = train_with_patience(validation_path, capsys)
    assert scores[-1] < max(scores)
    assert model.test(validation_path)[1] == pytest.approx(max(scores), abs=1e-4)
