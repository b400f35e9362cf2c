"""`-continue` on the default classifier, against training on the old and new lines together."""

import random
from collections.abc import Callable

from benchmarks.harness import FTKIT, Harness, Measurement, join_lines, read_lines
from benchmarks.quality import evaluate_classifier

DATA_SETS = ("banking77", "csldcp", "20news")
# Whether a line is new, from the fractions of its rank among the shuffled lines and labels.
SPLITS: dict[str, Callable[[float, float], bool]] = {
    "half of the lines": lambda line, _: line < 0.5,
    "half of the lines and a fifth of the labels": lambda line, label: line < 0.5 or label < 0.2,
    "half of the labels": lambda _, label: label < 0.5,
    "one label": lambda _, label: label == 0,
}


def benchmark_continuation(harness: Harness) -> None:
    for data_set in DATA_SETS:
        for split in SPLITS:
            if harness.is_selected(name := f"continue {data_set}: {split}"):
                _compare_with_retraining(harness, name, data_set, SPLITS[split])


def _compare_with_retraining(
    harness: Harness, name: str, data_set: str, is_new: Callable[[float, float], bool]
) -> None:
    (train, test), rng = harness.get_splits(data_set), random.Random(0)
    rng.shuffle(lines := read_lines(train))
    rng.shuffle(labels := sorted({line.split()[0] for line in lines}))
    label_ranks = {label: index / len(labels) for index, label in enumerate(labels)}
    parts: dict[bool, list[bytes]] = {False: [], True: []}
    for index, line in enumerate(lines):
        parts[is_new(index / len(lines), label_ranks[line.split()[0]])].append(line)
    old, new, prefix = (harness.work_directory / name for name in ("old.txt", "new.txt", "trained"))
    old.write_bytes(join_lines(parts[False]))
    new.write_bytes(join_lines(parts[True]))
    flags = f"-noVec -thread {harness.thread_count}"
    (harness.work_directory / "initial.bin").unlink(missing_ok=True)
    initial = harness.train_model("initial", f"supervised -input {old} {flags}")

    def describe(program: str, _: Measurement) -> str:
        return str(evaluate_classifier(prefix.with_suffix(".bin"), test))

    command = f"{FTKIT} supervised -output {prefix} {flags}"
    harness.compare_with_peers(
        name,
        f"{command} -input {new} -continue {initial}",
        {"retraining": f"{command} -input {train}"},
        describe,
        outputs=f"{prefix}.*",
    )
