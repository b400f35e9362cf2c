"""`audit` against cleanlab, on training sets in which some labels are replaced at random."""

import json
import random
import shlex
from pathlib import Path

from benchmarks.harness import FTKIT, Harness, Measurement, join_lines, read_lines

DATA_SETS = ("banking77", "clinc150", "trec50", "tweet-emotion")
FLIPPED_FRACTION = 0.05


def flip_labels(lines: list[bytes], seed: int) -> list[bytes]:
    """Give FLIPPED_FRACTION of the lines, which start with their label, another uniform label."""
    rng, flipped = random.Random(seed), lines.copy()
    labels = {line.split()[0] for line in lines}
    for index in rng.sample(range(len(lines)), round(FLIPPED_FRACTION * len(lines))):
        label, text = lines[index].split(maxsplit=1)
        flipped[index] = rng.choice(sorted(labels - {label})) + b" " + text
    return flipped


def _benchmark_data_set(harness: Harness, name: str) -> None:
    lines = read_lines(harness.get_data_file(f"{name}.train"))
    path = harness.create_file(f"{name}.flipped", lambda: join_lines(flip_labels(lines, seed=0)))
    pairs = enumerate(zip(lines, read_lines(path), strict=True), 1)
    flipped_lines = {number for number, (original, line) in pairs if original != line}
    output, thread_count = harness.work_directory / "out.json", harness.thread_count

    def describe(program: str, run: Measurement) -> str:
        listed = [row["line"] for row in json.loads(output.read_bytes())["label_errors"]]
        precision = len(flipped_lines.intersection(listed[: len(flipped_lines)])) / len(
            flipped_lines
        )
        recall = len(flipped_lines.intersection(listed)) / len(flipped_lines)
        return (
            f"{precision:.3f} of the first {len(flipped_lines)} are flipped; "
            f"{len(listed)} listed, with {recall:.3f} of the flipped"
        )

    python = f"{harness.peers_directory}-cleanlab/bin/python"
    cleanlab = shlex.join([python, "-I", str(Path(__file__).with_name("linear_svm.py")), "audit"])
    harness.compare_with_peers(
        f"audit, {name}",
        f"{FTKIT} audit -input {path} -thread {thread_count} -json > {output}",
        {"cleanlab": f"{cleanlab} {path} {thread_count} > {output}"},
        describe,
        outputs=output,
    )


def benchmark_audit(harness: Harness) -> None:
    for name in DATA_SETS:
        if harness.is_selected(f"audit, {name}"):
            _benchmark_data_set(harness, name)
