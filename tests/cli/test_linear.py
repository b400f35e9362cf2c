"""The commands that take a model, on the default linear classifier."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from support import parse_matrix

import ftkit


@pytest.fixture(autouse=True)
def model_file(cli, linear_path):
    shutil.copy(linear_path, "model.bin")


def test_quantize_writes_a_smaller_file_and_names_its_format(cli, data_directory):
    flags = "-qnorm", "-cutoff", 1000, "-retrain", "-input", data_directory / "train.txt"
    result = cli.run("quantize", "-output", "model", *flags)
    assert result.exit_status == 0
    assert "model.ftz gets ftkit's format" in result.stderr
    assert Path("model.ftz").stat().st_size < Path("model.bin").stat().st_size
    assert ftkit.load_model("model.ftz").test(data_directory / "test.txt")[1] > 0.97


@pytest.mark.parametrize("output", ["small.bin", "small.ftz"])
def test_shrink_reports_its_loss(cli, output):
    arguments = "shrink", "model.bin", "-budget", "10kB", "-output", output, "-json"
    report = json.loads(cli.get_output(*arguments))
    assert report["bytes_after"] <= 10_000
    assert report["agreement"]["fraction"] > 0.9


def test_compare_measures_a_shrunk_model(cli):
    cli.get_output("shrink", "model.bin")
    report = json.loads(cli.get_output("compare", "model.bin", "model.small.bin", "-json"))
    assert 0.98 < report["kept"]["cosine"] < 1


@pytest.mark.parametrize(
    "command", ["convert model.bin new.bin", "quantize -output model", "shrink model.bin"]
)
def test_fasttext_format_is_refused(cli, command):
    assert "train with -format fasttext" in cli.get_error(*command.split(), "-format", "fasttext")


def test_convert_copies_the_model(cli):
    cli.get_output("convert", "model.bin", "new.bin")
    assert Path("new.bin").read_bytes() == Path("model.bin").read_bytes()


def test_vec_file_has_the_word_vectors(cli, linear):
    cli.get_output("convert", "model.bin", "model.vec")
    actual = ftkit.load_model("model.vec").get_word_vector("apple")
    np.testing.assert_allclose(actual, linear.get_word_vector("apple"), rtol=1e-3)


def test_info_accounts_for_the_file(cli):
    info = json.loads(cli.get_output("info", "model.bin", "-verify", "-json"))
    assert (info["precision"], info["settings"]["architecture"]) == ("sparse", "linear")
    assert 0 < info["bytes"].pop("total") - sum(info["bytes"].values()) < 4000  # the header


def test_dump_output_is_the_identity(cli):
    header, rows = cli.get_output("dump", "model.bin", "output").split("\n", 1)
    assert header == "4 4"
    np.testing.assert_array_equal(parse_matrix(rows), np.eye(4))


def test_dump_input_is_the_input_matrix(cli, data_directory):
    cli.get_output(
        "supervised", "-input", data_directory / "test.txt", "-bucket", 500, "-output", "new"
    )
    _, rows = cli.get_output("dump", "new.bin", "input").split("\n", 1)
    expected = ftkit.load_model("new.bin").get_input_matrix()
    np.testing.assert_allclose(parse_matrix(rows), expected, rtol=1e-4)


def test_sentence_vector_is_highest_at_the_predicted_label(cli, linear):
    (vector,) = parse_matrix(cli.get_output("print-sentence-vectors", "model.bin", stdin="Whale\n"))
    assert linear.labels[vector.argmax()] == "__label__sea"


def test_word_vector_is_the_mean_of_its_printed_ngrams(cli):
    (vector,) = parse_matrix(cli.get_output("print-word-vectors", "model.bin", stdin="plum\n"), 1)
    ngrams = parse_matrix(cli.get_output("print-ngrams", "model.bin", "plum"), 1)
    np.testing.assert_allclose(ngrams.mean(axis=0), vector, atol=1e-4)


def test_score_gives_the_predicted_label(cli):
    Path("in.jsonl").write_text('{"text": "A Whale!"}\n')
    assert "sea" in cli.get_output("score", "model.bin", "in.jsonl")


def test_embed_writes_the_sentence_vectors(cli, linear):
    Path("in.jsonl").write_text('{"text": "A Whale!"}\n')
    cli.get_output("embed", "model.bin", "in.jsonl", "-output", "out")
    (vector,) = np.load(next(Path("out").glob("*.npy")))
    np.testing.assert_allclose(vector, linear.get_sentence_vector("A Whale!"), atol=1e-5)
