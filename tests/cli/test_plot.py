import json
import re
from pathlib import Path

import fsspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import write_input_file

from ftkit.plotting.records import sample_records
from ftkit.text.sources import chunk_strings

RECORDS = [{"text": "A ripe, red apple", "topic": "fruit"}, {"text": "whale", "topic": "open sea"}]
JSON_LINES = "".join(json.dumps(record) + "\n" for record in RECORDS)
CSV = 'text,topic\r\n"A ripe, red apple",fruit\r\nwhale,open sea\r\n'


def parse_page(html=None):
    html = html or Path("plot.html").read_text("utf-8")
    data = json.loads(re.search(r'id="data">(.*?)</script>', html)[1])
    return data | {"labels": [[data["labelNames"][i] for i in ids] for ids in data["labels"]]}


@pytest.mark.parametrize(
    "source", ["a.csv", "a.jsonl.gz", "a.parquet", "in", "in/*", "-", "memory://plot/a"]
)
@pytest.mark.parametrize("flags", [[], ["-labelField", "topic"]])
def test_plot_reads_inputs_of_score(cli, vectors_path, source, flags):
    Path("in").mkdir()
    Path("a.csv").write_text(CSV, "utf-16")
    for name in "a.jsonl.gz", "in/shard":
        write_input_file(name, JSON_LINES)
    pq.write_table(pa.Table.from_pylist(RECORDS), "a.parquet")
    fsspec.filesystem("memory").pipe("/plot/a", JSON_LINES.encode())
    cli.get_output("plot", vectors_path, source, *flags, stdin=JSON_LINES)
    data = parse_page()
    assert data["texts"] == [record["text"] for record in RECORDS]
    assert data["labels"] == [[record["topic"]] if flags else [] for record in RECORDS]


def test_plot_of_labeled_lines_equals_api(cli, vectors, vectors_path):
    Path("a.txt").write_text(
        "__label__a __label__b apple\r\n\r\n__label__a\r\nwhale __label__b\r\n"
    )
    cli.get_output("plot", vectors_path, "a.txt")
    assert (html := vectors.plot("a.txt")) == Path("plot.html").read_text("utf-8")
    assert "2 of 4 records, with -pooling sif · Sampled records with no vector: 2" in html
    data = parse_page()
    assert (data["numbers"], data["labels"]) == ([1, 4], [["a", "b"], ["b"]])


def test_classifier_labels_unlabeled_records(linear):
    data = parse_page(linear.plot(["ripe apple", "salty whale"]))
    assert (data["labelTitle"], data["labels"]) == ("Predicted label", [["fruit"], ["sea"]])


def test_query_plot_has_each_word_once(cli, vectors, vectors_path):
    queries = ["apple", "apples", "whalelike"]
    cli.get_output("plot", vectors_path, "-query", "apple apples", "-query", "whalelike", "-k", 8)
    data = parse_page()
    assert data["texts"][:3] == queries
    assert len(set(data["texts"])) == len(data["texts"])
    for query in queries:
        pairs = zip(data["texts"], data["labels"], strict=True)
        expected = {query, *(word for _, word in vectors.get_nearest_neighbors(query, 8))}
        assert {text for text, labels in pairs if query in labels} == expected


def test_sample_is_uniform_across_chunks():
    def read_chunks():
        for start in range(0, 10_000, 1000):
            yield from chunk_strings(map(str, range(start, start + 1000)), "texts")

    records, record_count = sample_records(read_chunks(), 1000, 0, "__label__")
    indices = np.array([int(record.text) for record in records])
    assert (len(records), record_count) == (1000, 10_000)
    assert (np.diff(indices) > 0).all()
    np.testing.assert_allclose(np.bincount(indices // 1000), 100, atol=35)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("in -output in/a.txt", "it is also an input"),
        ("in -query a", "give -query or an input"),
        ("-k 3", "-k needs -query"),
        ("-labelField topic", "-labelField needs an input"),
        ("-query zzz", "no word of -query has a vector"),
        ("in", "none of the 1 sampled records"),
        ("-", "the input has no records"),
        ("missing.txt", "found no input files"),
    ],
)
def test_invalid_plot_is_an_error(cli, arguments, message):
    Path("v.vec").write_text("a 1 0\nb 0 2\n")
    Path("in").mkdir()
    Path("in/a.txt").write_text("zzz\n")
    assert message in cli.get_error("plot", "v.vec", *arguments.split())
    assert not Path("plot.html").exists()


def test_projector_files_have_a_row_for_each_word(cli, vectors, vectors_path):
    cli.get_output("convert", vectors_path, "logs", "-format", "projector", "-limit", 50)
    expected = vectors.get_word_vectors(vectors.words[:50])
    np.testing.assert_allclose(np.loadtxt("logs/vectors.tsv", delimiter="\t"), expected, rtol=1e-4)
    rows = [f"{word}\t{rank}" for rank, word in enumerate(vectors.words[:50], 1)]
    assert Path("logs/metadata.tsv").read_text().splitlines() == ["word\trank", *rows]
    assert 'tensor_path: "vectors.tsv"' in Path("logs/projector_config.pbtxt").read_text()


def test_projector_metadata_is_valid_text(cli):
    Path("v.vec").write_bytes(b"=1+1 1 0\ncaf\xe9 0 2\n")
    cli.get_output("convert", "v.vec", "logs", "-format", "projector")
    assert Path("logs/metadata.tsv").read_text() == "word\trank\n'=1+1\t1\ncaf\ufffd\t2\n"


def test_projector_does_not_replace_its_input(cli):
    Path("vectors.tsv").write_text("a\t1\t0\n")
    assert "also an input" in cli.get_error("convert", "vectors.tsv", ".", "-format", "projector")
