import json
from pathlib import Path

import pytest
from shards import (
    EXAMPLES,
    FRAGILE_MEMBERS,
    LINES,
    TEXTS,
    list_outputs,
    read_ids,
    read_lines,
    write_lines,
)
from support import run_command, run_ftkit

from ftkit import FtkitError, FtkitWarning

MALFORMED_LINES = ["{broken", "[1]", '{"other": 1}', '{"text": 5}']


def test_predictions_are_appended_to_the_original_bytes(score, classifier):
    score(write_lines("a.jsonl"), k=2)
    for line, original, text in zip(read_lines("out/a.jsonl"), LINES, TEXTS, strict=True):
        (labels, probabilities), record = classifier.predict(text, 2), json.loads(line)
        assert line.startswith(original[:-1])
        assert tuple(record["ftkit_labels"]) == labels
        assert record["ftkit_probabilities"] == pytest.approx(probabilities, rel=1e-7)


def test_command_prints_the_summary(classifier_path, classifier):
    arguments = classifier_path, write_lines("a.jsonl"), "-output", "out", "-json"
    summary = json.loads(run_ftkit("score", *arguments))
    labels, probabilities = zip(*(classifier.predict(text) for text in TEXTS), strict=True)
    bins = [min(int(probability * 10), 9) for (probability,) in probabilities]
    assert summary == {
        "shards": 1,
        "skipped": 0,
        "documents": 60,
        "bytes": len("".join(TEXTS).encode()),
        "kept": 60,
        "rejected": 0,
        "malformed": 0,
        "labels": {label: labels.count((label,)) for (label,) in labels},
        "histogram": list(map(bins.count, range(10))),
    }


def test_pipe_with_a_nested_field_and_one_label(classifier, classifier_path):
    records = (json.dumps({"meta": {"body": text}}) for text in [*TEXTS, None])
    arguments = classifier_path, "-", "-textField", "meta.body", "-label", "sea"
    process = run_command("score", *arguments, stdin="\ufeff" + "\r\n\r\n".join(records))
    expected = classifier.predict_proba([*TEXTS, ""])[:, classifier.get_label_id("__label__sea")]
    actual = [json.loads(line)["ftkit_probability"] for line in process.stdout.splitlines()]
    assert actual == pytest.approx(expected, rel=1e-7)
    assert b"documents" in process.stderr


@pytest.mark.parametrize(
    ("name", "codec", "magic"),
    [
        ("a.jsonl.gz", "gz", b"\x1f\x8b"),
        ("a.jsonl.gzip", "gz", b"\x1f\x8b"),
        ("a.jsonl.zstd", "zst", b"\x28\xb5"),
        ("a.jsonl.bz2", "bz2", b"BZh"),
        ("part-00000", "xz", b"\xfd7z"),
    ],
)
def test_output_has_the_compression_of_the_input(score, name, codec, magic):
    score(write_lines(name, codec=codec))
    assert Path("out", name).read_bytes().startswith(magic)
    assert read_ids(f"out/{name}") == list(range(60))


def test_keep_partitions_the_records(score):
    summary = score(write_lines("a.jsonl"), keep="sea", threshold=0.6, rejected="rest")
    expected = [index for index, (topic, _) in enumerate(EXAMPLES) if topic == "sea"]
    assert read_ids("out/a.jsonl") == expected
    assert read_ids("rest/a.jsonl") == [index for index in range(60) if index not in expected]
    assert (summary["kept"], summary["rejected"]) == (len(expected), 60 - len(expected))


def test_threshold_is_inclusive(score, classifier):
    probability = classifier.predict_proba(TEXTS)[:, classifier.get_label_id("__label__sea")].max()
    assert score(write_lines("a.jsonl"), keep="sea", threshold=float(probability))["kept"] >= 1


def test_malformed_record_stops_the_run_and_leaves_no_file(score):
    with pytest.raises(FtkitError, match=r"a\.jsonl, line 8 is malformed"):
        score(write_lines("a.jsonl", LINES[:7] + MALFORMED_LINES))
    assert list_outputs("out") == []


def test_malformed_records_are_set_aside_and_reported(score):
    write_lines("a.jsonl", LINES[:7] + MALFORMED_LINES + LINES[7:])
    with pytest.warns(FtkitWarning, match="4 malformed records are in bad; .*line 8"):
        assert score("a.jsonl", malformed="bad")["malformed"] == 4
    assert read_lines("bad/a.jsonl") == MALFORMED_LINES
    assert read_ids("out/a.jsonl") == list(range(60))


def test_run_with_only_malformed_records_fails_with_the_cause(score):
    write_lines("a.jsonl")
    for _ in "first run", "rerun from the manifest":
        with pytest.raises(FtkitError, match=r"no record is valid: .*no field 'txet'"):
            score("a.jsonl", textField="txet", malformed="bad")


def test_run_without_records_fails(score):
    with pytest.raises(FtkitError, match="has no records"):
        score(write_lines("a.jsonl", []))


def test_existing_field_is_an_error(score):
    with pytest.raises(FtkitError, match="already has the field ftkit_labels"):
        score(write_lines("a.jsonl", ['{"text": "whale", "ftkit_labels": 1}']))


def test_overwrite_replaces_only_the_added_fields(score):
    members = f'"ftkit_labels" : {{"a": "}},"}}, {FRAGILE_MEMBERS},"text": "whale"'
    score(write_lines("a.jsonl", [f'{{ {members}, "ftkit_probabilities":1}}']), overwrite=True)
    (line,) = read_lines("out/a.jsonl")
    assert line.count("ftkit_labels") == 1
    assert json.loads(line)["ftkit_labels"] == ["__label__sea"]
    assert all(member.strip() in line for member in FRAGILE_MEMBERS.split(","))


def test_keep_with_several_labels_keeps_any_of_them(score):
    score(write_lines("a.jsonl"), keep=["sea", "fruit"])
    expected = [index for index, (topic, _) in enumerate(EXAMPLES) if topic in ("sea", "fruit")]
    assert read_ids("out/a.jsonl") == expected
