import json
import os
import shutil
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from shards import LINES, TEXTS, read_lines, write_lines
from support import run_expecting_error, run_ftkit

import ftkit
from ftkit.model.index import normalize_rows

pytestmark = pytest.mark.filterwarnings("error::ftkit.FtkitWarning")

QUERIES = ["a ripe pear", TEXTS[41]]


@pytest.fixture
def search(vectors_path):
    return partial(ftkit.search, vectors_path)


@pytest.fixture
def embed(vectors_path):
    return partial(ftkit.embed, vectors_path, output="out", pooling="sif")


def list_results(answers, name):
    return [[result[name] for result in answer["results"]] for answer in answers]


@pytest.mark.parametrize("max_cached_bytes", [0, 1 << 20])
def test_results_equal_brute_force(vectors, vectors_path, monkeypatch, max_cached_bytes):
    monkeypatch.setattr("ftkit.pipelines.search.MAX_CACHED_BYTES", max_cached_bytes)
    monkeypatch.setattr("ftkit.text.sources.CHUNK_BYTES", 500)
    write_lines("in/a.jsonl", LINES[:25])
    write_lines("in/b.jsonl", [])
    write_lines("in/c.jsonl.gz", LINES[25:])
    embed_texts = partial(vectors.get_sentence_vectors, pooling="sif")
    cosines = embed_texts(QUERIES) @ embed_texts(TEXTS).T
    index = ftkit.SearchIndex(vectors_path, "in")
    for k in 3, 100:
        answers = index.search(QUERIES, k)
        expected = -np.sort(-cosines)[:, :k]
        np.testing.assert_allclose(list_results(answers, "cosine"), expected, atol=2e-6)
        for answer, query_cosines in zip(answers, cosines, strict=True):
            for result in answer["results"]:
                id = result["record"]["id"]
                assert result["cosine"] == pytest.approx(query_cosines[id], abs=2e-6)
                location = ("a.jsonl", id) if id < 25 else ("c.jsonl.gz", id - 25)
                assert (result["file"], result["row"], result["text"]) == (*location, TEXTS[id])
    assert list_results(index.search(QUERIES, threshold=1), "text") == [[], [TEXTS[41]]]


def test_empty_texts_match_nothing(search, classifier_path):
    write_lines("a.txt", ["", "ripe pear", " "])
    assert list_results(search("a.txt", ["", "nail"]), "row") == [[], [1]]
    ftkit.embed(classifier_path, write_lines("a.csv", ["id,text", "0,", "1,pear"]), output="out")
    for inputs in "a.txt", "out":
        assert list_results(ftkit.search(classifier_path, inputs, ["", "nail"]), "row") == [[], [1]]


@pytest.mark.parametrize("format", ["npy", "parquet", "csv"])
def test_stored_vectors_give_the_same_results(search, embed, format):
    rows = ["id;body", *(f"{index},5;{text}" for index, text in enumerate(TEXTS))]
    write_lines("in/sub/a.csv", [*rows[:9], "1;2;3", *rows[9:]])
    with pytest.warns(ftkit.FtkitWarning, match="1 malformed"):
        embed("in", format=format, textField="body", field="x", malformed="bad")
    with pytest.warns(ftkit.FtkitWarning, match="1 malformed"):
        expected = search("in", QUERIES, textField="body", malformed="also_bad")
    assert read_lines("also_bad/sub/a.csv") == ["id;body", "1;2;3"]
    actual = search("out", QUERIES)
    for name in "file", "row", "text", "record":
        assert list_results(actual, name) == list_results(expected, name)
    assert search(f"out/sub/a.{format}", QUERIES)[1]["results"][0]["row"] == 41


def test_queries_take_the_pooling_of_stored_vectors(search, embed, vectors):
    embed(write_lines("a.jsonl"), pooling=None)
    answer, _ = search("out", QUERIES, k=1)
    query, record = normalize_rows(
        vectors.get_sentence_vectors([QUERIES[0], answer["results"][0]["text"]])
    )
    assert answer["pooling"] == "mean"
    assert answer["results"][0]["cosine"] == pytest.approx(query @ record, abs=2e-6)


@pytest.mark.parametrize("format", ["npy", "parquet"])
def test_vectors_of_another_origin_are_refused(search, embed, classifier_path, format):
    embed(write_lines("a.jsonl"), format=format)
    embed("a.jsonl", format=format, output="mean", pooling="mean")
    with pytest.raises(ftkit.FtkitError, match="written with -pooling sif, not mean"):
        search("out", QUERIES, pooling="mean")
    with pytest.raises(ftkit.FtkitError, match="written with -pooling mean, not sif"):
        search(["out", "mean"], QUERIES)
    for inputs in "out", "mean":
        with pytest.raises(ftkit.FtkitError, match="written with another model"):
            ftkit.search(classifier_path, inputs, QUERIES)
    os.truncate(f"out/a.{format}", 500)
    with pytest.raises(ftkit.FtkitError, match="changed after embed"):
        search("out", QUERIES)


def test_vectors_without_a_manifest_are_refused(search, embed):
    embed(write_lines("a.jsonl"))
    with pytest.raises(ftkit.FtkitError, match=r"the model and pooling of .* are unknown"):
        search(shutil.copy("out/a.npy", "."), QUERIES)


@pytest.mark.parametrize("change", [os.remove, partial(write_lines, lines=LINES[1:])])
def test_texts_of_a_changed_source_are_omitted(search, embed, change):
    embed(write_lines("a.jsonl"))
    change("a.jsonl")
    with pytest.warns(ftkit.FtkitWarning, match="has moved or changed"):
        (result,) = search(shutil.move("out", "moved"), QUERIES, k=1)[1]["results"]
    assert result == {"cosine": 1, "file": "a.jsonl", "row": 41, "text": None, "record": None}


def test_command_prints_each_style(vectors_path):
    times = pa.array([1, 2], pa.timestamp("ns"))
    pq.write_table(pa.table({"time": times, "body": ["=ripe\tpear", "rusty nail"]}), "a.parquet")
    run = partial(run_ftkit, "search", vectors_path, "a.parquet", "-textField", "body", "-k", 1)
    assert run(stdin="nail rusty\r\n\n") == "nail rusty\n  1.000  a.parquet:1  rusty nail\n\n"
    write_lines("queries.csv", ["id,question", "0,pear ripe"])
    output = run("-queries", "queries.csv", "-queryField", "question", "-tsv")
    assert output == "pear ripe\t1\ta.parquet\t0\t'=ripe pear\n"
    (result,) = json.loads(run("-query", "rusty nail", "-json"))["results"]
    assert result["record"] == {"time": "1970-01-01 00:00:00.000000002", "body": "rusty nail"}


def test_command_reads_the_corpus_from_a_pipe(vectors_path):
    arguments = "search", vectors_path, "-", "-k", 1
    assert run_ftkit(*arguments, "-query", "nail", stdin="pear\nnail\n").endswith(":1  nail\n")
    assert "give -query" in run_expecting_error(*arguments, stdin="pear\n")
