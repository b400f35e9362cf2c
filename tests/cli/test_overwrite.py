"""No command replaces one of its own inputs."""

import os
import shutil
import sys
from pathlib import Path

import pytest


def read_directory():
    return {path.name: path.read_bytes() for path in Path().iterdir()}


@pytest.fixture
def input_files(cli, classifier_path, data_directory):
    for name in "train.txt", "held.vec", "rows.output", "q.ftz":
        shutil.copy(data_directory / "test.txt", name)
    shutil.copy(classifier_path, "base.bin")
    os.symlink("base.bin", "symlink.bin")
    os.link("base.bin", "q.bin")


@pytest.mark.parametrize(
    "command",
    [
        "supervised -input held.vec -output held",
        "supervised -input rows.* -output rows -saveOutput",
        "supervised -input train.txt -checkpoint ./train.txt",
        "supervised -input train.txt -continue base.bin -checkpoint base.bin",
        "supervised -input train.txt -continue base.bin -output base",
        "supervised -input train.txt -pretrainedVectors base.bin -output base",
        "supervised -input train.txt -pretrainedVectors symlink.bin -output base",
        "supervised -input train.txt -validation held*.vec -output held",
        "supervised -input train.txt -autotune-validation held*.vec -output held",
        "test base.bin train*.txt -html train.txt",
        "test base.bin train.txt -html symlink.bin",
        "convert base.bin symlink.bin",
        "convert base.bin q.bin",
        "shrink base.bin -output base.bin",
        "shrink base.bin -validation train*.txt -output train.txt",
        "quantize -output q -cutoff 10 -retrain -input q.f*",
        "quantize -output q -input q.ftz",
    ],
)
def test_output_that_is_an_input_is_rejected(command, cli, input_files):
    contents_before = read_directory()
    assert "it is also an input" in cli.get_error(*command.split())
    assert read_directory() == contents_before


@pytest.mark.parametrize(
    "command", ["supervised -input - -output held", "test base.bin - -html held.vec"]
)
def test_output_that_is_standard_input_is_rejected(command, cli, input_files):
    with open("held.vec") as stdin:
        assert "it is also an input" in cli.get_error(*command.split(), stdin=stdin)


@pytest.mark.parametrize("command", ["predict base.bin train.txt", "print-word-vectors base.bin"])
def test_appending_to_the_input_is_rejected(command, cli, input_files, monkeypatch):
    with open("train.txt") as stdin, open("train.txt", "a") as stdout, monkeypatch.context() as m:
        m.setattr(sys, "stdout", stdout)
        assert "redirected to an input" in cli.get_error(*command.split(), stdin=stdin)


def test_checkpoint_may_not_be_the_model_file(cli, input_files):
    error = cli.get_error("supervised", "-input", "train.txt", "-checkpoint", "model.bin")
    assert "named twice" in error


def test_outputs_are_checked_before_any_input_is_read(cli, input_files):
    with open("train.txt") as stdin:
        error = cli.get_error("supervised", "-input", "-", "-output", "missing/m", stdin=stdin)
        assert "there is no directory missing" in error
        assert stdin.tell() == 0
