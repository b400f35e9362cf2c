"""Files and output against the real fastText binary, and against gensim."""

import random

import numpy as np
import pytest
from support import (
    format_labeled_lines,
    load_with_gensim,
    needs_fasttext,
    needs_gensim,
    parse_matrix,
    parse_predictions,
    run_fasttext,
    run_ftkit,
)

import ftkit

pytestmark = needs_fasttext
SMALL_FLAGS = "-dim", 10, "-bucket", 2000, "-thread", 1, "-verbose", 0
NGRAM_FLAGS = "-minn", 1, "-maxn", 3, "-wordNgrams", 3
WORDS = "apple hammers café 音楽s unheard-of x </s>\n"


def assert_same_predictions(ftkit_path, fasttext_path, texts, loss="softmax", k=-1):
    """fastText adds 1e-5 at each step, prints six digits, and steps its sigmoid by 1/32."""
    lines = "".join(f"{text}\n" for text in texts)
    tolerance = 0.008 if loss in ("ns", "ova") else 1.5e-4 if loss == "hs" else 1.6e-5
    predictions = parse_predictions(run_ftkit("predict-prob", ftkit_path, "-", -1, stdin=lines))
    for actual, expected in zip(
        predictions,
        parse_predictions(run_fasttext("predict-prob", fasttext_path, "-", k, stdin=lines)),
        strict=True,
    ):
        assert {label: actual[label] for label in expected} == pytest.approx(
            expected, abs=tolerance
        )
        assert actual[next(iter(expected))] >= max(actual.values()) - tolerance


def assert_same_vectors(ftkit_path, fasttext_path, texts):
    lines = "".join(f"{text}\n" for text in texts)
    for name, stdin, skip in ("print-word-vectors", WORDS, 1), ("print-sentence-vectors", lines, 0):
        actual, expected = (
            run_ftkit(name, ftkit_path, stdin=stdin),
            run_fasttext(name, fasttext_path, stdin=stdin),
        )
        np.testing.assert_allclose(
            parse_matrix(actual, skip), parse_matrix(expected, skip), rtol=1.1e-4, atol=1e-6
        )
        assert actual.count(" ") == expected.count(" ")


@pytest.mark.parametrize("loss", ["softmax", "hs", "ns", "ova"])
def test_dense_and_quantized_classifiers_match_fasttext(loss, data_directory, texts, tmp_path):
    train = "-input", data_directory / "train.txt", "-output", tmp_path / "m"
    run_fasttext("supervised", *train, *SMALL_FLAGS, *NGRAM_FLAGS, "-loss", loss, "-lr", 0.7)
    run_fasttext(
        "quantize", *train, "-dsub", 3, *(("-qnorm", "-cutoff", 900) if loss != "ns" else ())
    )
    for model in tmp_path / "m.bin", tmp_path / "m.ftz":
        assert_same_predictions(model, model, texts, loss)
        assert_same_vectors(model, model, texts)
        run_ftkit("convert", model, tmp_path / "native")
        run_ftkit("convert", tmp_path / "native", tmp_path / "exported", "-format", "fasttext")
        assert_same_predictions(tmp_path / "native", tmp_path / "exported", texts, loss)


@pytest.mark.parametrize(("loss", "flags"), [("softmax", ["-qout", "-qnorm"]), ("hs", ["-qout"])])
def test_many_labels_and_a_quantized_output(loss, flags, tmp_path):
    rng = random.Random(0)
    pairs = [(n, f"w{n} v{n % 50} u{rng.randrange(99)}") for n in rng.choices(range(700), k=9000)]
    (tmp_path / "train").write_text(format_labeled_lines(pairs))
    train = "-input", tmp_path / "train", "-output", tmp_path / "m"
    run_fasttext("supervised", *train, *SMALL_FLAGS, "-loss", loss, "-lr", 1)
    run_fasttext("quantize", *train, *flags)
    texts, model = [text for _, text in pairs[:50]], ftkit.load_model(tmp_path / "m.ftz")
    assert_same_predictions(tmp_path / "m.ftz", tmp_path / "m.ftz", texts, loss, k=5)
    top, ranking = model.predict_batch(texts, 5), model.predict_batch(texts, -1)
    np.testing.assert_allclose(top.scores, ranking.scores[:, :5], rtol=1e-4)
    assert (top.ids[:, 0] == ranking.ids[:, 0]).all()


@pytest.mark.parametrize("loss", ["softmax", "hs", "ns", "ova"])
def test_fasttext_loads_exported_classifiers(loss, data_directory, texts, tmp_path):
    for name, format in ("native", "ftkit"), ("fasttext", "fasttext"):
        flags = (
            "-input",
            data_directory / "train.txt",
            "-output",
            tmp_path / name,
            "-format",
            format,
        )
        run_ftkit("supervised", *flags, *SMALL_FLAGS, *NGRAM_FLAGS, "-loss", loss, "-epoch", 3)
    assert_same_predictions(tmp_path / "native.bin", tmp_path / "fasttext.bin", texts, loss)


@pytest.fixture(scope="module")
def fasttext_vectors(data_directory):
    run_fasttext(
        "skipgram",
        "-input",
        data_directory / "corpus.txt",
        "-output",
        data_directory / "fasttext",
        *SMALL_FLAGS,
        "-t",
        1,
        "-saveOutput",
    )
    return data_directory / "fasttext.bin"


def test_stdout_matches_fasttext_byte_for_byte(fasttext_vectors, data_directory, tmp_path):
    run_fasttext(
        "supervised",
        "-input",
        data_directory / "train.txt",
        "-output",
        tmp_path / "m",
        *SMALL_FLAGS,
        "-epoch",
        1,
    )
    for args in (
        *(
            ("dump", model, part)
            for part in ("args", "dict", "input", "output")
            for model in (fasttext_vectors, tmp_path / "m.bin")
        ),
        *(("print-ngrams", fasttext_vectors, word) for word in ("café", "unknown", "音楽")),
        ("test", tmp_path / "m.bin", data_directory / "test.txt"),
        ("test", tmp_path / "m.bin", data_directory / "test.txt", -1, 0.2),
        ("predict", tmp_path / "m.bin", data_directory / "test.txt", 2),
        ("predict", tmp_path / "m.bin", data_directory / "test.txt", 3, 0.9),
    ):
        assert run_ftkit(*args) == run_fasttext(*args), args


def test_neighbors_match_fasttext(fasttext_vectors, texts):
    assert_same_vectors(fasttext_vectors, fasttext_vectors, texts)
    actual, expected = (
        cli("nn", fasttext_vectors, 4, stdin="apple unheard\nморе\n").split()
        for cli in (run_ftkit, run_fasttext)
    )
    assert len(actual) == len(expected)
    for token, expected_token in zip(actual, expected, strict=True):
        if token != expected_token:
            assert float(token) == pytest.approx(float(expected_token), abs=2e-6)


@needs_gensim
def test_vec_files_match_fasttext(fasttext_vectors, tmp_path):
    run_ftkit("convert", fasttext_vectors, tmp_path / "native.vec")
    words, vectors = load_with_gensim(tmp_path / "native.vec")
    expected_words, expected_vectors = load_with_gensim(fasttext_vectors.with_suffix(".vec"))
    assert words == expected_words
    np.testing.assert_allclose(vectors, expected_vectors, rtol=1.1e-4, atol=1e-7)
    model = ftkit.load_model(fasttext_vectors.with_suffix(".vec"))
    np.testing.assert_array_equal(model.get_word_vectors(model.words), expected_vectors)


def test_converting_a_dense_model_in_both_directions_changes_no_byte(fasttext_vectors, tmp_path):
    run_ftkit("convert", fasttext_vectors, tmp_path / "native")
    run_ftkit("convert", tmp_path / "native", tmp_path / "exported", "-format", "fasttext")
    assert (tmp_path / "exported").read_bytes() == fasttext_vectors.read_bytes()


def test_version_11_classifiers_have_no_subwords(data_directory, texts, tmp_path):
    run_fasttext(
        "supervised",
        "-input",
        data_directory / "train.txt",
        "-output",
        tmp_path / "m",
        *SMALL_FLAGS,
        *NGRAM_FLAGS,
    )
    content = (model := tmp_path / "m.bin").read_bytes()
    model.write_bytes(content[:4] + b"\x0b" + content[5:])
    assert_same_predictions(model, model, texts)


def test_a_custom_prefix_is_inferred_from_the_labels(data_directory, tmp_path):
    (tmp_path / "train").write_text(
        (data_directory / "train.txt").read_text().replace("__label__", "@@")
    )
    run_fasttext(
        "supervised",
        "-input",
        tmp_path / "train",
        "-output",
        tmp_path / "m",
        *SMALL_FLAGS,
        "-label",
        "@@",
    )
    assert ftkit.load_model(tmp_path / "m.bin").test(tmp_path / "train")[0] == 2000


@pytest.mark.parametrize(
    "shrink_flags",
    [
        None,
        "-vocab 100 -size 500",
        "-size 1000 -method max -dim 8",
        "-precision pq -size 900",
        "-budget 35k",
    ],
)
@needs_gensim
def test_fasttext_and_gensim_load_exported_vectors(shrink_flags, vectors_path, texts, tmp_path):
    if shrink_flags:
        run_ftkit(
            "shrink",
            vectors_path,
            *shrink_flags.split(),
            "-format",
            "fasttext",
            "-output",
            tmp_path / "out",
        )
    else:
        run_ftkit("convert", vectors_path, tmp_path / "out", "-format", "fasttext")
    model = ftkit.load_model(tmp_path / "out" if shrink_flags else vectors_path)
    assert_same_vectors(tmp_path / "out" if shrink_flags else vectors_path, tmp_path / "out", texts)
    assert ftkit.compare(vectors_path, tmp_path / "out")["kept"]["cosine"] > 0.97
    if not model.is_quantized():
        words = ["apple", "unheard-of", "音楽"]
        _, vectors = load_with_gensim(tmp_path / "out", words)
        np.testing.assert_allclose(vectors, [model[word] for word in words], atol=1e-5)


@pytest.mark.parametrize(
    "flags", ["", "-qnorm -qout -dsub 7", "-cutoff 1", "-cutoff 500 -qnorm -retrain"]
)
def test_fasttext_loads_what_quantize_writes(flags, classifier, data_directory, texts, tmp_path):
    classifier.save_model(tmp_path / "m.bin")
    run_ftkit(
        "quantize",
        "-output",
        tmp_path / "m",
        "-input",
        data_directory / "train.txt",
        *flags.split(),
    )
    assert_same_predictions(tmp_path / "m.ftz", tmp_path / "m.ftz", texts)
    if flags != "-cutoff 1":
        assert ftkit.load_model(tmp_path / "m.ftz").test(data_directory / "test.txt")[1] > 0.97
