"""shrink and quantize, and workloads of ten times the usual size."""

import struct
import subprocess
import time
from pathlib import Path

import numpy as np
import psutil

import ftkit
from benchmarks.defaults import SYLLABLES
from benchmarks.harness import (
    FTKIT,
    CommandError,
    Harness,
    Measurement,
    format_file_size,
    time_command,
    time_inner_loop,
)
from benchmarks.quality import evaluate_classifier
from benchmarks.vectors import ENGLISH, QUORA, RUSSIAN, train_english_model
from ftkit.compression.comparison import OOV_WORD_COUNT, REPORT_SEED, generate_oov_words
from ftkit.model.neighbors import normalize_rows
from ftkit.text.vocabulary import decode_entries

KEPT_WORD_COUNT = 20_000  # compress-fasttext's default


def _compare_shrinking(harness: Harness, name: str, path: Path, budget: str) -> None:
    """Both compressed models are evaluated on the same kept, dropped and unseen words."""
    model, output = ftkit.load_model(path), harness.work_directory / "compressed"
    groups = [
        model.words[:KEPT_WORD_COUNT:4],
        model.words[KEPT_WORD_COUNT : KEPT_WORD_COUNT + 100_000 : 10],
        decode_entries(generate_oov_words(model.weights.vocabulary, OOV_WORD_COUNT, REPORT_SEED)),
    ]
    words = [word for group in groups for word in group]
    (word_list := output.with_suffix(".words")).write_text("\n".join(words))

    def describe(program: str, _: Measurement) -> str:
        if program == "compress-fasttext":
            array_path = output.with_suffix(".npy")
            arguments = output, word_list, array_path
            time_command(
                harness.build_python_command(program, "save_compressed_vectors", *arguments)
            )
            vectors = np.load(array_path)
        else:
            vectors = ftkit.load_model(output).get_word_vectors(words)
        expected = normalize_rows(model.get_word_vectors(words))
        cosines = (normalize_rows(vectors) * expected).sum(axis=1)
        group_cosines = np.split(cosines, np.cumsum(list(map(len, groups)))[:-1])
        means = " / ".join(f"{values.mean():.4f}" for values in group_cosines if len(values))
        return f"{format_file_size(output)}; {means}"

    peers = harness.build_peer_commands(
        ("compress-fasttext",), "compress_vectors", harness.export_to_fasttext(path), output
    )
    command = f"{FTKIT} shrink {path} -vocab {KEPT_WORD_COUNT} -budget {budget} -output {output}"
    harness.compare_with_peers(name, command, peers, describe, outputs=output)


def benchmark_compression(harness: Harness) -> None:
    for model_name, corpus, flags, budget in (
        ("english", ENGLISH, "", "3.7MB"),
        ("russian", RUSSIAN, "", "3.7MB"),
        ("russian300", RUSSIAN, "-dim 300", "9.9MB"),
    ):
        if harness.is_selected(name := f"shrink vectors, {corpus} {flags}".strip()):
            arguments = f"skipgram -input {harness.get_data_file(corpus)} {flags}"
            _compare_shrinking(harness, name, harness.train_model(model_name, arguments), budget)
    if harness.is_selected(name := "queries on a 5 MB model"):
        dense, compressed = train_english_model(harness), harness.work_directory / "compressed"
        time_command(f"{FTKIT} shrink {dense} -budget 5MB -output {compressed}")
        for method, text in (
            ("get_sentence_vector", harness.get_data_file(QUORA)),
            ("get_nearest_neighbors", harness.create_file("kings", lambda: b"king\n" * 200)),
        ):
            command, dense_command = (
                harness.build_python_command("ftkit", "time_calls", model, text, method)
                for model in (compressed, dense)
            )
            peers = {"ftkit with the dense model": dense_command}
            harness.compare_with_peers(f"{name}: {method}", command, peers, measure=time_inner_loop)

    train, test = harness.get_splits("ag")
    model = harness.train_model("ag10", f"supervised -input {train} -dim 10 -lr 0.25 -wordNgrams 2")
    output = harness.export_to_fasttext(model).with_suffix(".ftz")
    quantize = f"quantize -input {train} -output {output.with_suffix('')}"
    quantize += f" -qnorm -retrain -cutoff 100000 -thread {harness.thread_count}"
    peers, shrunk = (
        {"fastText quantize": harness.build_fasttext_command(quantize)},
        model.with_suffix(".small.bin"),
    )

    def describe(program: str, _: Measurement) -> str:
        return str(evaluate_classifier(output if output.exists() else shrunk, test))

    for name, arguments in {
        "quantize ag": quantize,
        "shrink ag -budget 400k": f"shrink {model} -budget 400k -output {shrunk}",
    }.items():
        harness.compare_with_peers(
            name, f"{FTKIT} {arguments}", peers, describe, outputs=f"{output} {shrunk}"
        )


def _write_large_model(path: Path, word_count: int, dim: int = 300) -> None:
    """Write a fastText file with the shape of cc.en.300, synthetic words and random rows."""
    rng = np.random.default_rng(0)
    words = dict.fromkeys(map("".join, rng.choice(SYLLABLES, (2 * word_count, 4)).tolist()))
    chunk = rng.normal(0, 0.1, (10_007, dim)).astype(np.float32)
    settings = dim, 5, 5, 5, 10, 1, 2, 1, word_count, 5, 5, 100, 1e-4  # cbow, with 5-grams
    with path.open("wb") as file:
        file.write(struct.pack("<14id", 793712314, 12, *settings))
        file.write(struct.pack("<3i2q", word_count, word_count, 0, 10**10, -1))
        for rank, word in zip(range(1, word_count + 1), words, strict=False):
            file.write(word.encode() + struct.pack("<xqb", 10**9 // rank, 0))
        for row_count in 2 * word_count, word_count:
            file.write(struct.pack("<?2q", False, row_count, dim))
            starts = range(0, row_count, len(chunk))
            file.writelines(chunk[: row_count - start].data for start in starts)


def _measure_private_memory(command: str) -> Measurement:
    """Report the peak of anonymous memory, sampled at 10 Hz, in place of the peak RSS."""
    start_time, peak_bytes = time.perf_counter(), 0
    process = subprocess.Popen(
        f"exec {command}", shell=True, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )
    while process.poll() is None:
        memory = psutil.Process(process.pid).memory_info()
        peak_bytes = max(peak_bytes, memory.rss - memory.shared)
        time.sleep(0.1)
    if process.returncode:
        raise CommandError(f"{command} exited with status {process.returncode}")
    return Measurement(time.perf_counter() - start_time, peak_bytes / 1e6, "")


def benchmark_scale(harness: Harness) -> None:
    model, output = harness.work_directory / "large.bin", harness.work_directory / "scaled"
    word_count = 50_000 if harness.quick else 2_000_000
    size_flag = f"-size {word_count // 2}"
    for flags in size_flag, f"{size_flag} -method avg", f"-budget {25 * word_count}":
        if harness.is_selected(name := f"7 GB model, {flags} (private memory)"):
            if not model.exists():
                _write_large_model(model, word_count)
            harness.compare_with_peers(
                name,
                f"{FTKIT} shrink {model} {flags} -output {output}",
                describe=lambda program, run: format_file_size(output),
                measure=_measure_private_memory,
                outputs=output,
                repeat=False,
            )
    for copy_count in 1, 10:
        inputs = " ".join([str(harness.get_data_file(ENGLISH))] * copy_count)
        harness.compare_with_peers(
            f"cbow, one epoch of {copy_count} x enwiki-17m",
            f"{FTKIT} cbow -input {inputs} -minCount {5 * copy_count} -epoch 1 -output {output}",
        )
