"""The quality of label sets, of -minPrecision, and of out-of-scope rejection."""

from io import BytesIO
from pathlib import Path

import numpy as np
from sklearn.metrics import f1_score
from sklearn.preprocessing import MultiLabelBinarizer

import ftkit
from benchmarks.defaults import LINEAR_SVM
from benchmarks.harness import Harness, print_row, read_lines, time_command

MULTI_LABEL_SETS = ("reuters", "goemotions", "cooking")
# Random splits of one distribution, with enough test rows to resolve 0.01.
PRECISION_SETS = ("ag", "imdb", "tatoeba", "goemotions", "naics")
MIN_PRECISIONS = (0.9, 0.95, 0.98)
IN_SCOPE_COVERAGE = 0.9
BISECTION_STEPS = 14


def _train_model(harness: Harness, data_set: str) -> ftkit.Model:
    train = harness.get_splits(data_set)[0]
    return ftkit.train_supervised(train, thread=harness.thread_count, verbose=0)


def _compute_svm_margins(
    harness: Harness, data_set: str, *paths: Path
) -> list[np.lib.npyio.NpzFile]:
    model, output = (harness.work_directory / name for name in ("svm.pickle", "margins.npz"))
    time_command(f"{LINEAR_SVM} train {harness.get_splits(data_set)[0]} {model}")
    results = []
    for path in paths:
        time_command(f"{LINEAR_SVM} margins {path} {model} {output}")
        results.append(np.load(BytesIO(output.read_bytes())))
    return results


def _describe_svm_label_sets(harness: Harness, data_set: str) -> str:
    test = harness.get_splits(data_set)[1]
    (result,) = _compute_svm_margins(harness, data_set, test)
    labels, margins = result["labels"], result["margins"]
    predicted = [labels[(row > 0) | (row == row.max())].tolist() for row in margins]
    lines = (line.decode(errors="replace").split() for line in read_lines(test))
    gold = [[token for token in line if token.startswith("__label__")] for line in lines]
    matrices = np.split(MultiLabelBinarizer().fit_transform(gold + predicted), 2)
    micro, macro = (f1_score(*matrices, average=average) for average in ("micro", "macro"))
    return f"scikit-learn: {micro:.3f} / {macro:.3f}"


def _benchmark_out_of_scope(harness: Harness) -> None:
    paths = harness.get_splits("clinc150")[1], harness.get_data_file("clinc150.out-of-scope")
    model, low, high = _train_model(harness, "clinc150"), 0.5, 1.0

    def measure_coverage(path: Path, min_precision: float) -> float:
        try:
            ids, _ = model.predict_batch(read_lines(path), minPrecision=min_precision)
        except ftkit.FtkitError:  # the precision cannot be reached
            return 0
        return float(np.mean(ids >= 0))

    for _ in range(BISECTION_STEPS):
        is_enough = measure_coverage(paths[0], middle := (low + high) / 2) >= IN_SCOPE_COVERAGE
        low, high = (middle, high) if is_enough else (low, middle)
    kept, accepted = (measure_coverage(path, low) for path in paths)
    peer_result = ""
    if harness.is_peer_selected("scikit-learn"):
        results = _compute_svm_margins(harness, "clinc150", *paths)
        in_scope, out_of_scope = (result["margins"].max(axis=1) for result in results)
        rejected = np.mean(out_of_scope < np.quantile(in_scope, 1 - IN_SCOPE_COVERAGE))
        peer_result = f"scikit-learn: rejects {rejected:.3f}"
    result = f"-minPrecision {low:.4f} keeps {kept:.3f} and rejects {1 - accepted:.3f}"
    print_row("out of scope: clinc150", result, peer_result)


def benchmark_decisions(harness: Harness) -> None:
    for data_set in MULTI_LABEL_SETS:
        if harness.is_selected(name := f"micro-F1 / macro-F1 of auto: {data_set}"):
            scores = _train_model(harness, data_set).scores(harness.get_splits(data_set)[1], "auto")
            has_peer = harness.is_peer_selected("scikit-learn")
            peer_result = _describe_svm_label_sets(harness, data_set) if has_peer else ""
            print_row(name, f"{scores.f1:.3f} / {scores.macro_f1:.3f}", peer_result)
    for data_set in PRECISION_SETS:
        if harness.is_selected(name := f"precision (coverage) of -minPrecision: {data_set}"):
            scores = _train_model(harness, data_set).scores(harness.get_splits(data_set)[1])
            cells = [
                f"{point['min_precision']}: {point['precision']:.3f} ({point['coverage']:.2f})"
                for point in scores.report()["coverage_curve"]
                if point.get("min_precision") in MIN_PRECISIONS
            ]
            print_row(name, "; ".join(cells))
    if harness.is_selected("out of scope: clinc150"):
        _benchmark_out_of_scope(harness)
