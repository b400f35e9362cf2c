import csv
import json
import os
from functools import partial
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from shards import FRAGILE_MEMBERS, list_outputs, read_ids, read_lines, write_lines
from support import run_command, run_expecting_error, run_ftkit

import ftkit
from ftkit.pipelines import dedupe as dedupe_module

pytestmark = pytest.mark.filterwarnings("error::ftkit.FtkitWarning")

PEAR, NAIL, WHALE = "a ripe juicy pear", "sharpen the rusty nail", "the whale of the reef"
TEXTS = [PEAR, NAIL, "", PEAR.upper(), WHALE, "", NAIL + "!"]
KEPT_ROWS, REMOVED_ROWS = [0, 1, 2, 4, 5], [3, 6]
LINES = [f'{{"id": {i}, {FRAGILE_MEMBERS},"text":"{text}" }}' for i, text in enumerate(TEXTS)]


@pytest.fixture
def dedupe(vectors_path):
    return partial(ftkit.dedupe, vectors_path, output="out")


def get_reasons(records):
    names = "row", "kept_file", "kept_row", "kept_text", "cosine"
    return [tuple(record[f"ftkit_{name}"] for name in names) for record in records]


def read_records(path):
    return list(map(json.loads, read_lines(path)))


def test_json_lines_are_unchanged_and_removed_records_name_the_kept_one(dedupe):
    write_lines("in/a.jsonl", LINES[:3])
    write_lines("in/sub/b.jsonl.gz", LINES[3:])
    summary = dedupe("in")
    assert read_lines("out/a.jsonl") == LINES[:3]
    assert read_lines("out/sub/b.jsonl.gz") == LINES[4:6]
    assert read_lines("out/_removed/sub/b.jsonl.gz")[0].startswith(LINES[3][:-1])
    assert get_reasons(read_records("out/_removed/sub/b.jsonl.gz")) == [
        (0, "a.jsonl", 0, PEAR, 1),
        (3, "a.jsonl", 1, NAIL, 1),
    ]
    expected = {"documents": 7, "kept": 5, "duplicates": 2, "empty": 2, "pooling": "sif"}
    assert summary.items() >= expected.items()
    assert dedupe("in") == summary


def test_rows_keep_their_order_across_batches(dedupe, monkeypatch):
    monkeypatch.setattr("ftkit.text.sources.CHUNK_BYTES", 200)
    texts = TEXTS * 30
    write_lines("a.jsonl", [json.dumps({"id": i, "text": t}) for i, t in enumerate(texts)])
    dedupe("a.jsonl", rejected="rest", thread=2)
    assert read_ids("out/a.jsonl") == [i for i, t in enumerate(texts) if i in (0, 1, 4) or not t]
    removed = read_records("rest/a.jsonl")
    assert len(removed) == 147 and all(r["id"] == r["ftkit_row"] for r in removed)
    assert all(r["ftkit_kept_text"] == r["text"].lower().strip("!") for r in removed)


def test_csv_rows_are_unchanged_and_added_text_is_not_a_formula(dedupe):
    rows = ["id,body,note\r\n", f'0,"={PEAR},\n",1.10\r\n', f'1,{PEAR},"x"\r\n', f"2,{NAIL},\r\n"]
    Path("a.csv").write_bytes("".join(rows).encode("utf-8-sig"))
    dedupe("a.csv", textField="body", overlap=0)
    assert Path("out/a.csv").read_bytes() == "".join(rows[:2] + rows[3:]).encode("utf-8-sig")
    with open("out/_removed/a.csv", encoding="utf-8-sig", newline="") as file:
        assert get_reasons(csv.DictReader(file)) == [("1", "a.csv", "0", f"'={PEAR},", "1.0")]


def test_parquet_keeps_its_schema(dedupe):
    table = pa.table({"tags": [[i] for i in range(7)], "text": TEXTS}, metadata={"a": "b"})
    pq.write_table(table, "a.parquet")
    pq.write_table(table[:0], "empty.parquet")
    dedupe("*.parquet")
    assert pq.read_table("out/a.parquet").equals(table.take(KEPT_ROWS))
    assert pq.read_schema("out/a.parquet").metadata[b"a"] == b"b"
    removed = pq.read_table("out/_removed/a.parquet")
    assert removed.select([0, 1]).equals(table.take(REMOVED_ROWS))
    assert get_reasons(removed.to_pylist())[1] == (6, "a.parquet", 1, NAIL, 1)
    assert pq.read_schema("out/_removed/empty.parquet").types == removed.schema.types


@pytest.mark.parametrize("prefix", ["", "__label__x ", "one, "])
def test_plain_text(dedupe, prefix):
    lines = [text and prefix + text for text in TEXTS]
    Path("a.txt").write_bytes("".join(f"{line}\r\n" for line in lines).encode())
    dedupe("a.txt")
    assert Path("out/a.txt").read_bytes() == "".join(f"{lines[i]}\r\n" for i in KEPT_ROWS).encode()
    assert [r["text"] for r in read_records("out/_removed/a.txt")] == [lines[3], lines[6]]


def test_table_without_a_suffix_is_not_plain_text(dedupe):
    write_lines("part-0", ["id,body", *(f"{i},{text}" for i, text in enumerate(TEXTS))])
    with pytest.raises(ftkit.FtkitError, match="has no field 'text'"):
        dedupe("part-0")
    write_lines("a.txt", ["id\ttext", f"0\t{PEAR}", f"1\t{PEAR}"])
    assert dedupe("a.txt")["documents"] == 2


def test_group_numbers_span_shards(dedupe):
    write_lines("in/a.jsonl", LINES[:3])
    write_lines("in/b.tsv", ["id\ttext", *(f"0\t{text}" for text in TEXTS[3:])])
    assert dedupe("in", group=True).items() >= {"kept": 7, "duplicates": 2}.items()
    assert list_outputs("out") == ["a.jsonl", "b.tsv"]
    assert [record["ftkit_group"] for record in read_records("out/a.jsonl")] == [0, 1, 2]
    groups = [line.split("\t")[2] for line in read_lines("out/b.tsv")]
    assert groups == ["ftkit_group", "0", "4", "5", "1"]


def test_against_records_or_their_vectors(dedupe, vectors_path):
    write_lines("a.jsonl", LINES)
    write_lines("test.csv", ["id,body", "0,", f"1,{NAIL}"])
    ftkit.embed(vectors_path, "test.csv", textField="body", output="sif", pooling="sif")
    for options in {"against": "test.csv", "againstField": "body"}, {"against": "sif"}:
        dedupe("a.jsonl", **options)
        assert read_ids("out/a.jsonl") == [0, 2, 3, 4, 5]
        reasons = get_reasons(read_records("out/_removed/a.jsonl"))
        assert reasons == [(row, "test.csv", 1, NAIL, 1) for row in (1, 6)]
    ftkit.embed(vectors_path, "test.csv", textField="body", output="mean")
    with pytest.raises(ftkit.FtkitError, match="written with -pooling mean, not sif"):
        dedupe("a.jsonl", against="mean")
    with pytest.raises(ftkit.FtkitError, match="is an output of embed"):
        dedupe("sif")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"against": "in"}, "is in both corpora"),
        ({"against": "empty.txt"}, "-against has no records"),
        ({"against": "empty.txt", "group": True}, "not both"),
        ({"rejected": "rest", "group": True}, "omit -rejected"),
        ({"output": "in"}, "inside an output directory"),
        ({"rejected": "in"}, "inside an output directory"),
        ({"rejected": "out"}, "different directories"),
        ({"output": "foreign"}, "was not written by ftkit"),
        ({"threshold": 0}, "more than 0"),
    ],
)
def test_invalid_options_write_nothing(dedupe, options, message):
    write_lines("in/a.jsonl", LINES)
    write_lines("foreign/a.jsonl", LINES)
    write_lines("empty.txt", [])
    with pytest.raises(ftkit.FtkitError, match=message):
        dedupe("in", **options)
    assert list_outputs(".") == ["empty.txt", "foreign/a.jsonl", "in/a.jsonl"]
    assert read_lines("in/a.jsonl") == read_lines("foreign/a.jsonl") == LINES


def test_stdout_redirected_to_the_reference_corpus_is_refused(vectors_path, monkeypatch):
    write_lines("a.txt", [PEAR])
    with open(write_lines("test.txt", [NAIL]), "a") as file, monkeypatch.context() as patch:
        patch.setattr("sys.stdout", file)
        with pytest.raises(ftkit.FtkitError, match="redirected to an input"):
            ftkit.dedupe(vectors_path, "a.txt", against="test.txt")


def test_malformed_records_are_set_aside_with_one_warning_each(dedupe):
    write_lines("a.jsonl", ["{oops", *LINES])
    with open("a.jsonl", "ab") as file:
        file.write(b'{"id": 7, "text": "violin \xff"}\n')
    with pytest.warns(ftkit.FtkitWarning) as warnings:
        dedupe("a.jsonl", malformed="bad")
    assert len(warnings) == 2 and read_lines("bad/a.jsonl") == ["{oops"]
    assert read_ids("out/_removed/a.jsonl") == REMOVED_ROWS


@pytest.mark.parametrize("lines", [LINES[:5], LINES * 2, LINES[::-1]])
def test_input_that_changes_between_passes_is_refused(dedupe, monkeypatch, lines):
    def change_input(urls):
        os.replace(write_lines("new.jsonl", lines), "a.jsonl")

    write_lines("a.jsonl", LINES)
    monkeypatch.setattr(dedupe_module, "remove_temporary_files", change_input)
    with pytest.raises(ftkit.FtkitError, match="changed after"):
        dedupe("a.jsonl")
    assert list_outputs("out") == []


def test_default_threshold_needs_overlapping_bigrams(dedupe):
    write_lines("a.txt", lines := ["whale eats shark", "shark eats whale", "Shark eats whale!"])
    write_lines("test.txt", lines[:2])
    assert dedupe("a.txt")["overlap"] == 0.9 and read_lines("out/a.txt") == lines[:2]
    assert get_reasons(read_records("out/_removed/a.txt")) == [(2, "a.txt", 1, lines[1], 1)]
    dedupe("a.txt", against="test.txt")
    assert [r["ftkit_kept_row"] for r in read_records("out/_removed/a.txt")] == [0, 1, 1]


def test_matches_with_different_wording_warn(dedupe):
    write_lines("a.txt", ["ripe pear", "juicy mango", "plum orchard", "cherry peel"])
    with pytest.warns(ftkit.FtkitWarning, match="little wording in common"):
        dedupe("a.txt", threshold=0.5)


def test_command_filters_a_pipe(vectors_path):
    text = "".join(f"{line}\n" for line in LINES)
    process = run_command("dedupe", vectors_path, "-", "-rejected", "rest", "-json", stdin=text)
    assert process.stdout.decode().splitlines() == [LINES[row] for row in KEPT_ROWS]
    assert json.loads(process.stderr)["duplicates"] == 2
    assert read_ids("rest/stdin.jsonl") == REMOVED_ROWS
    assert run_ftkit("dedupe", vectors_path, "-", stdin=f"{PEAR}\n{PEAR}") == f"{PEAR}\n"
    assert "no records" in run_expecting_error("dedupe", vectors_path, "-")
