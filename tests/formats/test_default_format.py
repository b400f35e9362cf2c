"""Where ftkit runs under fastText's name, models are trained for and saved in its format."""

import subprocess
import sys

import pytest
from support import format_labeled_lines, generate_examples, needs_fasttext, run_fasttext

import ftkit
from ftkit import formats
from ftkit.options import export, make_options

LINES = format_labeled_lines(generate_examples(200, seed=1)).splitlines()


@pytest.fixture(autouse=True)
def use_fasttext_default(classifier_path, monkeypatch):  # the shared model keeps its format
    monkeypatch.setattr(export, "_default_format", "fasttext")


def read_format(path):
    return formats.detect_format(formats.open_model_file(path))


def test_training_targets_the_default_format():
    assert formats.apply_default_format(make_options("supervised")).export.format == "fasttext"


@needs_fasttext
def test_fasttext_runs_the_default_classifier(tmp_path):
    ftkit.train_supervised(LINES, verbose=0).save_model(tmp_path / "model.bin")
    output = run_fasttext("predict", tmp_path / "model.bin", "-", stdin="salty whale tide\n")
    assert output == "__label__sea\n"


def test_continued_model_keeps_the_default_format(classifier_path, tmp_path):
    model = ftkit.train_supervised(LINES, continueFrom=classifier_path, verbose=0)
    model.save_model(tmp_path / "model.bin")
    assert read_format(tmp_path / "model.bin") == "fasttext"


def test_explicit_format_takes_precedence(classifier, tmp_path):
    classifier.save_model(tmp_path / "model.bin", "ftkit")
    assert read_format(tmp_path / "model.bin") == "ftkit"


def test_incompatible_model_falls_back_with_a_warning(tmp_path):
    with pytest.warns(ftkit.FtkitWarning, match="gets ftkit's format"):
        ftkit.train_supervised(LINES, normalize="lower", verbose=0).save_model(tmp_path / "m.bin")
    assert read_format(tmp_path / "m.bin") == "ftkit"


def test_install_as_fasttext_sets_the_default(classifier_path, tmp_path):
    code = """
import sys, ftkit
ftkit.install_as_fasttext()
ftkit.load_model(sys.argv[1]).save_model(sys.argv[2])
"""
    subprocess.run([sys.executable, "-c", code, classifier_path, tmp_path / "m.bin"], check=True)
    assert read_format(tmp_path / "m.bin") == "fasttext"
