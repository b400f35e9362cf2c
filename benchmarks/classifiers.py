"""Training classifiers with explicit flags, and autotune."""

import random
from pathlib import Path

import ftkit
from benchmarks.harness import FTKIT, Harness, Measurement, join_lines, print_row, read_lines
from benchmarks.quality import evaluate_classifier

DATA_SETS = ("ag", "20news", "imdb", "cooking", "tatoeba")
# Data set, flags, and the number of copies of the training file that take fastText over 15 s.
CONFIGURATIONS = (
    ("ag", "-dim 10 -lr 0.25 -wordNgrams 2", 25),
    ("cooking", "-lr 1 -epoch 25 -wordNgrams 2", 2),
    ("tatoeba", "-dim 16 -minn 2 -maxn 4 -epoch 25 -lr 0.5", 5),
    ("imdb", "-lr 0.5 -wordNgrams 2", 4),
    ("cooking", "-loss ova -lr 0.5 -epoch 25 -wordNgrams 2 -bucket 200000 -dim 50", 4),
)


def _compare_training(
    harness: Harness, name: str, train: Path, test: Path, flags: str, peer_flags: str = ""
) -> None:
    prefix = harness.work_directory / "trained"
    arguments = f"supervised -input {train} -output {prefix} -thread {harness.thread_count}"

    def describe(program: str, _: Measurement) -> str:
        return str(evaluate_classifier(prefix.with_suffix(".bin"), test))

    peers = {"fastText": harness.build_fasttext_command(f"{arguments} {peer_flags or flags}")}
    command = f"{FTKIT} {arguments} {flags}"
    harness.compare_with_peers(name, command, peers, describe, outputs=f"{prefix}.*")


def generate_uniform_examples(label_count: int, line_count: int, seed: int) -> bytes:
    """Return synthetic lines with uniform labels, in which 70% of the words depend on the label."""
    rng = random.Random(seed)

    def generate_line(label: int) -> str:
        words = (
            f"w{2 * label + rng.randrange(3)}" if rng.random() < 0.7 else f"c{rng.randrange(500)}"
            for _ in range(5)
        )
        return f"__label__{label} {' '.join(words)}\n"

    return "".join(map(generate_line, rng.choices(range(label_count), k=line_count))).encode()


def _repeat_file(harness: Harness, path: Path, copy_count: int) -> Path:
    return harness.create_file(f"{path.stem}.{copy_count}", lambda: path.read_bytes() * copy_count)


def benchmark_training(harness: Harness) -> None:
    for name, flags, copy_count in CONFIGURATIONS:
        train, test = harness.get_splits(name)
        _compare_training(harness, f"{name} {flags}", train, test, flags)
        repeated = _repeat_file(harness, train, copy_count)
        _compare_training(harness, f"{name}, {copy_count} copies", repeated, test, flags)
    line_count = 3000 if harness.quick else 30_000
    train = harness.create_file(
        "labels.train", lambda: generate_uniform_examples(5000, line_count, 1)
    )
    test = harness.create_file("labels.test", lambda: generate_uniform_examples(5000, 2000, 2))
    for flags in "-loss softmax -lr 1", "-loss ova -lr 0.5":  # at -lr 1, fastText's ova diverges
        _compare_training(harness, f"5,000 labels {flags}", train, test, flags)
    if harness.is_selected("imdb at 95:5"):
        _benchmark_class_weights(harness)


def _benchmark_class_weights(harness: Harness) -> None:
    splits = [path.read_text().split("\n")[:-1] for path in harness.get_splits("imdb")]
    minority_label = splits[0][0].split()[0]
    train, test = (
        [line for i, line in enumerate(lines) if not line.startswith(minority_label) or i % 19 == 0]
        for lines in splits
    )
    for class_weight in "none", "balanced":
        scores = ftkit.train_supervised(train, classWeight=class_weight, verbose=0).scores(test)
        print_row(
            f"imdb at 95:5, -classWeight {class_weight}",
            f"macro-F1 {scores.macro_f1:.3f}, P@1 {scores.precision:.3f}",
        )


def benchmark_autotune(harness: Harness) -> None:
    """10% of the training lines are the validation set. fastText gets ten times the duration."""
    seconds = 3 if harness.quick else 30
    for name in "cooking", "20news", "tatoeba":
        source, test = harness.get_splits(name)
        random.Random(0).shuffle(lines := read_lines(source))
        validation, train = source.with_suffix(".valid"), source.with_suffix(".rest")
        validation.write_bytes(join_lines(lines[: len(lines) // 10]))
        train.write_bytes(join_lines(lines[len(lines) // 10 :]))
        flags = f"-autotune-validation {validation} -autotune-duration"
        _compare_training(
            harness,
            f"autotune {name}",
            train,
            test,
            f"{flags} {seconds}",
            f"{flags} {10 * seconds}",
        )
        _compare_training(harness, f"autotune {name}, its first trial", train, test, "")
