"""The findings of `ftkit.audit`, on synthetic rows with known defects."""

import csv
import json
import random
import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ftkit
from ftkit.auditing import cross_validation, report

LABELS = "alpha", "beta", "gamma", "delta"
FIELDS = dict(textField="text", labelField="label")


def generate_text(rng, *topics):
    return " ".join(f"{topic}{rng.randrange(12)}" for topic in topics for _ in range(6))


def generate_rows(count=200, labels=LABELS):
    """Return (label, text) pairs. The words of a text identify its label."""
    rng = random.Random(0)
    return [(label := labels[i % len(labels)], generate_text(rng, label)) for i in range(count)]


def format_lines(rows):
    return [f"__label__{label} {text}" for label, text in rows]


def flip_label(rows, index, label):
    rows[index] = label, rows[index][1]
    return rows


def audit(source, **options):
    return ftkit.audit(source, verbose=0, **options)


def get_lines(findings):
    return [finding["line"] for finding in findings]


def write_records(path, records):
    if path.suffix == ".jsonl":
        path.write_text("".join(json.dumps(record) + "\n" for record in records))
    elif path.suffix == ".parquet":
        import pyarrow.parquet

        pyarrow.parquet.write_table(pyarrow.Table.from_pylist(records), path)
    else:
        with path.open("w", newline="") as file:
            writer = csv.DictWriter(file, records[0], delimiter=",\t"[path.suffix == ".tsv"])
            writer.writeheader()
            writer.writerows(records)
    return path


def create_records(rows, **fields):
    return [
        {"id": f"T-{i}", "label": label, "text": text, **fields}
        for i, (label, text) in enumerate(rows)
    ]


def test_clean_rows_have_perfect_scores_and_no_findings():
    result = audit(format_lines(generate_rows()))
    assert result["labels"]["__label__beta"] == dict(precision=1, recall=1, f1score=1, support=50)
    del result["labels"]
    assert result == {
        **dict(rows=200, duplicate_rows=0, folds=5, accuracy=1, micro_f1=1, macro_f1=1),
        **dict(label_errors=[], conflicts=[], overlaps=[], rare_labels=[]),
        **dict(test_rows=None, leaks=None),
    }


def test_flipped_labels_are_listed_by_descending_odds():
    rows = flip_label(flip_label(generate_rows(), 8, "beta"), 101, "delta")
    errors = audit(format_lines(rows))["label_errors"]
    assert {(each["line"], each["replaces"], each["suggested"]) for each in errors} == {
        (9, "__label__beta", "__label__alpha"),
        (102, "__label__delta", "__label__beta"),
    }
    assert errors[0]["odds"] >= errors[1]["odds"]


@pytest.mark.parametrize("copy_count", [1, 4])
def test_random_labels_score_at_chance_even_with_duplicates(copy_count):
    rng = random.Random(1)
    rows = [(rng.choice(LABELS), f"w{i}a w{i}b") for i in range(200)]
    assert audit(format_lines(rows * copy_count))["accuracy"] < 0.4


def test_result_is_independent_of_thread_count_and_chunk_size(monkeypatch):
    lines = format_lines(flip_label(generate_rows(), 8, "beta"))
    expected = audit(lines, thread=2)
    monkeypatch.setattr(cross_validation, "CHUNK_SCORES", 7 * len(LABELS))
    assert audit(lines, thread=1) == expected


def test_locations_skip_unused_lines_and_span_files(tmp_path, monkeypatch):
    monkeypatch.setattr("ftkit.text.sources.CHUNK_BYTES", 1000)
    lines = format_lines(flip_label(generate_rows(), 150, "beta"))
    unused = ["", " \t", "\N{NO-BREAK SPACE}", "</s>", "no label", "__label__alpha"]
    (tmp_path / "a.txt").write_text("\n".join(unused + lines[:100]))
    (tmp_path / "b.txt").write_text("\r\n".join(unused + lines[100:]))
    with pytest.warns(ftkit.FtkitWarning, match="skipped"):
        (error,) = audit(tmp_path / "*.txt")["label_errors"]
    assert (error["file"], error["line"], error["id"]) == (str(tmp_path / "b.txt"), 57, None)
    assert f"__label__beta {error['text']}" == lines[150]


@pytest.mark.parametrize(
    ("suffix", "line"), [("csv", 11), ("tsv", 11), ("jsonl", 9), ("parquet", 9)]
)
def test_table_rows_have_line_and_id(tmp_path, suffix, line):
    rows = [(f"{label} team", text) for label, text in flip_label(generate_rows(), 8, "beta")]
    rows[0] = rows[0][0], rows[0][1].replace(" ", "\n", 1)
    path = write_records(tmp_path / f"rows.{suffix}", create_records(rows))
    (error,) = audit(path, idField="id", **FIELDS)["label_errors"]
    assert (error["line"], error["id"]) == (line, "T-8")
    assert (error["labels"], error["suggested"]) == (
        ["__label__beta team"],
        "__label__alpha team",
    )


def test_rows_with_zero_weight_are_ignored(tmp_path):
    rows = flip_label(flip_label(generate_rows(), 8, "beta"), 12, "beta")
    records = create_records(rows, weight=2)
    records[8]["weight"] = 0
    path = write_records(tmp_path / "rows.csv", records)
    test = write_records(tmp_path / "test.csv", create_records(rows)[8:10])
    result = audit(path, idField="id", weightField="weight", test=test, **FIELDS)
    assert [error["id"] for error in result["label_errors"]] == ["T-12"]
    assert [leak["id"] for leak in result["leaks"]] == ["T-9"]


def test_soft_label_is_an_error_only_if_it_excludes_the_prediction(tmp_path):
    rows = [({label: 1}, text) for label, text in generate_rows()]
    flip_label(flip_label(rows, 8, {"beta": 0.55, "alpha": 0.45}), 12, {"beta": 0.9, "gamma": 0.1})
    path = write_records(tmp_path / "rows.jsonl", create_records(rows))
    assert get_lines(audit(path, **FIELDS)["label_errors"]) == [13]


def test_label_set_with_a_wrong_label_gets_a_replacement():
    rng = random.Random(0)
    label_sets = [rng.sample(LABELS, 1 + i % 2) for i in range(400)]
    rows = [(" __label__".join(labels), generate_text(rng, *labels)) for labels in label_sets]
    rows[7] = "alpha __label__delta", generate_text(rng, "alpha", "beta")
    result = audit(format_lines(rows))
    first = result["label_errors"][0]
    assert (first["line"], first["replaces"], first["suggested"]) == (
        (8, "__label__delta", "__label__beta")
    )
    assert result["micro_f1"] > 0.98  # one label for each row would give 0.8


@pytest.mark.parametrize(
    ("probabilities", "is_normalized", "expected"),
    [
        ([0.1, 0.6, 0.3], True, 6),
        ([0.1, 0.8, 0.3], False, 4 * 9),
        ([0.9, 0.8, 0.3], False, 4),
        ([0.001, 0.4, 0.3], False, 0),
    ],
)
def test_error_odds_are_likelihood_ratios(probabilities, is_normalized, expected):
    values, targets = np.array([probabilities]), np.array([[1.0, 0, 0]])
    odds = cross_validation._compute_error_odds(values, targets, values[:, 1], is_normalized)
    assert odds == pytest.approx([expected])


def test_conflicts_ignore_case_spacing_and_label_order():
    extra = ["__label__alpha Same  text!", "__label__beta same text !", "same TEXT! __label__beta"]
    extra += ["__label__alpha __label__beta agreed", "__label__beta __label__alpha agreed"]
    result = audit(extra + format_lines(generate_rows()))
    assert [get_lines(conflict["rows"]) for conflict in result["conflicts"]] == [[1, 2, 3]]
    assert result["duplicate_rows"] == 3


def test_labels_with_the_same_words_overlap():
    rng = random.Random(0)
    rows = generate_rows() + [("twin", generate_text(rng, "beta")) for _ in range(50)]
    result = audit(format_lines(rows))
    (overlap,) = result["overlaps"]
    assert sorted(overlap["labels"]) == ["__label__beta", "__label__twin"]
    assert overlap["count"] == round(250 * (1 - result["accuracy"]))
    assert overlap["fraction"] == overlap["count"] / 100


def test_rare_label_is_listed_but_is_no_error():
    rows = flip_label(generate_rows(), 8, "alhpa")
    result = audit(format_lines(rows + [rows[8]] * 9))
    assert result["label_errors"] == []
    assert [(each["label"], each["texts"], each["line"]) for each in result["rare_labels"]] == [
        ("__label__alhpa", 1, 9)
    ]


def test_leaks_name_both_rows():
    rows = generate_rows()
    test = ["__label__alpha new text", "", rows[4][1].upper(), f"__label__delta {rows[9][1]}"]
    result = audit(["", *format_lines(rows)], test=test)
    assert result["test_rows"] == 3
    assert get_lines(result["leaks"]) == [3, 4]
    assert get_lines(leak["training_row"] for leak in result["leaks"]) == [6, 11]


@pytest.mark.filterwarnings("ignore::ftkit.FtkitWarning")
@settings(max_examples=25)
@given(st.lists(st.tuples(st.sets(st.sampled_from("abc"), min_size=1), st.sampled_from("uvwxyz"))))
def test_tiny_inputs_match_plain_counts(extra_rows):
    rows = [({"a"}, "u"), ({"b"}, "v"), *extra_rows]
    result = audit(format_lines((" __label__".join(sorted(each)), text) for each, text in rows))
    variants = {text: {frozenset(each) for each, t in rows if t == text} for _, text in rows}
    assert result["folds"] == min(len(variants), 5)
    assert result["duplicate_rows"] == len(rows) - len(variants)
    assert len(result["conflicts"]) == sum(len(each) > 1 for each in variants.values())
    assert 0 <= result["accuracy"] <= 1


def test_folds_are_stratified(monkeypatch):
    def check_folds(dataset, folds, *args, **kwargs):
        counts = np.bincount(5 * dataset.targets.columns[:200] + folds)
        assert counts.tolist() == [10] * 20
        return cross_validation.cross_validate(dataset, folds, *args, **kwargs)

    monkeypatch.setattr(report, "cross_validate", check_folds)
    assert audit(format_lines(generate_rows()))["folds"] == 5


def test_memory_is_below_rows_times_labels():
    label_count, row_count = 5000, 10_000
    lines = [f"__label__{i % label_count} w{i % label_count} r{i}" for i in range(row_count)]
    options = dict(folds=2, epoch=1, thread=1, maxn=0, wordNgrams=1)
    audit(lines[:10], **options)  # so that imports and compilation are not traced
    tracemalloc.start()
    try:
        audit(lines, **options)
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak_bytes < 4 * label_count * row_count // 2  # the scores of one fold


@pytest.mark.parametrize(
    ("lines", "options", "message"),
    [
        ([], {}, "the training text is empty"),
        (["a b"], {}, "found no labels"),
        (["__label__a x", "__label__a y"], {}, "the only label"),
        (["__label__a x", "__label__b X"], {}, "every row has the same text"),
        (["__label__a x", "__label__b y"], {"test": [""]}, "the -test input has no text"),
        ([], {"test": "missing.txt"}, "cannot read missing.txt"),
        ([], {"textField": "text", "targetField": "score"}, "audit checks labels, not numbers"),
        ([], {"idField": "id"}, "-idField needs -textField"),
        ([], {"loss": "hs"}, "-loss must be one of softmax, ova"),
        ([], {"folds": 1}, "-folds must be at least 2"),
    ],
)
def test_invalid_input_names_the_cause(lines, options, message):
    with pytest.raises(ftkit.FtkitError, match=message):
        audit(lines, **options)
