"""Duplicate lines must not inflate the estimates that come from held-out examples."""

import re

import numpy as np
import pytest

import ftkit
from ftkit.options import make_options
from ftkit.training.dataset import read_training_data

FILLER_LINES = [f"__label__a filler{index}" for index in range(20)]


def generate_unlearnable_lines(count, seed):
    """Return lines whose labels are independent of their words."""
    rng = np.random.default_rng(seed)
    return [
        f"__label__{rng.choice(['a', 'b'])} " + " ".join(f"w{i}" for i in rng.integers(500, size=8))
        for _ in range(count)
    ]


def train(lines, **options):
    return ftkit.train_supervised(lines, **{"thread": 1, "verbose": 0} | options)


def find_originals(lines):
    examples = read_training_data(lines, make_options("supervised", verbose=0)).examples
    return examples.find_originals().tolist()


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        (["__label__a ripe pear", "__label__b tide", "Pear ripe __label__a"], [0, 1, 0]),
        (["__label__a pear", "__label__b pear", "__label__a pear"], [0, 1, 2]),
        (["__label__b pear", "__label__b pear pear", "__label__b pear"], [0, 1, 0]),
        (["__label__a __label__b pear", "__label__b __label__a pear"], [0, 0]),
    ],
)
def test_originals_have_the_same_words_and_labels(lines, expected):
    assert find_originals(lines + FILLER_LINES)[: len(lines)] == expected


def test_few_distinct_texts_are_not_grouped():
    assert find_originals(["__label__a pear", "__label__b tide"] * 2) == [0, 1, 2, 3]


def test_duplicates_do_not_inflate_the_attainable_precision():
    model = train(generate_unlearnable_lines(300, seed=0) * 4)
    with pytest.raises(ftkit.FtkitError, match="cannot be reached"):
        model.predict("w1 w2", minPrecision=0.9)


def test_duplicates_do_not_inflate_probabilities():
    model = train(generate_unlearnable_lines(300, seed=0) * 4)
    texts = [line.split(" ", 1)[1] for line in generate_unlearnable_lines(200, seed=1)]
    assert model.predict_proba(texts).max(axis=1).mean() < 0.65


def test_duplicates_do_not_inflate_the_validation_score(capsys):
    train(generate_unlearnable_lines(300, seed=0) * 4, validation=0.3, verbose=1)
    scores = re.findall(r"validation P@1 (\S+)", capsys.readouterr().err)
    assert float(scores[-1]) < 0.7


def test_continuing_does_not_fit_precision_to_lines_of_the_old_model(tmp_path):
    lines = generate_unlearnable_lines(600, seed=0)
    train(lines).save_model(tmp_path / "old.bin")
    model = train(lines, continueFrom=str(tmp_path / "old.bin"), validation=0.5)
    with pytest.raises(ftkit.FtkitError, match="has none"):
        model.predict("w1 w2", minPrecision=0.9)


def test_continuing_fits_precision_to_a_validation_file(tmp_path):
    lines = ["__label__a ripe pear", "__label__b salty tide"] * 100
    train(lines).save_model(tmp_path / "old.bin")
    (path := tmp_path / "validation.txt").write_text("\n".join(lines))
    model = train(lines, continueFrom=str(tmp_path / "old.bin"), validation=str(path))
    assert model.predict("ripe pear", minPrecision=0.9)[0] == ("__label__a",)
