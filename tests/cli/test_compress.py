"""The commands shrink, quantize and compare, and the choice of format in every export."""

import json
import shutil
from pathlib import Path

import pytest
from support import load_with_gensim, needs_gensim

import ftkit
from ftkit import formats

EXPORTS = [
    ("quantize", "-output", "model"),
    ("convert", "model.bin", "model.ftz"),
    ("shrink", "model.bin", "-output", "model.ftz", "-budget", "20kB"),
]


def get_format(path):
    return formats.detect_format(formats.open_model_file(path))


@pytest.fixture
def vectors_copy(vectors_path, tmp_path):
    return Path(shutil.copy(vectors_path, tmp_path / "model.bin"))


@pytest.fixture
def normalized_model(data_directory, tmp_path):
    model = ftkit.train_supervised(
        data_directory / "test.txt", normalize="all", dim=8, maxn=0, verbose=0
    )
    model.save_model(tmp_path / "model.bin")
    return model


def test_shrink_reports_sizes_and_cosines(cli, vectors_copy):
    report = json.loads(
        cli.get_output("shrink", "-size", 1000, "-vocab", 100, "model.bin", "-json")
    )
    assert report["bytes_before"] == vectors_copy.stat().st_size
    assert report["bytes_after"] == Path("model.small.bin").stat().st_size
    assert report["kept"] == {"cosine": pytest.approx(1), "words": 100}
    assert report["dropped"]["cosine"] > 0.97


@pytest.mark.usefixtures("vectors_copy")
def test_compare_repeats_the_report_of_shrink(cli):
    report = cli.get_output("shrink", "-size", 1000, "-vocab", 100, "model.bin")
    assert cli.get_output("compare", "model.bin", "model.small.bin") == report


@pytest.mark.usefixtures("vectors_copy")
@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("-output model.bin", "also an input"),
        ("-output small.vec", "ftkit convert"),
        ("-output small.bin -format fasttext -precision pq", "gensim"),
    ],
)
def test_shrink_refuses_an_unsuitable_output(flags, message, cli):
    assert message in cli.get_error("shrink", "model.bin", *flags.split())


def test_shrink_reports_agreement_without_validation(cli, classifier_path):
    output = cli.get_output("shrink", classifier_path, "-budget", "8kB", "-output", "small.bin")
    assert "same label, 2,000 synthetic lines" in output


def test_shrink_reports_accuracy_on_piped_validation_data(cli, classifier_path, data_directory):
    flags = "-vocab", 5, "-size", 5, "-validation", "-", "-output", "small.bin", "-json"
    stdin = (data_directory / "test.txt").read_text()
    report = json.loads(cli.get_output("shrink", classifier_path, *flags, stdin=stdin))
    for key, path in ("accuracy_before", classifier_path), ("accuracy_after", "small.bin"):
        assert report[key] == ftkit.load_model(path).test(data_directory / "test.txt")[1]


@pytest.mark.parametrize("kind", ["classifier", "vectors"])
def test_shrink_writes_a_quantized_ftz_in_fasttext_format(kind, cli, request):
    cli.get_output("shrink", request.getfixturevalue(f"{kind}_path"), "-output", "small.ftz")
    assert get_format("small.ftz") == "fasttext"
    assert ftkit.load_model("small.ftz").is_quantized()


def test_a_precision_that_fasttext_lacks_falls_back(cli, vectors_path):
    result = cli.run("shrink", vectors_path, "-precision", "int8", "-output", "small.ftz")
    assert "gets ftkit's format" in result.stderr
    assert get_format("small.ftz") == "ftkit"


@needs_gensim
@pytest.mark.usefixtures("vectors_copy")
def test_gensim_opens_a_bin_that_was_shrunk_to_a_budget(cli):
    cli.get_output("shrink", "model.bin", "-budget", "35kB", "-format", "fasttext")
    _, vectors = load_with_gensim("model.small.bin", ["applez"])
    assert vectors[0] == pytest.approx(ftkit.load_model("model.small.bin")["applez"], abs=1e-5)
    assert Path("model.small.bin").stat().st_size <= 35_000


def test_quantize_accepts_the_model_path_as_prefix(cli, vectors_copy):
    cli.get_output("quantize", "-output", vectors_copy)
    assert get_format("model.ftz") == "fasttext"


@pytest.mark.usefixtures("normalized_model")
@pytest.mark.parametrize("arguments", EXPORTS)
def test_a_normalized_model_falls_back_to_ftkit_format(arguments, cli):
    assert cli.run(*arguments).stderr.count("gets ftkit's format") == 1
    labels, _ = ftkit.load_model("model.ftz").predict(["APPLE, MANGO!", "WHALE, SHARK!"])
    assert labels == [["__label__fruit"], ["__label__sea"]]


@pytest.mark.usefixtures("normalized_model")
@pytest.mark.parametrize("arguments", EXPORTS)
def test_explicit_fasttext_format_is_refused(arguments, cli, tmp_path):
    assert "-prenormalized" in cli.get_error(*arguments, "-format", "fasttext")
    assert [path.name for path in tmp_path.iterdir()] == ["model.bin"]


@pytest.mark.usefixtures("normalized_model")
@pytest.mark.parametrize("arguments", EXPORTS)
def test_prenormalized_allows_fasttext_format(arguments, cli):
    cli.get_output(*arguments, "-format", "fasttext", "-prenormalized")
    assert get_format("model.ftz") == "fasttext"


@pytest.mark.usefixtures("normalized_model")
@pytest.mark.parametrize(
    "flags", ["-normalize all", "-continue model.bin", "-pretrainedVectors model.bin"]
)
def test_training_is_refused_before_it_reads_the_input(flags, cli):
    arguments = "supervised", "-input", "-", "-output", "new", "-format", "fasttext", *flags.split()
    assert "-prenormalized" in cli.get_error(*arguments)  # not "the training text is empty"


@pytest.mark.parametrize(
    ("flags", "format"),
    [
        ("", "ftkit"),
        ("-format fasttext", "fasttext"),
        ("-dim 16", "fasttext"),
        ("-dim 16 -normalize all", "ftkit"),
        ("-dim 16 -normalize all -prenormalized", "fasttext"),
    ],
)
def test_autotune_meets_its_model_size_in_the_saved_format(flags, format, cli, data_directory):
    cli.get_output(
        *(
            "supervised",
            "-input",
            data_directory / "test.txt",
            "-autotune-validation",
            data_directory / "test.txt",
        ),
        *("-autotune-duration", 1e-9, "-autotune-modelsize", "9kB", *flags.split()),  # one trial
    )
    assert get_format("model.ftz") == format
    assert Path("model.ftz").stat().st_size <= 9000
