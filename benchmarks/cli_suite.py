"""Every command and every Python entry point, on a small and a large data set.

Each data set mixes the lines of five labeled sets: cased and punctuated text of every length, in
over a hundred languages. ftkit and its peers open the same files, in fastText's format.
"""

import json
import random
from collections.abc import Iterator
from pathlib import Path

from benchmarks import api_suite
from benchmarks.classifiers import DATA_SETS
from benchmarks.harness import (
    FTKIT,
    Harness,
    get_stdout,
    join_lines,
    read_lines,
    remove_labels,
    time_command,
    time_inner_loop,
)

SIZES = {"small": (100, 100_000), "large": (1, 2_000_000)}  # line step, bucket count
SHARD_COUNT = 4

# Arguments that fastText takes too. `@` stands for the data set's directory.
SHARED = {
    "supervised": "-input @/test.txt -output @/out -lr 0.5 -wordNgrams 2 -dim 48 -thread 2",
    "skipgram": "-input @/text.txt -output @/out -epoch 1 -dim 72 -thread 2",
    "cbow": "-input @/text.txt -output @/out -epoch 1 -dim 72 -thread 2",
    "quantize": "-input @/train.txt -output @/classifier -cutoff 30000 -qnorm -thread 2",
    "test": "@/classifier.bin @/train.txt",
    "test, quantized": "@/quantized.ftz @/train.txt",
    "test-label": "@/classifier.bin @/test.txt 3",
    "predict": "@/classifier.bin @/text.txt",
    "predict, quantized": "@/quantized.ftz @/text.txt",
    "predict-prob": "@/classifier.bin - 5 < @/text.txt",
    "predict-prob, k=-1": "@/classifier.bin @/text.txt -1",
    "print-word-vectors": "@/vectors.bin < @/unique.txt",
    "print-sentence-vectors": "@/vectors.bin < @/text.txt",
    "print-sentence-vectors, classifier": "@/classifier.bin < @/text.txt",
    "print-ngrams": "@/vectors.bin something",
    "nn": "@/vectors.bin < @/queries.txt",
    "nn, quantized": "@/quantized.ftz < @/queries.txt",
    "analogies": "@/vectors.bin < @/queries.txt | head -1000",  # fastText does not exit at EOF
    "dump, args": "@/vectors.bin args",
    "dump, dict": "@/classifier.bin dict",
    "dump, input": "@/classifier.bin input | head -100000",
    "dump, output": "@/vectors.bin output",
}

# Each entry is paired with the equivalent peer and function of programs.py, if there is one.
FTKIT_ONLY = {
    "test, -html": ("@/classifier.bin @/test.txt -html @/out", None),
    "audit": ("-input @/test.txt -test @/train.txt", None),
    "explain": ("@/classifier.bin @/sample.txt", None),
    "explain, -top": ("@/classifier.bin -top 10", None),
    "eval": (
        "@/vectors.bin @/analogies.txt",
        "gensim evaluate_with_gensim @/vectors.bin @/analogies.txt",
    ),
    "normalize": ("@/test.txt -normalize all", None),
    "compile": ("-thread 2", None),
    "info": ("@/vectors.bin", None),
    "convert": ("@/vectors.bin @/out", None),
    "convert, to .vec": (
        "@/vectors.bin @/out.vec",
        "gensim write_vec_with_gensim @/vectors.bin @/out.vec",
    ),
    "shrink": (
        "@/vectors.bin -budget 4MB -output @/out",
        "compress-fasttext compress_vectors @/vectors.bin @/out",
    ),
    "compare": ("@/vectors.bin @/vectors.bin", None),
    "score": (
        "@/classifier.bin @/shards -output @/out",
        "fasttext-new score_shards @/classifier.bin @/shards @/out 2",
    ),
    "search": ("@/vectors.bin @/shards -queries @/sample.txt", None),
    "plot": ("@/vectors.bin @/test.txt -output @/out", None),
    "dedupe": ("@/vectors.bin @/shards -output @/out", None),
    "embed": (
        "@/vectors.bin @/shards -output @/out",
        "fasttext-new embed_shards @/vectors.bin @/shards @/out 2",
    ),
}
UNSUPPORTED_BY_PEER = {"fasttext-new": ("get_meter", "set_matrices", "reduce_model")}


def _write_texts(harness: Harness, directory: Path, line_step: int) -> None:
    def mix_lines(split: str) -> list[bytes]:
        paths = (harness.get_data_file(f"{name}.{split}") for name in DATA_SETS)
        lines = [line for path in paths for line in read_lines(path)]
        random.Random(0).shuffle(lines)
        return lines[::line_step]

    test = mix_lines("test")
    texts = list(map(remove_labels, test))
    words = b" ".join(texts).split()
    unique_words = list(dict.fromkeys(words))
    files = {"train": mix_lines("train"), "test": test, "text": texts, "sample": texts[::20]}
    files |= {"words": words, "unique": unique_words, "queries": unique_words[:300]}
    for name, lines in files.items():
        (directory / f"{name}.txt").write_bytes(join_lines(lines))
    harness.get_data_file("en-questions-words").copy(directory / "analogies.txt")
    for index in range(SHARD_COUNT):
        records = (json.dumps({"text": text.decode()}) + "\n" for text in texts)
        (directory / f"shards/{index}.jsonl").write_text("".join(records))


def _prepare_datasets(harness: Harness, names: list[str]) -> Iterator[tuple[str, Path]]:
    """Yield the size and directory of each data set on which one of `names` is selected."""
    for size, (line_step, bucket_count) in SIZES.items():
        if not any(harness.is_selected(f"{name} ({size})") for name in names):
            continue
        directory = harness.work_directory / f"{size}-mixed"
        if not (directory / "quantized.ftz").exists():
            (directory / "shards").mkdir(parents=True, exist_ok=True)
            _write_texts(harness, directory, line_step)
            flags = f"-input @/train.txt -bucket {bucket_count} -format fasttext -noVec"
            for arguments in (
                f"skipgram {flags} -dim 72 -epoch 2 -output @/vectors",
                f"supervised {flags} -lr 0.5 -dim 48 -wordNgrams 2 -output @/classifier",
                "quantize -cutoff 200000 -qnorm -output @/classifier",
            ):
                time_command(f"{FTKIT} {arguments.replace('@/', f'{directory}/')}")
            (directory / "classifier.ftz").rename(directory / "quantized.ftz")
        yield size, directory


def benchmark_commands(harness: Harness) -> None:
    jobs = {name: (arguments, None) for name, arguments in SHARED.items()} | FTKIT_ONLY
    for size, directory in _prepare_datasets(harness, list(jobs)):
        for name, (template, peer_template) in jobs.items():
            arguments = f"{name.split(',')[0]} {template} > /dev/null".replace(
                "@/", f"{directory}/"
            )
            peers = {}
            if name in SHARED:
                peers["fastText"] = harness.build_fasttext_command(arguments)
            elif peer_template:
                peer, *peer_arguments = peer_template.replace("@/", f"{directory}/").split()
                peers[peer] = harness.build_python_command(peer, *peer_arguments)
            outputs = f"{directory}/out* {directory}/classifier.ftz"
            empty_cache = f"FTKIT_CACHE_DIR={directory}/out-cache " if name == "compile" else ""
            harness.compare_with_peers(
                f"{name} ({size})", f"{empty_cache}{FTKIT} {arguments}", peers, outputs=outputs
            )


def benchmark_entry_points(harness: Harness) -> None:
    equivalents = {name: name for name in api_suite.SHARED}
    equivalents |= {name: equivalent for name, (_, equivalent) in api_suite.FTKIT_ONLY.items()}
    for size, directory in _prepare_datasets(harness, [f"Python {name}" for name in equivalents]):
        for name, equivalent in equivalents.items():
            peers = {
                peer: harness.build_python_command(peer, equivalent, directory, script="api_suite")
                for peer in ("fastText", "fasttext-new")
                if equivalent and equivalent not in UNSUPPORTED_BY_PEER.get(peer, ())
            }
            harness.compare_with_peers(
                f"Python {name} ({size})",
                harness.build_python_command("ftkit", name, directory, script="api_suite"),
                peers,
                get_stdout,
                time_inner_loop,
                outputs=f"{directory}/out*",
            )
