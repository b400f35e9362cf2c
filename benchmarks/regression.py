"""The main code paths, at about a second each, for comparison with `--baseline`."""

import csv
import gzip
import io

from benchmarks.corpora import write_shards
from benchmarks.harness import FTKIT, Harness, join_lines, read_lines, time_inner_loop
from benchmarks.vectors import ENGLISH, QUORA, RUSSIAN


def _format_csv(lines: list[bytes]) -> bytes:
    writer = csv.writer(buffer := io.StringIO())
    writer.writerow(["label", "text"])
    writer.writerows(line.decode().removeprefix("__label__").split(" ", 1) for line in lines)
    return buffer.getvalue().encode()


def benchmark_main_paths(harness: Harness) -> None:
    names = ENGLISH, RUSSIAN, QUORA, "ag.train", "lid.176.ftz"
    english, russian, quora, ag, lid = map(harness.get_data_file, names)
    news = harness.create_unlabeled_file("ag.train", "ag.test")
    sentences = harness.create_unlabeled_file("tatoeba.train", "tatoeba.test")
    ag_gzip = harness.create_file("ag-3.gz", lambda: gzip.compress(ag.read_bytes() * 3, 6))
    ag_csv = harness.create_file("ag-3.csv", lambda: _format_csv(read_lines(ag) * 3))
    words = harness.create_file("quora-words", lambda: join_lines(quora.read_bytes().split()))
    queries = harness.create_file("quora-queries", lambda: join_lines(read_lines(words)[:3000]))
    line = harness.create_file("line", lambda: b"one short line\n")
    shards = write_shards(harness, "regression-shards", shard_count=2, line_step=3)

    # The baseline writes the models, because an older build may not read a newer one's files.
    program, bigrams = harness.build_baseline_command(FTKIT), "-lr 0.25 -wordNgrams 2"
    vectors = harness.train_model("regression-vectors", f"skipgram -input {quora}", program)
    classifier = harness.train_model("regression-ag", f"supervised -input {ag} {bigrams}", program)
    fasttext_classifier = harness.train_model(
        "regression-ag10", f"supervised -input {ag} {bigrams} -dim 10 -format fasttext", program
    )
    prefix, threads = harness.work_directory / "out", f"-thread {harness.thread_count}"
    output, quantized = f"-output {prefix} {threads}", fasttext_classifier.with_suffix(".ftz")
    briefly = f"{output} -lr 0.25 -dim 10 -epoch 1"  # so that reading dominates
    commands = {
        "start-up, --help": "--help",
        "start-up, one prediction": f"predict {lid} - < {line}",
        "skipgram": f"skipgram -input {russian} -epoch 1 {output}",
        "cbow": f"cbow -input {russian} -epoch 1 {output}",
        "skipgram -loss hs": f"skipgram -input {quora} -loss hs -epoch 2 {output}",
        "supervised -lr": f"supervised -input {ag} {bigrams} {output}",
        "gzip input": f"supervised -input {ag_gzip} {briefly}",
        "CSV input": f"supervised -input {ag_csv} -textField text -labelField label {briefly}",
        "predict, file": f"predict {lid} {english}",
        "predict-prob, bigrams": f"predict-prob {classifier} {news}",
        "nn": f"nn {vectors} < {queries}",
        "print-sentence-vectors": f"print-sentence-vectors {vectors} < {quora}",
        "score, JSON Lines": f"score {lid} {shards}/jsonl {output}",
        "score, Parquet": f"score {lid} {shards}/parquet {output}",
        "shrink": f"shrink {vectors} -budget 1MB -output {prefix}",
        "quantize": f"quantize -output {quantized.with_suffix('')} -qnorm -cutoff 100000 {threads}",
    }
    commands = {name: f"{FTKIT} {arguments}" for name, arguments in commands.items()}
    commands["predict, pipe"] = f"cat {english} | {FTKIT} predict {lid} -"
    for name, model in {"ftkit": classifier, "fastText": fasttext_classifier}.items():
        commands[f"load, {name} format"] = harness.build_python_command(
            "ftkit", "predict_once", model
        )
    outputs = f"{prefix} {prefix}.* {quantized}"
    for name, command in commands.items():
        harness.compare_with_peers(name, f"{command} > /dev/null", outputs=outputs)

    for name, arguments in {
        "Python predict, single calls": (lid, sentences, "predict"),
        "Python predict_batch": (classifier, news, "list:predict_batch"),
        "Python get_word_vector": (vectors, words, "get_word_vector"),
    }.items():
        command = harness.build_python_command("ftkit", "time_calls", *arguments)
        harness.compare_with_peers(name, command, measure=time_inner_loop)
