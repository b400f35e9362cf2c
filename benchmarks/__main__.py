"""Compare ftkit with its peers. docs/benchmarks.md describes the data directory and the method."""

import argparse
import os
from pathlib import Path

from benchmarks import (
    audit,
    classifiers,
    cli_suite,
    compression,
    contention,
    corpora,
    decisions,
    defaults,
    deterministic,
    distillation,
    prediction,
    regression,
    search,
    sentences,
    serving,
    startup,
    vectors,
)
from benchmarks.harness import PEER_NAMES, Harness

SUITES = {
    "vectors": vectors.benchmark_training,
    "shapes": vectors.benchmark_shapes,
    "queries": vectors.benchmark_queries,
    "sentences": sentences.benchmark_pooling,
    "distill": distillation.benchmark_distillation,
    "plot": sentences.benchmark_layout,
    "classifiers": classifiers.benchmark_training,
    "defaults": defaults.benchmark_defaults,
    "decisions": decisions.benchmark_decisions,
    "audit": audit.benchmark_audit,
    "prediction": prediction.benchmark_prediction,
    "commands": cli_suite.benchmark_commands,
    "python": cli_suite.benchmark_entry_points,
    "shrink": compression.benchmark_compression,
    "corpora": corpora.benchmark_scoring,
    "search": search.benchmark_search,
    "serve": serving.benchmark_serving,
    "crowding": contention.benchmark_contention,
    "deterministic": deterministic.benchmark_deterministic,
    "autotune": classifiers.benchmark_autotune,
    "scale": compression.benchmark_scale,
    "startup": startup.benchmark_startup,
    "regression": regression.benchmark_main_paths,
}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("data", type=Path, help="the data directory")
parser.add_argument("--suites", nargs="+", choices=SUITES, default=list(SUITES))
parser.add_argument(
    "--only",
    default="",
    help=f"comma-separated terms. A program name ({', '.join(PEER_NAMES)}) selects that peer, "
    "and ftkit always runs; any other term selects the rows whose names contain it",
)
parser.add_argument("--baseline", metavar="PYTHON", help="an interpreter with another ftkit build")
parser.add_argument("--repeat", type=int, default=3, help="the run count of a short job")
parser.add_argument("--quick", action="store_true", help="use small samples of the data")
parser.add_argument("--threads", type=int, default=2)
parser.add_argument("--work", type=Path, default=Path(".bench"), help="for generated files")
args = parser.parse_args()

terms = set(filter(None, args.only.split(",")))
harness = Harness(
    data_directory=args.data,
    work_directory=args.work / ("quick" if args.quick else "full"),
    peers_directory=Path(os.environ.get("FTKIT_PEERS", ".bench/peers")),
    baseline_python=args.baseline,
    quick=args.quick,
    thread_count=args.threads,
    repeat_count=args.repeat,
    row_filters=terms.difference(PEER_NAMES),
    selected_peers=terms.intersection(PEER_NAMES),
)
harness.work_directory.mkdir(parents=True, exist_ok=True)
print("| Workload | Ratio | ftkit | Peers |\n|---|--:|---|---|")
for suite in args.suites:
    SUITES[suite](harness)
harness.print_summary()
