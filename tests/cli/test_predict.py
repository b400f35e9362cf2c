import json
from pathlib import Path

import numpy as np
import pytest
from support import format_labeled_lines, generate_examples, parse_predictions

import ftkit

EDGE_CASE_LINES = ["apple", "", "pear </s> whale", " \t", "a\rb", "zzz", "__label__new apple", "a"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("missing.bin -", "No such file"),
        ("{data}/test.txt {classifier}", "model comes before"),
        ("{vectors} -", "no labels to predict"),
        ("{classifier} {data}", "is a directory"),
        ("{classifier} - 0", "k must be"),
        ("{classifier} - 1.5", "k must be 1 or more"),
        ("{classifier} - 1 65", "threshold must be at most 1"),
        ("{classifier} - -labels tool", "did you mean tools"),
    ],
)
def test_invalid_argument_is_named(
    arguments, message, cli, classifier_path, vectors_path, data_directory
):
    arguments = arguments.format(
        classifier=classifier_path, vectors=vectors_path, data=data_directory
    )
    assert message in cli.get_error("predict", *arguments.split())


@pytest.mark.parametrize("arguments", ["input.txt 2000000000", "- -1 -thread 1"])
def test_each_input_line_gives_one_output_line(arguments, cli, classifier, classifier_path):
    text = "\n".join(EDGE_CASE_LINES)
    Path("input.txt").write_bytes(text.encode())
    output = cli.get_output("predict-prob", classifier_path, *arguments.split(), stdin=text)
    assert output.splitlines() == [
        " ".join(f"{label} {p:g}" for label, p in zip(*classifier.predict(line, -1), strict=True))
        for line in EDGE_CASE_LINES
    ]


def test_long_input_keeps_its_order(cli, classifier_path):
    examples = generate_examples(997, seed=7) * 60
    stdin = format_labeled_lines(examples)
    labels = cli.get_output("predict", classifier_path, "-", stdin=stdin).split()
    assert labels == labels[:997] * 60
    assert np.mean(np.array(labels) == [f"__label__{topic}" for topic, _ in examples]) > 0.98


def test_json_has_the_same_probabilities_as_plain_text(cli, classifier_path):
    arguments = "predict-prob", classifier_path, "-", 2
    (expected,) = parse_predictions(cli.get_output(*arguments, stdin="apple whale"))
    entries = json.loads(cli.get_output(*arguments, "-json", stdin="apple whale"))
    assert {e["label"]: e["probability"] for e in entries} == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize(
    ("flag", "parse"), [("-json", json.loads), ("-tsv", lambda line: line[:-1].split("\t"))]
)
def test_output_styles_list_the_same_labels(flag, parse, cli, classifier, classifier_path):
    output = cli.get_output("predict", classifier_path, "-", 2, flag, stdin="apple whale")
    assert parse(output) == list(classifier.predict("apple whale", 2)[0])


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("-labels a,b", {"a,b"}),
        ("-labels __label__a,b -labels c", {"a,b", "c"}),
        ("-labels c,__label__d", {"c", "d"}),
    ],
)
def test_labels_flag_selects_labels_with_and_without_commas(flags, expected, cli):
    lines = ["__label__a,b pear", "__label__c tide", "__label__d nail"]
    ftkit.train_supervised(lines, dim=2, verbose=0).save_model("model.bin")
    output = cli.get_output("predict", "model.bin", "-", -1, *flags.split(), stdin="pear")
    assert {label.removeprefix("__label__") for label in output.split()} == expected


def test_min_known_gives_no_label_to_lines_without_known_words(cli, classifier_path):
    stdin = "\nzzz\nzzz apple\n"
    output = cli.get_output("predict", classifier_path, "-", "-minKnown", 1, stdin=stdin)
    assert output == "\n\n__label__fruit\n"


def test_explain_reads_the_text_field_of_a_table(cli, classifier_path):
    Path("input.csv").write_text("id,body\n1,ripe apple\n")
    output = cli.get_output("explain", classifier_path, "input.csv", "-textField", "body")
    assert json.loads(output)["label"] == "__label__fruit"


def test_explain_top_lists_only_the_requested_label(cli, classifier_path):
    output = cli.get_output("explain", classifier_path, "-top", 2, "-label", "sea")
    assert list(json.loads(output)) == ["__label__sea"]
