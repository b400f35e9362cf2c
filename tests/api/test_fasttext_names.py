"""The less common names of fastText's module: enumerations, `model.f`, and private helpers."""

import json
import pickle
import subprocess
import sys

import numpy as np
import pytest

import ftkit
from ftkit import FastText
from ftkit.api import pybind

OPTIONS = dict(dim=4, lr=0.5, thread=1, verbose=0)


def test_loss_is_an_enumeration_member(classifier):
    loss = classifier.loss
    assert (loss.name, loss.value, int(loss), str(loss)) == ("softmax", 3, 3, "loss_name.softmax")


def test_loss_has_the_repr_of_a_pybind_enumeration(classifier):
    assert repr(classifier.loss) == "<loss_name.softmax: 3>"


def test_loss_equals_its_name(classifier):
    assert (classifier.loss, json.dumps(classifier.loss)) == ("softmax", '"softmax"')


def test_loss_is_accepted_as_an_option(data_directory):
    model = ftkit.train_supervised(
        data_directory / "train.txt", loss=FastText.loss_name.hs, **OPTIONS
    )
    assert pickle.loads(pickle.dumps(model.loss)) is FastText.loss_name.hs


def test_arguments_describe_the_training_call(data_directory):
    arguments = ftkit.train_supervised(data_directory / "train.txt", **OPTIONS).f.getArgs()
    assert arguments.model is FastText.model_name.supervised
    assert (arguments.input, arguments.output, arguments.dim) == (
        str(data_directory / "train.txt"),
        "",
        4,
    )


def test_assigned_option_does_not_change_the_model(classifier):
    classifier.label, classifier.lr = "x", 9.0
    assert (classifier.label, classifier.lr) == ("x", 9.0)
    assert classifier.get_line("__label__sea tide")[1] == ["__label__sea"]


def test_constructor_copies_arguments(classifier_path):
    arguments = pybind.args()
    arguments.epoch = 77
    assert FastText._FastText(model_path=classifier_path, args=arguments).epoch == 77


def test_empty_model_is_filled_by_load_model(classifier, classifier_path):
    model = FastText._FastText()
    assert repr(model) == "<ftkit model: empty>"
    with pytest.raises(ftkit.FtkitError, match="the model is empty"):
        model.predict("tide")
    model.f.loadModel(str(classifier_path))
    assert model.labels == classifier.labels


def test_private_helpers_train_as_the_public_function_does(data_directory):
    defaults = FastText.unsupervised_default | dict(model="supervised", loss="softmax")
    defaults |= dict(minCount=1, minn=0, maxn=0)
    names = ["input", *defaults]
    values = FastText.read_args(
        [data_directory / "train.txt"], OPTIONS | {"word_ngrams": 2}, names, defaults
    )
    model = FastText._FastText()
    FastText.fasttext.train(model.f, FastText._build_args(*values))
    expected = ftkit.train_supervised(data_directory / "train.txt", wordNgrams=2, **OPTIONS)
    np.testing.assert_array_equal(model.get_output_matrix(), expected.get_output_matrix())


@pytest.mark.parametrize("keywords", [{"unknown": 1}, {"min_count": 1}])
def test_read_args_rejects_unknown_and_repeated_keywords(keywords):
    with pytest.raises(TypeError, match="argument"):
        FastText.read_args([5], keywords, ["minCount"], {})


@pytest.mark.parametrize("name", ["supervised", "skipgram", "cbow"])
def test_removed_function_names_its_replacement(name):
    with pytest.raises(ftkit.FtkitError, match=r"call train_(un)?supervised"):
        getattr(ftkit, name)("train.txt", "model")


def test_dir_lists_names_before_their_first_use():
    code = "import ftkit; print({*ftkit.__all__, 'util', 'cbow'} - set(dir(ftkit)))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


@pytest.mark.parametrize(
    ("native_name", "public_name", "arguments"),
    [
        ("getWordId", "get_word_id", ["tide"]),
        ("getLabelId", "get_label_id", ["__label__sea"]),
        ("getSubwordId", "get_subword_id", ["<ti"]),
        ("getSubwords", "get_subwords", ["tide", "strict"]),
        ("getLine", "get_line", ["__label__sea tide\n", "strict"]),
        ("multilineGetLine", "get_line", [["tide\n", "pear\n"], "strict"]),
        ("getNN", "get_nearest_neighbors", ["tide", 3, "strict"]),
        ("getAnalogies", "get_analogies", ["tide", "wave", "pear", 3, "strict"]),
        ("getInputMatrix", "get_input_matrix", []),
        ("getOutputMatrix", "get_output_matrix", []),
    ],
)
def test_native_method_equals_the_public_one(classifier, native_name, public_name, arguments):
    actual = getattr(classifier.f, native_name)(*arguments)
    np.testing.assert_equal(actual, getattr(classifier, public_name)(*arguments))


@pytest.mark.parametrize(
    ("native_name", "public_name", "argument"),
    [
        ("getWordVector", "get_word_vector", "tide"),
        ("getSentenceVector", "get_sentence_vector", "salty tide\n"),
        ("getInputVector", "get_input_vector", 3),
    ],
)
def test_native_method_fills_a_vector(classifier, native_name, public_name, argument):
    vector = pybind.Vector(classifier.dim)
    getattr(classifier.f, native_name)(vector, argument)
    np.testing.assert_array_equal(vector, getattr(classifier, public_name)(argument))


def test_native_vocabulary_has_lists_of_counts(classifier, vectors):
    words, counts = vectors.get_words(include_freq=True)
    assert vectors.f.getVocab("strict") == (words, counts.tolist())
    assert vectors.f.getLabels("strict") == ([], [])
    assert sum(classifier.f.getLabels("strict")[1]) == 2000


def test_native_matrix_rejects_writes(classifier):
    with pytest.raises(ValueError, match="read-only"):
        classifier.f.getOutputMatrix()[0] = 0


@pytest.mark.filterwarnings("error")
def test_native_quantize_and_save(classifier, tmp_path):
    classifier.f.quantize("", False, 0, False, 5, 0.1, 1, 0, 2, False)
    classifier.f.saveModel(str(tmp_path / "model.ftz"))
    assert ftkit.load_model(tmp_path / "model.ftz").f.isQuant()


def test_native_meter_takes_label_indices(classifier, data_directory):
    meter, label = classifier.get_meter(data_directory / "test.txt"), classifier.labels[2]
    assert meter.f is classifier
    native_curve = classifier.f.getMeter(data_directory / "test.txt", -1).precisionRecallCurveLabel(
        2
    )
    np.testing.assert_equal(np.transpose(native_curve), meter.precision_recall_curve(label))
    np.testing.assert_equal(np.transpose(meter.m.scoreVsTrue(2)), meter.score_vs_true(label))


@pytest.mark.parametrize("predict_only", [False, True])
def test_install_as_fasttext_provides_every_module(predict_only):
    code = f"""
import ftkit
from importlib.metadata import version
ftkit.install_as_fasttext({predict_only})
import fasttext.util.util, fasttext_pybind
from fasttext.FastText import train_supervised
print(hasattr(fasttext, "train_supervised"), "en" in fasttext.util.util.valid_lang_ids)
print(version("fasttext-predict-v2"), fasttext_pybind.hs is fasttext.FastText.loss_name.hs)
"""
    output = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert output == f"{not predict_only} True\n1.1.0 True\n"
