import random

import numpy as np
import pytest

import ftkit
from ftkit.training.linear import pretrained

LABEL_COUNT, WORDS_PER_LABEL, DIM = 4, 300, 16


def get_word(label, index):
    """The spelling says nothing about the label."""
    return "".join(random.Random(f"{label} {index}").choices("abcdefghijklmnop", k=8))


def generate_lines(count, indices, seed, labels_per_line=1):
    rng, lines = random.Random(seed), []
    for _ in range(count):
        labels = rng.sample(range(LABEL_COUNT), labels_per_line)
        words = [get_word(label, index) for label in labels for index in rng.sample(indices, 3)]
        lines.append(" ".join([*(f"__label__{label}" for label in labels), *words]))
    return lines


def write_vectors(directory, signal):
    """Each word's vector is noise, plus `signal` times its label's centroid."""
    rng, rows = np.random.default_rng(0), []
    for label, centroid in enumerate(rng.standard_normal((LABEL_COUNT, DIM))):
        for index in range(WORDS_PER_LABEL):
            vector = signal * centroid + rng.standard_normal(DIM)
            rows.append(f"{get_word(label, index)} {' '.join(map(str, vector))}\n")
    (directory / "vectors.vec").write_text("".join(rows))
    model = ftkit.load_model(directory / "vectors.vec")
    model.set_pooling("sum")
    model.save_model(directory / "distilled.bin")
    return directory / "distilled.bin"


def train_classifier(lines, **options):
    return ftkit.train_supervised(lines, thread=1, verbose=0, **options)


@pytest.fixture(scope="module")
def distilled_path(tmp_path_factory):
    return write_vectors(tmp_path_factory.mktemp("pretrained"), signal=1)


@pytest.fixture(scope="module")
def lines():
    return generate_lines(80, range(200), seed=0)


@pytest.fixture(scope="module")
def unseen_lines():
    return generate_lines(200, range(200, WORDS_PER_LABEL), seed=1)


def test_saved_model_classifies_unseen_words(tmp_path, lines, unseen_lines):
    vectors_path = write_vectors(tmp_path, signal=1)
    train_classifier(lines, pretrainedVectors=vectors_path).save_model(tmp_path / "model.bin")
    vectors_path.unlink()
    model = ftkit.load_model(tmp_path / "model.bin")
    assert model.weights.linear
    assert model.test(unseen_lines)[1] > 0.95
    assert train_classifier(lines).test(unseen_lines)[1] < 0.5


def test_multi_label_model_gains(distilled_path):
    model = train_classifier(
        generate_lines(150, range(200), 0, 2), pretrainedVectors=distilled_path
    )
    assert model.loss == "ova"
    assert model.test(generate_lines(200, range(200, WORDS_PER_LABEL), 1, 2), k=2)[1] > 0.85


def test_uninformative_vectors_cost_no_accuracy(tmp_path):
    train, test = generate_lines(300, range(100), seed=0), generate_lines(500, range(100), seed=1)
    model = train_classifier(train, pretrainedVectors=write_vectors(tmp_path, signal=0))
    assert model.test(test)[1] >= train_classifier(train).test(test)[1] - 0.01


@pytest.mark.filterwarnings("error::RuntimeWarning", "ignore::ftkit.FtkitWarning")
@pytest.mark.parametrize("second_text", ["x", "y"])  # duplicates leave a fold no examples
def test_tiny_set_gives_finite_probabilities(distilled_path, second_text):
    tiny_lines = ["__label__0 x", f"__label__1 {second_text}"]
    model = train_classifier(tiny_lines, pretrainedVectors=distilled_path)
    assert np.isfinite(model.predict_proba(["x", get_word(0, 0)])).all()


def test_added_weights_are_bounded(distilled_path, lines, monkeypatch):
    def count_weights(**options):
        return len(train_classifier(lines, **options).weights.word_rows.values)

    monkeypatch.setattr(pretrained, "MAX_ADDED_WEIGHTS", 1000)
    assert 0 < count_weights(pretrainedVectors=distilled_path) - count_weights() <= 1000


def test_continuing_keeps_added_weights(distilled_path, lines, unseen_lines, tmp_path):
    train_classifier(lines, pretrainedVectors=distilled_path).save_model(tmp_path / "model.bin")
    model = train_classifier(generate_lines(20, range(200), 2), continueFrom=tmp_path / "model.bin")
    assert model.test(unseen_lines)[1] > 0.9


def test_other_vectors_and_flags_select_embedding_architecture(distilled_path, lines):
    for options in (
        {"pretrainedVectors": distilled_path.with_name("vectors.vec")},
        {"pretrainedVectors": distilled_path, "lr": 0.5},
    ):
        model = train_classifier(lines, **options)
        assert (model.weights.linear, model.dim) == (None, DIM)
