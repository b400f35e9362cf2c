"""A training command writes its model and its text files concurrently."""

import errno
import os

import pytest

from ftkit import Model


@pytest.fixture
def train(cli, data_directory):
    flags = ["-input", data_directory / "corpus.txt", "-dim", 4, "-epoch", 1, "-t", 1, "-maxn", 0]
    return lambda: cli.get_error("skipgram", *flags, "-verbose", 0)


def fail_first_save(monkeypatch, error_code):
    save_model, errors = (
        Model.save_model,
        [OSError(error_code, os.strerror(error_code), "model.bin")],
    )

    def save_or_raise(*args, **kwargs):
        if errors:
            raise errors.pop()
        save_model(*args, **kwargs)

    monkeypatch.setattr(Model, "save_model", save_or_raise)


def test_no_vec_file_is_written_without_the_model(train, monkeypatch):
    fail_first_save(monkeypatch, errno.EIO)
    assert "model.bin: Input/output error" in train()
    assert os.listdir() == []


def test_the_model_has_priority_on_a_full_disk(train, monkeypatch):
    fail_first_save(monkeypatch, errno.ENOSPC)
    assert "model.vec: No space" in train()
    assert os.listdir() == ["model.bin"]
