"""Fixed costs: single queries, first runs, and the phases of `skipgram` other than SGD."""

import json
import os
from pathlib import Path
from statistics import median

from benchmarks.harness import FTKIT, PYTHON, Harness, print_row, time_command
from benchmarks.vectors import ENGLISH


def _benchmark_phases(harness: Harness, corpus: Path, prefix: Path, cpu_count: int) -> None:
    cpus = ",".join(map(str, sorted(os.sched_getaffinity(0))[:cpu_count]))
    # This -t subsamples almost every token, so any build skips SGD.
    arguments = f"skipgram -input {corpus} -output {prefix} -epoch 1 -t 1e-12"
    command = f"taskset -c {cpus} {FTKIT} {arguments}"
    harness.compare_with_peers(f"without SGD, {cpu_count} CPUs", command, outputs=f"{prefix}.*")
    if not harness.is_selected(name := f"phases, {cpu_count} CPUs"):
        return
    script = Path(__file__).with_name("phases.py")
    command = f"rm -f {prefix}.*; taskset -c {cpus} {PYTHON} {script} {corpus} {prefix}"
    runs = [json.loads(time_command(command).stdout) for _ in range(harness.repeat_count)]
    for phase in runs[0]:
        seconds, cpu_seconds = map(median, zip(*(run[phase] for run in runs), strict=True))
        print_row(f"{name}: {phase}", f"{seconds:.3f} s, {cpu_seconds:.3f} s of CPU time")


def benchmark_startup(harness: Harness) -> None:
    lid, lee, sms = map(harness.get_data_file, ("lid.176.ftz", "lee_fasttext_new.bin", "sms.train"))
    line = harness.create_file("line", lambda: b"one short line\n")
    word = harness.create_file("word", lambda: b"government\n")
    prefix = harness.work_directory / "out"
    first_run = f"FTKIT_CACHE_DIR={prefix}.cache {FTKIT}"
    for name, command in {
        "--help": f"{FTKIT} --help",
        "one prediction": f"{FTKIT} predict {lid} - < {line}",
        "one nn query": f"{FTKIT} nn {lee} < {word}",
        "importing NumPy and click": f"{PYTHON} -c 'import numpy, click'",
        "first skipgram": f"{first_run} skipgram -input {sms} -output {prefix}",
        "first supervised": f"{first_run} supervised -input {sms} -output {prefix}",
    }.items():
        harness.compare_with_peers(name, f"{command} > /dev/null", outputs=f"{prefix}.*")
    for cpu_count in sorted({1, harness.thread_count}):
        _benchmark_phases(harness, harness.get_data_file(ENGLISH), prefix, cpu_count)
