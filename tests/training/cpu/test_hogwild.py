import warnings

import numpy as np
import pytest
from support import compute_topic_purity

import ftkit
from ftkit.errors import DivergenceError


@pytest.mark.parametrize("mode", ["skipgram", "cbow", "supervised"])
def test_one_thread_is_deterministic_for_a_seed(mode, data_directory, tmp_path):
    options = dict(thread=1, dim=8, epoch=2, verbose=0)
    models = [
        ftkit.train_unsupervised(data_directory / "train.txt", mode, seed=seed, **options)
        for seed in (0, 0, 1)
    ]
    models[0].save_model(tmp_path / "first")
    models[1].save_model(tmp_path / "second")
    assert (tmp_path / "first").read_bytes() == (tmp_path / "second").read_bytes()
    assert not np.array_equal(models[0]["apple"], models[2]["apple"])


@pytest.mark.parametrize("loss", ["ns", "hs", "softmax", "ova"])
@pytest.mark.parametrize("mode", ["skipgram", "cbow", "supervised"])
def test_huge_learning_rate_never_silently_gives_a_bad_model(mode, loss, data_directory):
    options = dict(lr=50, loss=loss, dim=16, verbose=0)
    if mode != "supervised":
        options |= dict(bucket=5000, t=1)
    with warnings.catch_warnings(action="error"):
        try:
            model = ftkit.train_unsupervised(data_directory / "train.txt", mode, **options)
        except (DivergenceError, ftkit.FtkitWarning) as error:
            assert "-lr 50" in str(error)
            return
    assert np.isfinite(model.get_input_matrix()).all()
    is_supervised = mode == "supervised"
    score = (
        model.test(data_directory / "test.txt")[1] if is_supervised else compute_topic_purity(model)
    )
    assert score > 0.9


def test_training_works_when_the_clock_does_not_advance(monkeypatch):
    monkeypatch.setattr("time.monotonic", lambda: 1.0)
    model = ftkit.train_supervised(["__label__a good", "__label__b bad"], lr=1, epoch=50, verbose=0)
    assert model.predict("good")[0] == ("__label__a",)
