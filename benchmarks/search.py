"""`dedupe` against SemHash, the effect of its threshold, and the recall of approximate search."""

import json
import random
import shlex
from functools import partial
from pathlib import Path

import numpy as np

import ftkit
from benchmarks.harness import FTKIT, Harness, Measurement, print_row, read_lines, remove_labels
from benchmarks.vectors import ENGLISH, QUORA, train_english_model

TEXT_COUNTS = (100_000, 1_000_000)
MAX_PEER_TEXTS = 100_000  # SemHash would take minutes for a million
PLANTED_FRACTION = 0.1
PLANTED_THRESHOLD = 0.9  # SemHash's default; recall is higher at higher thresholds
QUERY_COUNT = 10_000
THRESHOLDS = (0.9, 0.95, 0.98, 0.99)
THRESHOLD_DATA_SETS = (QUORA, "banking77.train", "ag.train", "reuters.train", "imdb.train")
MIN_WORD_OVERLAP = 0.5  # the Jaccard index below which two texts count as distinct


def edit_words(words: list[str], vocabulary: list[str], rng: random.Random) -> list[str]:
    """Delete, insert, replace or misspell one word."""
    index, other_word = rng.randrange(len(words)), rng.choice(vocabulary)
    word = words[index]
    offset = rng.randrange(len(word))
    edits = [], [word, other_word], [other_word], [word[: offset + 1] + word[offset:]]
    return [*words[:index], *rng.choice(edits), *words[index + 1 :]]


def generate_records(tokens: list[str], count: int, seed: int) -> bytes:
    """Cut `tokens` into texts of 8 to 20 words, add edited copies, and shuffle the records."""
    rng, texts, offset = random.Random(seed), [], 0
    while len(texts) < count * (1 - PLANTED_FRACTION) and offset + 20 < len(tokens):
        texts.append(tokens[offset : (offset := offset + rng.randint(8, 20))])
    records = [{"id": index, "text": " ".join(words)} for index, words in enumerate(texts)]
    for index in rng.sample(range(len(texts)), min(count - len(texts), len(texts))):
        text = " ".join(edit_words(texts[index], tokens, rng))
        records.append({"id": len(records), "text": text, "original": index})
    rng.shuffle(records)
    return "".join(json.dumps(record) + "\n" for record in records).encode()


def _prepare_corpus(harness: Harness, model: Path, count: int) -> tuple[Path, Path]:
    """Return the file of the records, and that of their vectors."""
    path = harness.create_file(
        f"planted-{count}.jsonl",
        lambda: generate_records(harness.get_data_file(ENGLISH).read_text().split(), count, 0),
    )
    directory = harness.work_directory / f"planted-{count}"
    pooling = ftkit.load_model(model).weights.pooling or "sif"
    ftkit.embed(model, path, output=directory, pooling=pooling)
    return path, directory / f"{path.stem}.npy"


def _find_planted_pairs(path: Path, vectors_path: Path) -> np.ndarray:
    """Return the ids of the planted pairs whose cosine reaches the threshold."""
    records = map(json.loads, read_lines(path))
    ids = np.array([(record["id"], record.get("original", -1)) for record in records])
    pairs, vectors = ids[ids[:, 1] >= 0], np.load(vectors_path, mmap_mode="r")
    cosines = np.einsum("ij,ij->i", *vectors[ids[:, 0].argsort()[pairs.T]])
    return pairs[cosines >= PLANTED_THRESHOLD]


def _compare_dedupe(harness: Harness, name: str, model: Path, count: int) -> None:
    path, vectors_path = _prepare_corpus(harness, model, count)
    pairs, output = _find_planted_pairs(path, vectors_path), harness.work_directory / "unique"

    def describe(program: str, run: Measurement) -> str:
        kept_ids = [json.loads(line)["id"] for line in read_lines(output / path.name)]
        recall = 1 - np.isin(pairs, kept_ids).all(axis=1).mean()
        return f"{len(kept_ids):,} kept; recall {recall:.4f} of {len(pairs):,} planted pairs"

    python = f"{harness.peers_directory}-semhash/bin/python"
    script = Path(__file__).with_name("semhash_dedupe.py")
    semhash = shlex.join(map(str, [python, "-I", script, path, vectors_path, PLANTED_THRESHOLD]))
    flags = f"-threshold {PLANTED_THRESHOLD} -thread {harness.thread_count}"
    command = f"{FTKIT} dedupe {model} {path} -output {output} {flags}"
    compare = partial(harness.compare_with_peers, describe=describe, outputs=output, repeat=False)
    if count > MAX_PEER_TEXTS:
        return compare(name, command)
    peers = {"SemHash": f"mkdir {output} && {semhash} > {output / path.name}"}
    compare(name, command, peers)
    compare(f"{name}, -probes 64", f"{command} -probes 64", peers)  # for SemHash's recall


def _compare_search_methods(harness: Harness, name: str, model: Path, count: int) -> None:
    """The queries are questions, which are unlike the corpus and so hard for an index."""
    directory = _prepare_corpus(harness, model, count)[1].parent
    lines = read_lines(harness.get_data_file(QUORA))[:QUERY_COUNT]
    queries = harness.create_file("search-queries.txt", lambda: b"\n".join(lines))
    output, exact_rows = harness.work_directory / "results.jsonl", []

    def describe(program: str, run: Measurement) -> str:
        answers = map(json.loads, read_lines(output))
        rows = [{result["row"] for result in answer["results"]} for answer in answers]
        exact_rows[:] = exact_rows or rows
        found_count = sum(len(a & b) for a, b in zip(rows, exact_rows, strict=True))
        return f"recall@10 {found_count / sum(map(len, exact_rows)):.3f}"

    command = f"{FTKIT} search {model} {directory} -thread {harness.thread_count} -json"
    for method in "exact", "approximate":
        harness.compare_with_peers(
            f"{name}, {method}",
            f"{command} -queries {queries} -method {method} > {output}",
            describe=describe,
            repeat=False,
        )
    harness.compare_with_peers(f"{name}, one query", f"{command} -query 'the river floods'")


def _print_threshold_effect(harness: Harness, name: str, model: Path, data_set: str) -> None:
    texts = list(map(remove_labels, read_lines(harness.get_data_file(data_set))))
    cells = []
    for threshold in THRESHOLDS:
        duplicates = ftkit.find_duplicates(model, texts, threshold=threshold, overlap=0)
        kept_indices = duplicates.kept_indices
        word_sets = [
            (set(texts[index].lower().split()), set(texts[kept_indices[index]].lower().split()))
            for index in np.flatnonzero(kept_indices >= 0)
        ]
        distinct_count = sum(len(a & b) < MIN_WORD_OVERLAP * len(a | b) for a, b in word_sets)
        cells.append(f"{threshold}: {len(word_sets):,} removed, {distinct_count:,} distinct")
    default_count = np.count_nonzero(ftkit.find_duplicates(model, texts).kept_indices >= 0)
    cells.append(f"defaults: {default_count:,} removed")
    print_row(name, f"{len(texts):,} texts<br>" + "<br>".join(cells))


def benchmark_search(harness: Harness) -> None:
    for count in (5000,) if harness.quick else TEXT_COUNTS:
        for command, compare in ("dedupe", _compare_dedupe), ("search", _compare_search_methods):
            if harness.is_selected(name := f"{command} {count} texts"):
                compare(harness, name, train_english_model(harness), count)
    for data_set in THRESHOLD_DATA_SETS:
        if harness.is_selected(name := f"dedupe thresholds, {data_set}"):
            _print_threshold_effect(harness, name, train_english_model(harness), data_set)
