"""Model quality with 64 emulated cores, compared with 2 threads."""

from pathlib import Path

from benchmarks.classifiers import CONFIGURATIONS, DATA_SETS
from benchmarks.harness import FTKIT, PYTHON, Harness, print_row, time_command
from benchmarks.quality import evaluate_classifier, evaluate_vectors
from benchmarks.vectors import ENGLISH

EMULATOR = f"{PYTHON} -m benchmarks.emulate_threads"


def benchmark_contention(harness: Harness) -> None:
    model, english = harness.work_directory / "trained.bin", harness.get_data_file(ENGLISH)
    jobs = {
        f"{mode} -loss {loss}": (f"{mode} -input {english} -loss {loss}", None)
        for mode in ("skipgram", "cbow")
        for loss in ("ns", "hs")
    }
    for name, flags, max_copy_count in [*((name, "", 1) for name in DATA_SETS), *CONFIGURATIONS]:
        train, test = harness.get_splits(name)
        for copy_count in sorted({1, max_copy_count}):
            inputs = f"{train} " * copy_count
            jobs[f"{copy_count} x {name} {flags}"] = f"supervised -input {inputs}{flags}", test

    def train_and_evaluate(
        program: str, thread_count: int, arguments: str, test: Path | None
    ) -> object:
        flags = f"-thread {thread_count} -noVec -output {model.with_suffix('')}"
        time_command(f"{program} {arguments} {flags}")
        return evaluate_classifier(model, test) if test else evaluate_vectors(harness, model)

    for job_name, job in jobs.items():
        if harness.is_selected(name := f"64 emulated cores: {job_name}"):
            result = train_and_evaluate(EMULATOR, 64, *job)
            print_row(name, result, f"2 threads: {train_and_evaluate(FTKIT, 2, *job)}")
