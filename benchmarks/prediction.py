"""Prediction through each interface."""

from pathlib import Path

from benchmarks.harness import (
    FTKIT,
    Harness,
    Measurement,
    get_stdout,
    join_lines,
    read_lines,
    time_inner_loop,
)
from benchmarks.vectors import ENGLISH

# The method that each program uses for each kind of call. `list:` passes all lines in one call.
METHODS = {
    "batch": {
        "ftkit": "list:predict_batch",
        "fasttext-new": "list:predict_batch",
        "fasttext-turbo": "list:predict",
        "fastertext": "list:batch",
    },
    "list": dict.fromkeys(("ftkit", "fasttext-new", "fasttext-turbo"), "list:predict"),
    "single": dict.fromkeys(("ftkit", "fasttext-new", "fasttext-turbo"), "predict"),
}


def compare_prediction(
    harness: Harness,
    name: str,
    model: Path,
    text: Path,
    kind: str,
    k: int = 1,
    peer_inputs: tuple[Path, Path] | None = None,
) -> None:
    """Compare one kind of Python call. `peer_inputs` replaces `model` and `text` for the peers."""
    megabytes, line_count = text.stat().st_size / 1e6, text.read_bytes().count(b"\n")

    def format_throughput(program: str, run: Measurement) -> str:
        return f"{megabytes / run.seconds:.3g} MB/s, {run.seconds / line_count * 1e6:.3g} µs each"

    methods = dict(METHODS[kind])
    if model.suffix == ".ftz":  # fastertext's labels differ from fastText's on quantized hs models
        methods.pop("fastertext", None)
    command = harness.build_python_command(
        "ftkit", "time_calls", model, text, methods.pop("ftkit"), k
    )
    peers = {
        peer: harness.build_python_command(
            peer, "time_calls", *peer_inputs or (model, text), method, k
        )
        for peer, method in methods.items()
    }
    harness.compare_with_peers(name, command, peers, format_throughput, time_inner_loop)


def _train_wide_model(harness: Harness) -> Path:
    """Split each tatoeba language into 18 labels, for about 2,000 in all."""
    lines = read_lines(harness.get_data_file("tatoeba.train"))
    relabeled = [line.replace(b" ", b"%d " % (i % 18), 1) for i, line in enumerate(lines)]
    train = harness.create_file("wide.train", lambda: join_lines(relabeled))
    flags = "-dim 256 -minn 2 -maxn 5 -bucket 1000000 -lr 0.8 -epoch 2 -minCount 5"
    return harness.export_to_fasttext(
        harness.train_model("wide", f"supervised -input {train} {flags}")
    )


def benchmark_prediction(harness: Harness) -> None:
    names = "lid.176.ftz", ENGLISH, "ag.train", "tatoeba.train"
    lid, english, ag_train, tatoeba_train = map(harness.get_data_file, names)
    paragraphs = harness.create_file("paragraphs", lambda: join_lines(read_lines(english)[:50_000]))
    news = harness.create_unlabeled_file("ag.train", "ag.test")
    sentences = harness.create_unlabeled_file("tatoeba.train")
    test_sentences = harness.create_unlabeled_file("tatoeba.test")
    ftkit_bigrams = harness.train_model(
        "ag", f"supervised -input {ag_train} -lr 0.25 -wordNgrams 2"
    )
    bigrams = harness.export_to_fasttext(ftkit_bigrams)

    for name, model, text, kind, k in (
        ("lid.176, paragraphs", lid, paragraphs, "batch", 1),
        ("lid.176, paragraphs", lid, paragraphs, "single", 1),
        ("lid.176, sentences", lid, sentences, "single", 1),
        ("lid.176, sentences, k=-1", lid, sentences, "single", -1),
        ("ag bigrams", bigrams, news, "batch", 1),
        ("ag bigrams, 100 MB", bigrams, english, "batch", 1),
        ("ag bigrams", bigrams, news, "list", 1),
        ("ag bigrams", bigrams, news, "single", 1),
        ("ag bigrams, paragraphs", bigrams, paragraphs, "single", 1),
    ):
        compare_prediction(harness, f"{name}, {kind}", model, text, kind, k)
    for kind, k in ("batch", 1), ("single", 1), ("single", -1):
        if harness.is_selected(name := f"2,000 labels, dim 256, k={k}, {kind}"):
            compare_prediction(harness, name, _train_wide_model(harness), test_sentences, kind, k)

    for name, (prefix, arguments) in {
        "predict, lid.176, 100 MB file": ("", f"predict {lid} {english} > /dev/null"),
        "predict, lid.176, 100 MB pipe": (f"cat {english} | ", f"predict {lid} - > /dev/null"),
        "predict-prob, ag bigrams, 100 MB": ("", f"predict-prob {bigrams} {english} > /dev/null"),
        "test, ag bigrams": ("", f"test {bigrams} {ag_train}"),
    }.items():
        peers = {"fastText": harness.build_fasttext_command(arguments, prefix)}
        harness.compare_with_peers(name, f"{prefix}{FTKIT} {arguments}", peers)

    peer_names = "fastText", "fasttext-new", "fasttext-turbo", "fastertext"
    peers = harness.build_peer_commands(peer_names, "predict_once", bigrams)
    for format_name, model in {"fastText": bigrams, "ftkit": ftkit_bigrams}.items():
        name = f"first prediction, 800 MB model, {format_name} format"
        command = harness.build_python_command("ftkit", "predict_once", model)
        harness.compare_with_peers(name, command, peers, get_stdout)
    peers = harness.build_peer_commands(("ftkit", "fasttext-new"), "run_workers", bigrams, news)
    command = peers.pop("ftkit")
    harness.compare_with_peers("4 workers on one model", command, peers, get_stdout, repeat=False)

    for steps, flag in {"none": "", "all": "-normalize all"}.items():
        arguments = f"supervised -input {tatoeba_train} -dim 16 -minn 2 -maxn 4 -lr 0.5 {flag}"
        for text, kind in (paragraphs, "batch"), (sentences, "batch"), (sentences, "single"):
            if harness.is_selected(name := f"normalization {steps}: {text.name}, {kind}"):
                model, method = (
                    harness.train_model(f"tatoeba-{steps}", arguments),
                    METHODS[kind]["ftkit"],
                )
                command = harness.build_python_command(
                    "ftkit", "time_calls", model, text, method, 1
                )
                harness.compare_with_peers(name, command, measure=time_inner_loop)
