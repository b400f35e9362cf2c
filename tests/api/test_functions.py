import inspect
import shutil
import subprocess
import sys

import numpy as np
import pytest

import ftkit

LINES = ["__label__fruit apple", "__label__sea whale"]


def test_tokenize_splits_only_at_fasttext_separators():
    characters = map(chr, [*range(256), 0x2003, 0x3000])
    separators = {each for each in characters if ftkit.tokenize(f"a{each}b") != [f"a{each}b"]}
    assert separators == set("\0\t\n\v\f\r ")


def test_tokenize_marks_newlines():
    assert ftkit.tokenize("a b\nc") == ["a", "b", ftkit.EOS, "c"]


def test_options_by_position():
    model = ftkit.train_supervised(LINES, 0.5, 7, verbose=0)
    assert (model.lr, model.dim) == (0.5, 7)


def test_options_by_alias():
    model = ftkit.train_supervised(LINES * 2, word_ngrams=2, min_count=np.int64(2), verbose=0)
    assert (model.wordNgrams, model.minCount) == (2, 2)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda model: ftkit.train_supervised(LINES, epochs=3), "did you mean epoch"),
        (lambda model: ftkit.train_unsupervised(LINES, mincount=3), "did you mean minCount"),
        (lambda model: model.quantize(cutof=3), "did you mean cutoff"),
        (lambda model: model.quantize(dim=3), "'dim'"),
        (lambda model: model.shrink(budgett="1k"), "did you mean budget"),
        (lambda model: model.shrink(validaton="a.txt"), "did you mean validation"),
        (lambda model: model.test(LINES, lr=3), "'lr'"),
        (lambda model: model.test_label(LINES, textfield="a"), "did you mean textField"),
        (lambda model: model.get_meter(LINES, epoch=1), "'epoch'"),
        (lambda model: model.html_report(LINES, dim=3), "'dim'"),
        (lambda model: ftkit.score("a.bin", "a.jsonl", kep="sea"), "did you mean keep"),
        (lambda model: ftkit.embed("a.bin", "a.jsonl", output="out", keep="sea"), "'keep'"),
    ],
)
def test_unknown_keyword_is_rejected(call, message, classifier):
    with pytest.raises(TypeError, match=message):
        call(classifier)


@pytest.mark.parametrize(
    ("call", "name"),
    [
        (lambda model: ftkit.train_supervised(LINES, epoch=2.5), "epoch"),
        (lambda model: ftkit.train_supervised(LINES, resume="no"), "resume"),
        (lambda model: ftkit.train_unsupervised(LINES, "glove"), "model"),
        (lambda model: model.predict("a", 0), "k"),
        (lambda model: model.predict("a", 1.5), "k"),
        (lambda model: model.predict(["a"], -2), "k"),
        (lambda model: model.predict("a", threshold=65), "threshold"),
        (lambda model: model.predict("a", threshold=float("nan")), "threshold"),
        (lambda model: model.predict_batch(["a"], threshold=65), "threshold"),
        (lambda model: model.test(LINES, 0), "k"),
        (lambda model: model.test(LINES, threshold=65), "threshold"),
        (lambda model: model.html_report(LINES, threshold=65), "threshold"),
        (lambda model: model.test(LINES, encoding="klingon"), "encoding"),
        (lambda model: model.get_nearest_neighbors("apple", -1), "k"),
        (lambda model: model.get_analogies("a", "of", "the", 2.5), "k"),
        (lambda model: model.nearest(["apple"], 0), "k"),
        (lambda model: model.get_word_vectors(["aple"], typos="no"), "typos"),
        (lambda model: model.strongest_words(-1), "count"),
        (lambda model: model.evaluate("pairs.tsv", limit=0), "limit"),
        (lambda model: model.quantize(qnorm="false"), "qnorm"),
        (lambda model: model.quantize(thread=0), "thread"),
        (lambda model: model.shrink(vocab=2.5), "vocab"),
        (lambda model: model.shrink(verbose="yes"), "verbose"),
        (lambda model: ftkit.util.reduce_model(model, 0), "target_dim"),
        (lambda model: ftkit.score("a.bin", "a.jsonl", thread=0), "thread"),
        (lambda model: ftkit.score("a.bin", "a.jsonl", engine="spark"), "engine"),
    ],
)
def test_invalid_value_is_rejected(call, name, classifier):
    with pytest.raises(ftkit.FtkitError, match=rf"\b{name} (must|needs|klingon)"):
        call(classifier)


def test_score_rejects_a_threshold_that_is_not_a_probability(classifier_path, tmp_path):
    """The valid range depends on the model, since a regression model's is unbounded."""
    (tmp_path / "a.jsonl").write_text('{"text": "whale"}\n')
    with pytest.raises(ftkit.FtkitError, match=r"\bthreshold must"):
        ftkit.score(classifier_path, tmp_path / "a.jsonl", keep="sea", threshold=65)


@pytest.mark.parametrize("as_input", [str, lambda path: [path], lambda path: f"{path.parent}/*"])
def test_checkpoint_may_not_replace_the_input(as_input, data_directory, tmp_path):
    path = data_directory.joinpath("test.txt").copy_into(tmp_path)
    with pytest.raises(ftkit.FtkitError, match="also an input"):
        ftkit.train_supervised(as_input(path), checkpoint=path)


def test_checkpoint_may_not_replace_an_open_input_file(data_directory, tmp_path):
    path = data_directory.joinpath("test.txt").copy_into(tmp_path)
    with open(path) as lines, pytest.raises(ftkit.FtkitError, match="also an input"):
        ftkit.train_supervised(lines, checkpoint=path)


def test_checkpoint_may_not_replace_the_continued_model(classifier_path, tmp_path):
    path = shutil.copy(classifier_path, tmp_path)
    with pytest.raises(ftkit.FtkitError, match="also an input"):
        ftkit.train_supervised(LINES, continueFrom=path, checkpoint=path)


def test_datatrove_filter_runs_unmodified(classifier_path, tmp_path):
    code = f"""
import importlib.util, os, ftkit
os.environ["HF_HOME"] = {str(tmp_path)!r}
assert importlib.util.find_spec("fasttext") is None
ftkit.install_as_fasttext()
import fasttext.util
from datatrove.data import Document
from datatrove.pipeline.filters import FastTextClassifierFilter
step = FastTextClassifierFilter({str(classifier_path)!r}, keep_labels=("sea", 0.5))
print([d.id for d in step.run([Document("whale\\n tide", "a"), Document("ripe apple", "b")])])
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "['a']\n"


def test_methods_have_signatures():
    methods = inspect.getmembers(ftkit.Model, inspect.isfunction)
    signatures = {name: inspect.signature(method) for name, method in methods}
    assert list(signatures["explain"].parameters)[:3] == ["self", "text", "label"]
