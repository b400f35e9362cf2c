import json
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from shards import LINES, TEXTS, read_ids, read_lines, write_lines

from ftkit import FtkitError
from ftkit.pipelines import run
from ftkit.pipelines.discovery import Shard
from ftkit.pipelines.top_fraction import apply_cutoff, assign_cutoffs

SCORES = st.floats(0, 1, width=32).map(abs) | st.sampled_from([0, 0.5, 0.50000006, 1])


def get_best_ids(classifier, texts, count):
    scores = classifier.predict_proba(texts)[:, classifier.get_label_id("__label__sea")]
    return sorted(np.argsort(-scores, kind="stable")[:count].tolist())


@given(st.lists(st.lists(SCORES), min_size=1, max_size=4), st.integers(1, 100))
def test_cutoffs_select_what_a_stable_sort_selects(score_lists, percent):
    scores = {str(index): np.float32(values) for index, values in enumerate(score_lists)}
    shards = [Shard(url, "", 0, "") for url in scores]
    shards = assign_cutoffs(shards, percent / 100, lambda shard: scores[shard.url])
    mask = np.concatenate([apply_cutoff(scores[shard.url], shard.cutoff) for shard in shards])
    order = np.argsort(-np.concatenate(list(scores.values())), kind="stable")
    assert np.flatnonzero(mask).tolist() == sorted(order[: -(-percent * len(order) // 100)])


def test_fraction_is_decimal():
    """In floating point, 0.07 * 100 exceeds 7."""
    (shard,) = assign_cutoffs([Shard("", "", 0, "")], 0.07, lambda _: np.ones(100, np.float32))
    assert shard.cutoff == (1, 7)


@pytest.mark.filterwarnings("ignore:.*malformed records")
@pytest.mark.parametrize("option", ["keep", "label"])
def test_best_records_are_kept_across_shards_and_formats(score, classifier, option):
    write_lines("in/a.jsonl", ["{", *LINES[:20]])
    write_lines("in/b.csv", ["id,text", *(f"{index},{TEXTS[index]}" for index in range(20, 40))])
    pq.write_table(pa.table({"id": range(40, 60), "text": TEXTS[40:]}), "in/c.parquet")
    summary = score("in", keepTop=0.1, rejected="rest", malformed="bad", **{option: "sea"})

    def read_all_ids(directory):
        table_ids = [int(line.split(",")[0]) for line in read_lines(f"{directory}/b.csv")[1:]]
        parquet_ids = pq.read_table(f"{directory}/c.parquet")["id"].to_pylist()
        return read_ids(f"{directory}/a.jsonl") + table_ids + parquet_ids

    assert read_all_ids("out") == get_best_ids(classifier, TEXTS, 6)
    assert sorted(read_all_ids("out") + read_all_ids("rest")) == list(range(60))
    assert (summary["kept"], summary["rejected"]) == (6, 54)


def test_selection_spans_the_batches_of_a_shard(score, classifier):
    texts = TEXTS * 20
    records = ({"id": i, "text": text, "padding": "x" * 3000} for i, text in enumerate(texts))
    score(write_lines("a.jsonl", map(json.dumps, records)), keep="sea", keepTop=0.125, thread=2)
    assert read_ids("out/a.jsonl") == get_best_ids(classifier, texts, 150)


def test_rerun_skips_an_unchanged_corpus(score):
    summary = score(write_lines("a.jsonl"), keep="sea", keepTop=0.1)
    assert score("a.jsonl", keep="sea", keepTop=0.1) == summary | {"skipped": 1}


def test_new_shard_changes_the_selection_in_the_others(score, classifier):
    write_lines("in/a.jsonl")
    score("in", keep="sea", keepTop=0.1)
    write_lines("in/b.jsonl", ['{"text": "violin chord melody"}'] * 60)
    score("in", keep="sea", keepTop=0.1)
    assert read_ids("out/a.jsonl") == get_best_ids(classifier, TEXTS, 12)


def test_another_fraction_reuses_the_scores(score):
    score(write_lines("a.jsonl"), keep="sea", keepTop=0.1)
    inode = Path("out/.ftkit/a.jsonl.scores").stat().st_ino
    assert score("a.jsonl", keep="sea", keepTop=0.5)["kept"] == 30
    assert Path("out/.ftkit/a.jsonl.scores").stat().st_ino == inode


def test_another_label_does_not_reuse_the_scores(score, classifier):
    score(write_lines("a.jsonl"), keep="fruit", keepTop=0.1)
    score("a.jsonl", keep="sea", keepTop=0.1)
    assert read_ids("out/a.jsonl") == get_best_ids(classifier, TEXTS, 6)


def test_input_that_changes_between_the_passes_is_an_error(score, monkeypatch):
    def change_input(*arguments):
        write_lines("a.jsonl", LINES[1:])
        return assign_cutoffs(*arguments)

    monkeypatch.setattr(run, "assign_cutoffs", change_input)
    with pytest.raises(FtkitError, match="changed during the run"):
        score(write_lines("a.jsonl"), keep="sea", keepTop=0.1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"keepTop": 0}, "must be more than 0"),
        ({"keepTop": 10}, "must be at most 1"),
        ({"threshold": 0.5}, "not both"),
        ({"output": None}, "needs -output"),
        ({}, "needs files, not a stream"),
    ],
)
def test_invalid_request_is_an_error(score, options, message):
    with pytest.raises(FtkitError, match=message):
        score("-", **{"keep": "sea", "keepTop": 0.1} | options)
