"""`distill` against model2vec on the same teacher, and its vectors as `-pretrainedVectors`."""

import csv
import random
import shlex
import string
from pathlib import Path
from statistics import fmean

import numpy as np

import ftkit
from benchmarks.harness import (
    FTKIT,
    Harness,
    format_file_size,
    join_lines,
    print_row,
    read_lines,
    remove_labels,
    time_command,
    time_inner_loop,
)
from benchmarks.quality import evaluate_classifier
from ftkit.distillation.ngrams import add_typo
from ftkit.evaluation.similarity import compute_spearman

COMMANDS = ("distill",)
TEACHER = "sentence-transformers/all-MiniLM-L6-v2"
MULTILINGUAL_TEACHER = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
CORPUS_FILES = ("quora", "enwiki-17m", "goemotions.train", "ag.train")  # none has an STS sentence
TYPO_FRACTION, TYPO_SEED_COUNT = 0.1, 5
FEW_LABEL_SETS = ("banking77", "clinc150", "tweet-emotion", "trec50", "ag")
FEW_ROWS, SAMPLE_SEED_COUNT = 1000, 3
LANGUAGES = (b"eng", b"deu", b"fra", b"spa", b"rus", b"cmn")
NEIGHBOR_COUNT = 10


def _build_commands(harness: Harness) -> tuple[dict[str, str], dict[str, Path]]:
    """Return each program's command that distills TEACHER, and the path of its model."""
    directory = harness.work_directory
    paths = {"ftkit": directory / "distilled.bin", "model2vec": directory / "model2vec"}
    inputs = shlex.join(str(harness.get_data_file(name)) for name in CORPUS_FILES)
    return {
        "ftkit": f"{FTKIT} distill -teacher {TEACHER} -input {inputs} "
        f"-output {directory}/distilled -cache {directory}/teachers "
        f"-thread {harness.thread_count}",
        "model2vec": _build_program(harness, "model2vec", "distill", TEACHER, paths["model2vec"]),
    }, paths


def _build_program(harness: Harness, program: str, *args: object) -> str:
    return harness.build_python_command(program, *args, script="sentence_programs")


def _get_model(harness: Harness, program: str) -> Path:
    commands, paths = _build_commands(harness)
    if not paths[program].exists():
        time_command(commands[program])
    return paths[program]


def _list_programs(harness: Harness) -> list[str]:
    return ["ftkit", *filter(harness.is_peer_selected, ["model2vec"])]


def _build_embed_command(harness: Harness, program: str, text: Path) -> str:
    return _build_program(harness, program, "embed", _get_model(harness, program), text)


def _benchmark_runs(harness: Harness) -> None:
    commands, paths = _build_commands(harness)
    harness.compare_with_peers(
        "distill, empty cache",
        commands["ftkit"],
        {"model2vec": commands["model2vec"]},
        outputs=harness.work_directory / "teachers",
        repeat=False,
    )
    harness.compare_with_peers(
        "distill, cached",
        commands["ftkit"],
        describe=lambda *_: format_file_size(paths["ftkit"]),
        repeat=False,
    )


def add_typos(sentences: list[str], seed: int) -> list[str]:
    """Give TYPO_FRACTION of all words one edit, chosen among those of two or more characters."""
    rng, texts = random.Random(seed), [sentence.split() for sentence in sentences]
    slots = [(words, i) for words in texts for i, word in enumerate(words) if len(word) > 1]
    for words, i in rng.sample(slots, round(TYPO_FRACTION * sum(map(len, texts)))):
        words[i] = add_typo(words[i], string.ascii_lowercase, rng)
    return list(map(" ".join, texts))


def _embed_texts(harness: Harness, program: str, texts: list[bytes]) -> np.ndarray:
    text_path, output = harness.work_directory / "texts.txt", harness.work_directory / "out.npy"
    text_path.write_bytes(join_lines(texts))
    time_command(f"{_build_embed_command(harness, program, text_path)} {output}")
    return np.load(output)


def _benchmark_similarity(harness: Harness) -> None:
    lines = harness.get_data_file("en-stsb-dev").read_text("utf-8").splitlines()
    first, second, scores = zip(*csv.reader(lines), strict=True)
    clean = [*first, *second]
    variants = [clean, *(add_typos(clean, seed) for seed in range(TYPO_SEED_COUNT))]
    texts, results = [text.encode() for variant in variants for text in variant], []
    for program in _list_programs(harness):
        vectors = _embed_texts(harness, program, texts)
        score, *typo_scores = (
            100 * compute_spearman(np.vecdot(*pair), np.array(scores, float))
            for pair in vectors.reshape(len(variants), 2, len(scores), -1)
        )
        results.append(f"{program}: {score:.1f}; with typos {fmean(typo_scores):.1f}")
    print_row("distilled, STS", *results)


def _benchmark_encoding(harness: Harness) -> None:
    for file_name in "quora", "ag.train":
        if harness.is_selected(name := f"distilled, encoding {file_name}"):
            text = harness.create_unlabeled_file(file_name)
            commands = {
                program: _build_embed_command(harness, program, text)
                for program in _list_programs(harness)
            }
            command = commands.pop("ftkit")
            harness.compare_with_peers(name, command, commands, measure=time_inner_loop)


def _benchmark_classifiers(harness: Harness, name: str, row_count: int | None) -> None:
    vectors, output, gains = _get_model(harness, "ftkit"), harness.work_directory / "out.bin", []
    for data_set in FEW_LABEL_SETS:
        train, test = harness.get_splits(data_set)
        lines, results = read_lines(train), []
        seeds = range(SAMPLE_SEED_COUNT if row_count else 1)
        samples = [random.Random(seed).sample(lines, row_count or len(lines)) for seed in seeds]
        for options in {}, {"pretrainedVectors": vectors}:
            precisions = []
            for sample in samples:
                ftkit.train_supervised(sample, thread=1, verbose=0, **options).save_model(output)
                precisions.append(evaluate_classifier(output, test).precision)
            results.append((fmean(precisions), format_file_size(output)))
        gains.append(results[1][0] - results[0][0])
        before, after = (f"P@1 {precision:.3f}; {size}" for precision, size in results)
        print_row(f"{name}: {data_set}", after, f"no flags: {before}")
    print_row(f"{name}: mean gain", f"{100 * fmean(gains):.1f} points")


def _benchmark_multilingual(harness: Harness) -> None:
    """For each test sentence, look for the teacher's nearest sentence of another language."""
    from sentence_transformers import SentenceTransformer

    prefixes = tuple(b"__label__%s " % language for language in LANGUAGES)
    train, test = (
        [line for line in read_lines(path) if line.startswith(prefixes)]
        for path in harness.get_splits("tatoeba")
    )
    texts = [remove_labels(line).decode() for line in test]
    languages = np.array([line.split()[0] for line in test])
    cache = harness.work_directory / "multilingual-teachers"
    model = ftkit.distill(train, MULTILINGUAL_TEACHER, vocab=10_000, minCount=1, cache=cache)
    expected, actual = (
        np.where(languages[:, None] == languages, -1, vectors @ vectors.T)
        for vectors in (
            SentenceTransformer(MULTILINGUAL_TEACHER).encode(texts, normalize_embeddings=True),
            model.get_sentence_vectors(texts),
        )
    )
    ranks = (actual > np.take_along_axis(actual, expected.argmax(axis=1)[:, None], 1)).sum(axis=1)
    print_row(
        f"distilled, multilingual: {len(train):,} / {len(test):,} sentences",
        f"the teacher's neighbor is first for {np.mean(ranks == 0):.3f}, "
        f"in the first {NEIGHBOR_COUNT} for {np.mean(ranks < NEIGHBOR_COUNT):.3f}",
    )


def benchmark_distillation(harness: Harness) -> None:
    _benchmark_runs(harness)
    if harness.is_selected("distilled, STS"):
        _benchmark_similarity(harness)
    _benchmark_encoding(harness)
    for name, row_count in ("pretrained, few rows", FEW_ROWS), ("pretrained, all rows", None):
        if harness.is_selected(name):
            _benchmark_classifiers(harness, name, row_count)
    if harness.is_selected("distilled, multilingual"):
        _benchmark_multilingual(harness)
