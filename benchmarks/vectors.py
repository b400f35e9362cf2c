"""Training and querying word vectors."""

import random
import shlex
import sys
from pathlib import Path
from string import ascii_lowercase

import ftkit
from benchmarks.harness import (
    FTKIT,
    Harness,
    Measurement,
    format_file_size,
    join_lines,
    print_row,
    time_inner_loop,
)
from benchmarks.quality import evaluate_vectors

ENGLISH, RUSSIAN, QUORA = "enwiki-17m.txt", "ru-classics.txt", "quora.txt"
MINIMAL_NUMBA_PROGRAM = (
    b"import numba\n@numba.njit(cache=True)\ndef f(x):\n    return x + 1\nf(1)\n"
)


def _compare_training(
    harness: Harness, corpus: Path, mode: str, flags: str = "", avx2_only: bool = False
) -> None:
    prefix, all_flags = (
        harness.work_directory / "trained",
        f"-thread {harness.thread_count} {flags}",
    )
    arguments = f"{mode} -input {corpus} -output {prefix} {all_flags}"
    command = f"{'NUMBA_CPU_NAME=haswell ' * avx2_only}{FTKIT} {arguments}"
    name = f"{mode} {corpus.stem} {flags}".strip() + ", AVX2 only" * avx2_only

    def describe(program: str, _: Measurement) -> str:
        model = prefix.with_suffix(".vec" if program == "gensim" else ".bin")
        return (
            f"{format_file_size(model)}; {evaluate_vectors(harness, model, corpus.name == RUSSIAN)}"
        )

    peers = {"fastText": harness.build_fasttext_command(arguments)}
    if "softmax" not in flags and "ova" not in flags:  # gensim has neither loss
        peers["gensim"] = harness.build_python_command(
            "gensim", "train_with_gensim", corpus, prefix, mode, *all_flags.split()
        )
    harness.compare_with_peers(name, command, peers, describe, outputs=f"{prefix}.*")


def benchmark_training(harness: Harness) -> None:
    for mode in "skipgram", "cbow":
        for corpus, flags in (
            (ENGLISH, ""),
            (ENGLISH, "-loss hs"),
            (RUSSIAN, ""),
            (RUSSIAN, "-dim 300"),
            (RUSSIAN, "-thread 1"),
        ):
            _compare_training(harness, harness.get_data_file(corpus), mode, flags)
        _compare_training(harness, harness.get_data_file(ENGLISH), mode, avx2_only=True)


def benchmark_shapes(harness: Harness) -> None:
    corpus = harness.get_data_file(QUORA)
    for flags in "-dim 10", "-dim 50", "-dim 128", "-ws 10 -neg 15", "-maxn 0", "-thread 12":
        for mode in "skipgram", "cbow":
            _compare_training(harness, corpus, mode, flags)
    one_line = harness.create_file("one-line.txt", lambda: corpus.read_bytes().replace(b"\n", b" "))
    _compare_training(harness, one_line, "cbow")
    for loss in "softmax", "ova":
        _compare_training(harness, corpus, "cbow", f"-loss {loss} -minCount 200 -epoch 1")


def train_english_model(harness: Harness) -> Path:
    return harness.train_model("english", f"skipgram -input {harness.get_data_file(ENGLISH)}")


def _benchmark_typos(harness: Harness, path: Path) -> None:
    """Apply one random edit to each of the 10,000 most frequent words of five or more letters."""
    model, rng, typos, expected_ids = ftkit.load_model(path), random.Random(0), [], []
    for word in [word for word in model.words if len(word) >= 5 and word.isalpha()][:10_000]:
        index, letter = rng.randrange(len(word) - 1), rng.choice(ascii_lowercase)
        first, second = word[index : index + 2]
        # Deletion, transposition, substitution and insertion.
        edits = second, second + first, letter + second, first + letter + second
        if (typo := word[:index] + rng.choice(edits) + word[index + 2 :]) not in model:
            typos.append(typo)
            expected_ids.append(model.get_word_id(word))
    for correct_typos in False, True:
        is_correct = model.nearest(typos, 1, correct_typos).ids[:, 0] == expected_ids
        result = model.evaluate(harness.get_data_file("en-rw"), typos=correct_typos)
        print_row(
            f"typos corrected, {'with' if correct_typos else 'without'} -typos",
            f"{is_correct.mean():.1%}; RW {100 * result['spearman']:.1f}",
        )


def benchmark_queries(harness: Harness) -> None:
    model, quora = train_english_model(harness), harness.get_data_file(QUORA)
    fasttext_model, vec = harness.export_to_fasttext(model), model.with_suffix(".vec")
    words = harness.create_file("quora-words", lambda: join_lines(quora.read_bytes().split()))
    queries = harness.create_file(
        "queries", lambda: join_lines([w.encode() for w in ftkit.load_model(model).words[100:1100]])
    )
    for name, (prefix, template) in {
        "nn, first query": ("echo king | ", "nn {}"),
        "nn, 1,000 queries": ("", f"nn {{}} < {queries}"),
        "print-sentence-vectors": ("", f"print-sentence-vectors {{}} < {quora} > /dev/null"),
        "print-word-vectors, pipe": (
            f"head -300000 {words} | ",
            "print-word-vectors {} >/dev/null",
        ),
        "print-ngrams": ("", "print-ngrams {} king"),
        "dump output": ("", "dump {} output > /dev/null"),
    }.items():
        peers = {
            "fastText": harness.build_fasttext_command(template.format(fasttext_model), prefix)
        }
        harness.compare_with_peers(name, f"{prefix}{FTKIT} {template.format(model)}", peers)
    for method, text in (
        ("get_word_vector", words),
        ("get_sentence_vector", quora),
        ("get_nearest_neighbors", queries),
    ):
        peers = harness.build_peer_commands(
            ("fastText", "fasttext-new"), "time_calls", fasttext_model, text, method
        )
        command = harness.build_python_command("ftkit", "time_calls", model, text, method)
        harness.compare_with_peers(f"Python {method}", command, peers, measure=time_inner_loop)
    peers = harness.build_peer_commands(("gensim",), "read_vec_with_gensim", vec)
    harness.compare_with_peers("read a .vec", f"{FTKIT} nn {vec} -query king", peers)
    harness.compare_with_peers("write a .vec", f"{FTKIT} convert {model} /dev/null -format vec")
    harness.compare_with_peers("--help", f"{FTKIT} --help")
    numba_program = harness.create_file("minimal_numba.py", lambda: MINIMAL_NUMBA_PROGRAM)
    harness.compare_with_peers(
        "one query, small model",
        f"{FTKIT} nn {harness.get_data_file('lee_fasttext_new')} -query the",
        {"Numba with one cached function": shlex.join([sys.executable, str(numba_program)])},
    )
    cache = harness.work_directory / "empty-cache"
    arguments = f"skipgram -input {queries} -minCount 1 -output {cache}-model"
    command = f"FTKIT_CACHE_DIR={cache} {FTKIT} {arguments}"
    harness.compare_with_peers("first run, compiling", command, outputs=f"{cache}*")
    if harness.is_selected("typos corrected"):
        _benchmark_typos(harness, model)
