import json
from pathlib import Path

import numpy as np
import pytest
from sklearn.metrics import f1_score, precision_recall_fscore_support
from support import format_labeled_lines, generate_examples

# A quarter of the labels is replaced, partly by one that the model lacks.
EXAMPLES = [
    (["new", "sea", "fruit"][index % 3] if index % 4 == 0 else topic, text)
    for index, (topic, text) in enumerate(generate_examples(200, 8))
]
GOLD_LABELS = [f"__label__{topic}" for topic, _ in EXAMPLES]
STDIN = (
    format_labeled_lines(EXAMPLES).replace("__label__sea", "__label__sea __label__sea")
    + "no label\n\n"
)


@pytest.fixture
def predicted_labels(classifier):
    return [classifier.predict(text)[0][0] for _, text in EXAMPLES]


def test_json_report_matches_scikit_learn(cli, classifier_path, predicted_labels):
    report = json.loads(cli.get_output("test", classifier_path, "-", "-json", stdin=STDIN))
    assert report["lines"] == 200
    assert report["accuracy"] == np.mean(np.array(GOLD_LABELS) == predicted_labels)
    macro_f1 = f1_score(GOLD_LABELS, predicted_labels, average="macro")
    assert report["macro_f1"] == pytest.approx(macro_f1)


def test_label_metrics_match_scikit_learn(cli, classifier, classifier_path, predicted_labels):
    metrics = precision_recall_fscore_support(
        GOLD_LABELS, predicted_labels, labels=classifier.labels, average=None
    )
    expected = [
        f"F1-Score : {f1:.6f}  Precision : {precision:.6f}  Recall : {recall:.6f}   {label}"
        for precision, recall, f1, _, label in zip(*metrics, classifier.labels, strict=True)
    ]
    accuracy = np.mean(np.array(GOLD_LABELS) == predicted_labels)
    expected += ["N\t200", f"P@1\t{accuracy:.3f}", f"R@1\t{accuracy:.3f}"]
    assert cli.get_output("test-label", classifier_path, "-", stdin=STDIN).splitlines() == expected


@pytest.mark.parametrize("warning", ["17 gold labels", "skipped 1 of 201"])
def test_unscored_input_is_reported(warning, cli, classifier_path):
    assert warning in cli.run("test", classifier_path, "-", stdin=STDIN).stderr


def test_report_lists_confusions(cli, classifier_path):
    assert "mistaken for" in cli.get_output("test", classifier_path, "-", "-report", stdin=STDIN)


def test_empty_input_is_an_error(cli, classifier_path):
    assert "is empty" in cli.get_error("test", classifier_path, "-")


@pytest.fixture
def similarity_files(cli):
    Path("v.vec").write_text("man 1 0 0\nwoman 1 1 0\nking 0 0 1\nqueen 0 1 1\nstone -1 0 0\n")
    Path("pairs").write_text(
        "a\tb\tscore\nman\twoman\t8\nman\tking\t9\nman\tstone\t1\nqueen\twoman\t5\n"
    )
    Path("analogies").write_text(
        ": family\nman woman king queen\nman woman king stone\n: gram1\nman woman king zzz\n"
    )


def test_eval_computes_spearman_correlation(cli, similarity_files):
    result = json.loads(cli.get_output("eval", "v.vec", "pairs", "-json"))
    assert result == {"pairs": {"spearman": pytest.approx(0.4), "pairs": 4, "unknown": 0}}


def test_eval_computes_analogy_accuracy(cli, similarity_files):
    result = json.loads(cli.get_output("eval", "v.vec", "analogies", "-json"))
    sections = result["analogies"]["sections"]
    assert sections["semantic"] == {"accuracy": 0.5, "asked": 2, "skipped": 0}
    assert sections["syntactic"] == {"accuracy": None, "asked": 0, "skipped": 1}


def test_eval_table_shows_percentages(cli, similarity_files):
    assert "40.0" in cli.get_output("eval", "v.vec", "pairs")
