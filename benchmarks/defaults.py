"""The classifier that `supervised` trains with no flags."""

import shlex
import sys
from collections import defaultdict
from pathlib import Path
from statistics import fmean, median

import numpy as np

from benchmarks.continuation import benchmark_continuation
from benchmarks.harness import FTKIT, Harness, Measurement, print_row, time_command
from benchmarks.prediction import compare_prediction
from benchmarks.quality import ClassifierMetrics, evaluate_classifier

# The default heuristics may be chosen on the selection sets only.
SELECTION_SETS = (
    "banking77",
    "trec50",
    "tweet-emotion",
    "csldcp",
    "cooking",
    "naics",
    "20news",
    "sst5",
)
HELD_OUT_SETS = ("ag", "imdb", "tatoeba", "sms", "clinc150", "gnad1k", "reuters", "goemotions")
LINEAR_SVM = shlex.join([sys.executable, "-I", str(Path(__file__).with_name("linear_svm.py"))])
FASTTEXT_FEATURES = "-wordNgrams 2 -minn 2 -maxn 5"
SYLLABLES = np.array([consonant + vowel for consonant in "bcdfghjklmnprstvwz" for vowel in "aeiou"])


def benchmark_defaults(harness: Harness) -> None:
    _benchmark_data_sets(harness, "no flags", "")
    _benchmark_data_sets(harness, "-format fasttext", "-format fasttext")
    for data_set in "banking77", "ag", "tatoeba":
        _benchmark_prediction(harness, data_set)
    _benchmark_many_labels(harness)
    benchmark_continuation(harness)


def _compare_training(
    harness: Harness, name: str, train: Path, test: Path, flags: str, peer_flags: dict[str, str]
) -> dict[str, ClassifierMetrics]:
    """Print one row, and return each program's metrics."""
    prefix, metrics = harness.work_directory / "trained", {}
    model = prefix.with_suffix(".bin")
    arguments = f"supervised -input {train} -output {prefix} -thread {harness.thread_count}"
    peers = {
        peer: f"{LINEAR_SVM} train {train} {model}"
        if peer == "scikit-learn"
        else harness.build_fasttext_command(f"{arguments} {peer_flags[peer]}")
        for peer in peer_flags
    }

    def describe(program: str, _: Measurement) -> str:
        if program == "scikit-learn":
            precision = float(time_command(f"{LINEAR_SVM} test {test} {model}").stdout)
            metrics[program] = ClassifierMetrics(model.stat().st_size / 1e6, precision)
        else:
            metrics[program] = evaluate_classifier(model, test)
        return str(metrics[program])

    command = f"{FTKIT} {arguments} {flags}"
    harness.compare_with_peers(name, command, peers, describe, outputs=f"{prefix}.*")
    return metrics


def _benchmark_data_sets(harness: Harness, variant: str, flags: str) -> None:
    peer_flags = {} if flags else {"scikit-learn": "", "fastText": ""}
    metrics: dict[str, dict[str, ClassifierMetrics]] = defaultdict(dict)  # by program, then set
    groups = {"selection": SELECTION_SETS, "held-out": HELD_OUT_SETS}
    for group, data_sets in groups.items():
        for data_set in data_sets:
            if harness.is_selected(name := f"{group} {variant}: {data_set}"):
                train, test = harness.get_splits(data_set)
                results = _compare_training(harness, name, train, test, flags, peer_flags)
                for program, result in results.items():
                    metrics[program][data_set] = result
    for group, data_sets in (groups | {"all": SELECTION_SETS + HELD_OUT_SETS}).items():
        summaries = {
            program: _summarize_metrics([results[name] for name in data_sets if name in results])
            for program, results in metrics.items()
            if not results.keys().isdisjoint(data_sets)
        }
        if summary := summaries.pop("ftkit", None):
            peer_summaries = "<br>".join(f"{peer}: {text}" for peer, text in summaries.items())
            print_row(f"summary, {group} {variant}", summary, peer_summaries)


def _summarize_metrics(results: list[ClassifierMetrics]) -> str:
    sizes = [result.megabytes for result in results]
    text = f"{len(results)} sets: mean P@1 {fmean(result.precision for result in results):.4f}"
    if errors := [r.calibration_error for r in results if r.calibration_error is not None]:
        text += f", mean ECE {fmean(errors):.3f}, max ECE {max(errors):.3f}"
    if losses := [result.log_loss for result in results if result.log_loss is not None]:
        text += f", mean log-loss {fmean(losses):.3f}"
    return f"{text}; median file {median(sizes):.3g} MB, max {max(sizes):.3g} MB"


def _benchmark_prediction(harness: Harness, data_set: str) -> None:
    """ftkit predicts raw text. The peers get text normalized beforehand, which is not timed."""

    def normalize_file(path: Path) -> Path:
        normalized = path.with_name(f"{path.name}.normalized")
        time_command(f"{FTKIT} normalize {path} -normalize all > {normalized}")
        return normalized

    names = {
        method: f"predict with defaults, {method}: {data_set}" for method in ("batch", "single")
    }
    if not any(map(harness.is_selected, names.values())):
        return
    train, _ = harness.get_splits(data_set)
    text = harness.create_unlabeled_file(f"{data_set}.train", f"{data_set}.test")
    # Always retrained, because the defaults depend on the build.
    (harness.work_directory / "default.bin").unlink(missing_ok=True)
    model = harness.train_model("default", f"supervised -input {train} -noVec")
    flags = f"{FASTTEXT_FEATURES} -lr 0.5 -format fasttext -noVec"
    peer_model = harness.train_model(
        f"{data_set}-ngrams", f"supervised -input {normalize_file(train)} {flags}"
    )
    peer_inputs = peer_model, normalize_file(text)
    for method, name in names.items():
        compare_prediction(harness, name, model, text, method, peer_inputs=peer_inputs)


def generate_zipf_examples(label_count: int, line_count: int, seed: int) -> bytes:
    """Return short lines whose labels have Zipf frequencies. `seed` changes only the sample.

    A token is one of its label's 6 words (30%), one of the 20 words of the label's group of about
    100 labels (25%), or a Zipf-distributed background word (45%). Each label word belongs to 3
    labels on average. 5% of the lines get another line's label. If there are enough lines, every
    label generates at least two.
    """

    def sample_zipf(value_count: int, shape: int | tuple[int, int]) -> np.ndarray:
        weights = 1 / np.arange(1, value_count + 1)
        return rng.choice(value_count, shape, p=weights / weights.sum())

    rng, word_count, group_count = np.random.default_rng(0), 2 * label_count, label_count // 100
    syllables = rng.choice(SYLLABLES, (word_count, 4)).tolist()
    words = np.array(["".join(row) for row in syllables], object)
    label_words = rng.integers(word_count, size=(label_count, 6))
    group_words = rng.integers(word_count, size=(group_count, 20))

    rng, shape = np.random.default_rng(seed), (line_count, 12)
    labels = sample_zipf(label_count, line_count)
    if line_count >= 4 * label_count:
        labels[: 2 * label_count] = np.arange(2 * label_count) // 2
        rng.shuffle(labels)
    source = rng.random(shape)
    word_ids = np.select(
        [source < 0.3, source < 0.55],
        [
            label_words[labels[:, None], rng.integers(6, size=shape)],
            group_words[labels[:, None] % group_count, rng.integers(20, size=shape)],
        ],
        sample_zipf(word_count // 10, shape),
    )
    labels = np.where(rng.random(line_count) < 0.05, rng.permutation(labels), labels)
    rows = zip(labels.tolist(), words[word_ids], rng.integers(6, 13, line_count), strict=True)
    return "".join(f"__label__{label} {' '.join(row[:n])}\n" for label, row, n in rows).encode()


def _benchmark_many_labels(harness: Harness) -> None:
    label_count = 1000 if harness.quick else 100_000
    if not harness.is_selected(name := f"synthetic, {label_count:,} labels"):
        return
    train = harness.create_file(
        "zipf.train", lambda: generate_zipf_examples(label_count, 10 * label_count, seed=1)
    )
    test = harness.create_file("zipf.test", lambda: generate_zipf_examples(label_count, 3000, 2))
    peer_flags = {
        f"fastText {flags}": flags for flags in ("-loss hs", "-loss hs -lr 0.5 -epoch 20")
    }
    _compare_training(harness, name, train, test, "", peer_flags)
