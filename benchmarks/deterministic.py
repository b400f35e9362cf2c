"""The cost of `-deterministic`: its time and quality, compared with Hogwild's."""

from pathlib import Path

from benchmarks.harness import FTKIT, Harness, print_row, time_command
from benchmarks.quality import evaluate_classifier, evaluate_vectors
from benchmarks.vectors import ENGLISH

# The data set, its number of copies, and the flags.
CLASSIFIERS = (
    ("ag", 1, ""),
    ("ag", 6, ""),
    ("ag", 6, "-lr 0.25 -dim 10 -wordNgrams 2"),
    ("ag", 6, "-dim 100"),
    ("tatoeba", 1, "-lr 0.5 -dim 16 -minn 2 -maxn 4"),
    ("cooking", 1, "-lr 0.5 -epoch 25 -dim 50 -loss ova"),
)


def benchmark_deterministic(harness: Harness) -> None:
    model, english = harness.work_directory / "trained.bin", harness.get_data_file(ENGLISH)
    jobs: dict[str, tuple[str, Path | None]] = {
        mode: (f"{mode} -input {english}", None) for mode in ("skipgram", "cbow")
    }
    for name, copy_count, flags in CLASSIFIERS:
        train, test = harness.get_splits(name)
        inputs = f"{train} " * copy_count
        jobs[f"{copy_count} x {name} {flags}"] = f"supervised -input {inputs}{flags}", test

    def train_and_evaluate(arguments: str, test: Path | None) -> tuple[float, str]:
        flags = f"-thread {harness.thread_count} -noVec -output {model.with_suffix('')}"
        seconds = time_command(f"{FTKIT} {arguments} {flags}").seconds
        quality = evaluate_classifier(model, test) if test else evaluate_vectors(harness, model)
        return seconds, f"{seconds:.3g} s; {quality}"

    for job_name, (arguments, test) in jobs.items():
        if harness.is_selected(name := f"-deterministic: {job_name}"):
            seconds, result = train_and_evaluate(f"{arguments} -deterministic", test)
            hogwild_seconds, hogwild_result = train_and_evaluate(arguments, test)
            speed = f"{hogwild_seconds / seconds:.0%} of the speed"
            print_row(name, f"{speed}; {result}", f"Hogwild: {hogwild_result}")
