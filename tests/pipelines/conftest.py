from functools import partial

import pytest

import ftkit


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def score(classifier_path):
    """`ftkit.score` with the sample classifier and the output directory `out`."""
    return partial(ftkit.score, classifier_path, output="out")


@pytest.fixture(scope="session")
def other_classifier_path(classifier_path, tmp_path_factory):
    """The same predictions from a file with another digest."""
    path = tmp_path_factory.mktemp("other") / "other.bin"
    ftkit.load_model(classifier_path).save_model(path, format="fasttext")
    return path
