"""Time the phases of `skipgram` other than SGD: phases.py CORPUS OUTPUT_PREFIX

Training is cut to its last chunk. For each phase, prints the wall time and the CPU time in seconds,
as JSON. Run it under `taskset` to limit the cores.
"""

import json
import os
import pkgutil
import sys
import time
from collections.abc import Callable
from typing import Any

# A phase lasts from the first call of its function to the start of the next phase.
PHASES = {
    "reading": "ftkit.text.corpus:CorpusBuilder.read_chunks",
    "vocabulary": "ftkit.text.corpus:CorpusBuilder.build_corpus",
    "initialization": "ftkit.training.dataset:TrainingData.create_trainer",
    "final sync": "ftkit.training.cpu.hogwild:HogwildTrainer.train_until",
    "writing": "ftkit.cli.train:_write_outputs",
}


def read_clocks() -> tuple[float, float]:
    return time.perf_counter(), time.process_time()


def main(corpus: str, prefix: str) -> None:
    os.environ["OPENBLAS_THREAD_TIMEOUT"] = "4"  # as `ftkit.cli.main` does
    start_times = {"imports": read_clocks()}

    def instrument(phase: str, function: Callable[..., Any]) -> Callable[..., Any]:
        def call(*args: Any, **kwargs: Any) -> Any:
            start_times.setdefault(phase, read_clocks())
            if phase == "final sync":
                args[0]._restored_steps = args[0].step_count - 1
            return function(*args, **kwargs)

        return call

    for phase, name in PHASES.items():
        owner_name, _, attribute = name.replace(":", ".").rpartition(".")
        owner = pkgutil.resolve_name(owner_name)
        setattr(owner, attribute, instrument(phase, getattr(owner, attribute)))
    from ftkit.cli import run_cli

    if run_cli(["skipgram", "-input", corpus, "-output", prefix, "-verbose", "0"]):
        sys.exit(1)
    end_times = [*start_times.values(), read_clocks()][1:]
    durations = {
        phase: (end[0] - start[0], end[1] - start[1])
        for (phase, start), end in zip(start_times.items(), end_times, strict=True)
    }
    print(json.dumps(durations))


if __name__ == "__main__":
    main(*sys.argv[1:])
