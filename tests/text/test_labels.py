import csv
import io
import json

import pytest
from support import format_labeled_lines, generate_examples, run_ftkit, write_input_file

import ftkit
from ftkit.errors import FtkitWarning, InputError
from ftkit.text.record_formatter import parse_labels

EXAMPLES = generate_examples(120, seed=5)
CLEAN_TEXT = format_labeled_lines(EXAMPLES)
SETTINGS = dict(dim=4, epoch=1, thread=1, verbose=0)
FIELDS = dict(textField="text", labelField="label")


def train_label_names(source, **settings):
    labels = ftkit.train_supervised(source, **SETTINGS, **settings).labels
    return {label.removeprefix("__label__") for label in labels}


def write_label_table(path, cells):
    csv.writer(text := io.StringIO()).writerows(
        [("label", "text"), *((cell, f"word{i}") for i, cell in enumerate(cells))]
    )
    return write_input_file(path, text.getvalue())


@pytest.mark.filterwarnings("ignore::ftkit.FtkitWarning")
@pytest.mark.parametrize("repeat_count", [1, 20])
@pytest.mark.parametrize(
    "names",
    [
        ["", ",", "fruit"],
        [".", ",", ";"],
        ["1", "1,5", "2", "5"],
        ["fruit,", "sweet,", "sea,"],
        ["food|fruit", "food|nut", "place|sea"],
        ["food", "food|fruit", "place"],
        ["food,fruit", "place;sea"],
    ],
    ids=" ".join,
)
def test_labels_may_contain_punctuation(names, repeat_count):
    lines = [f"__label__{name} some text" for name in names] * repeat_count
    assert train_label_names(lines) == set(names)


def test_short_prefix_may_occur_inside_a_label():
    assert train_label_names(["#C# x", "#go y"], label="#") == {"#C#", "#go"}


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("__label__sea,__label__fruit pear", "line 121.*joins two labels"),
        ("__label__x__label__y pear", "line 121.*joins two labels"),
        ("__label__sea,fruit pear", "sea,fruit' joins several labels"),
        ("__label__sea, __label__fruit pear", "also occurs as '__label__sea,'"),
        ("__label__ sea whale", "line 121.*space between __label__ and"),
        ("__label__sea,big whale", "sea,big' is joined to the following text"),
        ("__label__sea\xa0whale", "joined to the following text"),
        ('"__label__sea whale, big"', "line 121.*quotes"),
        ("__label__sea a\r__label__sea b", "line 121.*CR"),
    ],
)
def test_malformed_label_is_rejected(line, message, tmp_path):
    with pytest.raises(InputError, match=message):
        train_label_names(write_input_file(tmp_path / "t", f"{CLEAN_TEXT}{line}\n"))


@pytest.mark.parametrize("separator", ",;|\xa0")
@pytest.mark.parametrize("min_count", [1, 2])
def test_labels_joined_to_every_text_are_rejected(separator, min_count):
    lines = [f"__label__{label}{separator}{text}" for label, text in EXAMPLES]
    with pytest.raises(InputError, match="joined to the following text"):
        train_label_names(lines, minCountLabel=min_count)


def test_labels_joined_to_common_first_words_are_rejected():
    words = ["the"] * 50 + ["a"] * 50 + ["whale", "tide"]
    lines = [f"__label__{label},{word} text" for label in "xy" for word in words]
    with pytest.raises(InputError, match="joined to the following text"):
        train_label_names(lines)


@pytest.mark.parametrize("line", ["__label__sea,big whale", "__label__sea__label__fruit whale"])
def test_malformed_gold_label_is_rejected(line, classifier):
    with pytest.raises(InputError, match=r"line 1.*join"):
        classifier.test([line])


@pytest.mark.parametrize(
    ("line", "message"),
    [("__label__Sea. whale", "two different labels"), ("__label__ whale", "without a name")],
)
def test_suspicious_label_emits_warning(line, message):
    with pytest.warns(FtkitWarning, match=message):
        train_label_names([*CLEAN_TEXT.splitlines(), line])


@pytest.mark.parametrize(
    "cell",
    [
        ["a", "b"],
        "['a', 'b']",
        "['a' 'b']",
        "__label__a,__label__b",
        "__label__a__label__b",
        "a; __label__b",
    ],
)
def test_cell_with_several_labels_is_split(cell):
    assert parse_labels(cell, "__label__") == ["a", "b"]


@pytest.mark.parametrize(
    "cells",
    [
        ["joy,love", "joy", "love"],
        ["joy; love", "joy", "love"],
        ["joy love", "joy", "love"],
        ["[joy, love]", "[joy]", "[love]"],
        ["1,5", "1", "5"],
        ["joy|love", "love|fear", "joy|fear"],
    ],
    ids=lambda cells: cells[0],
)
def test_cell_that_joins_labels_is_rejected(cells, tmp_path):
    with pytest.raises(InputError, match=r"line 2.*joins several labels"):
        train_label_names(write_label_table(tmp_path / "t.csv", cells), **FIELDS)


def test_cell_may_contain_punctuation(tmp_path):
    cells = ["Food, Drink", "Food", "a|x", "a|y", "b|x", "b|y", "new york"]
    assert train_label_names(write_label_table(tmp_path / "t.csv", cells), **FIELDS) == set(cells)


def test_list_literal_marks_a_single_label(tmp_path):
    path = write_label_table(tmp_path / "t.csv", ["['a, b']", "a", "b"])
    assert train_label_names(path, **FIELDS) == {"a, b", "a", "b"}


def test_label_with_a_space_is_predicted_and_scored(tmp_path):
    path = write_input_file(tmp_path / "t.csv", "label,text\n" + "new york,a\nparis,b\n" * 50)
    model = ftkit.train_supervised(path, **FIELDS, **SETTINGS | {"epoch": 50})
    model.save_model(tmp_path / "model.bin")
    output = run_ftkit("predict", tmp_path / "model.bin", path, "-textField", "text", "-json")
    assert json.loads(output.splitlines()[0]) == ["__label__new york"]
    assert model.test_label(path, **FIELDS)["__label__new york"]["recall"] == 1


def test_label_cell_is_converted_to_nfc(tmp_path):
    path = write_label_table(tmp_path / "t.csv", ["caf\u00e9", "cafe\u0301", "tea"])
    assert train_label_names(path, **FIELDS) == {"caf\u00e9", "tea"}


def test_unknown_gold_label_may_use_the_delimiter_of_the_model():
    model = ftkit.train_supervised(["__label__food x", "__label__food|nut y"], **SETTINGS)
    with pytest.warns(FtkitWarning, match=r"food\|fruit"):
        assert model.test(["__label__food|fruit y"]) == (1, 0, 0)
