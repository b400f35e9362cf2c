"""Test-set metrics of trained models. They are computed outside the timed processes."""

import json
from dataclasses import dataclass
from itertools import batched
from pathlib import Path

import numpy as np

import ftkit
from benchmarks.harness import FTKIT, Harness, read_lines, remove_labels, time_command

CALIBRATION_BIN_COUNT = 15
MIN_PROBABILITY = 1e-7  # bounds the log-loss
BATCH_SIZE = 256  # bounds the memory of `predict_proba` with many labels


@dataclass(frozen=True)
class ClassifierMetrics:
    megabytes: float
    precision: float  # P@1 over all test lines, including those with only unknown labels
    log_loss: float | None = None  # over the gold labels that the model knows
    calibration_error: float | None = None  # on single-label sets only

    def __str__(self) -> str:
        text = f"file {self.megabytes:.3g} MB; P@1 {self.precision:.3f}"
        if self.calibration_error is not None:
            text += f", ECE {self.calibration_error:.3f}"
        return text if self.log_loss is None else f"{text}, log-loss {self.log_loss:.3f}"


def compute_calibration_error(confidences: np.ndarray, is_correct: np.ndarray) -> float:
    """ECE = sum_b (n_b / n) * |accuracy_b - mean confidence_b|, over equal-width bins."""
    bins = (confidences * CALIBRATION_BIN_COUNT).astype(int).clip(0, CALIBRATION_BIN_COUNT - 1)
    return float(np.abs(np.bincount(bins, is_correct - confidences)).sum() / len(bins))


def evaluate_classifier(path: Path, test: Path) -> ClassifierMetrics:
    model, lines = ftkit.load_model(path), read_lines(test)
    label_ids = {label.encode(): index for index, label in enumerate(model.labels)}
    gold_labels = [{t for t in line.split() if t.startswith(b"__label__")} for line in lines]
    gold_ids = [[label_ids[t] for t in labels if t in label_ids] for labels in gold_labels]
    texts = list(map(remove_labels, lines))
    top_ids, confidences = (array[:, 0] for array in model.predict_batch(texts))
    is_correct = np.array([top in ids for top, ids in zip(top_ids, gold_ids, strict=True)], float)
    batches = batched(texts, BATCH_SIZE, strict=False)
    rows = (row for batch in batches for row in model.predict_proba(list(batch)))
    gold_probabilities = np.concatenate([row[ids] for row, ids in zip(rows, gold_ids, strict=True)])
    is_single_label = all(len(labels) == 1 for labels in gold_labels)
    return ClassifierMetrics(
        path.stat().st_size / 1e6,
        float(is_correct.mean()),
        float(-np.log(gold_probabilities.clip(MIN_PROBABILITY)).mean()),
        compute_calibration_error(confidences, is_correct) if is_single_label else None,
    )


def evaluate_vectors(harness: Harness, model: Path, is_russian: bool = False) -> str:
    """Return HJ for Russian; otherwise WS-353, RW, SimLex, semantic and syntactic analogies."""
    names = ["ru-hj"] if is_russian else ["en-ws353", "en-rw", "en-simlex999", "en-questions-words"]
    paths = " ".join(str(harness.get_data_file(name)) for name in names)
    scores = []
    for result in json.loads(time_command(f"{FTKIT} eval {model} {paths} -json").stdout).values():
        if "sections" in result:
            scores += [result["sections"][name]["accuracy"] for name in ("semantic", "syntactic")]
        else:
            scores.append(result["spearman"])
    return " / ".join(f"{100 * (score or 0):.1f}" for score in scores)
