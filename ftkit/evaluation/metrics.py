"""Precision, recall, F1 and confusion counts of a classifier on labeled lines."""

import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from heapq import nsmallest
from typing import Any, NamedTuple

import numpy as np

from ftkit.evaluation.coverage import CoverageEvaluator, CoverageTable
from ftkit.evaluation.gold import LabeledBatch, map_labeled_batches
from ftkit.log import warn
from ftkit.model.classifier import Classifier
from ftkit.model.decisions import DecisionRule
from ftkit.model.ranked import Ranked
from ftkit.text.sources import TextChunk

MAX_REPORTED_CONFUSIONS = 20


class PredictionLog(NamedTuple):
    """Parallel arrays with one element for each prediction."""

    label_ids: np.ndarray
    probabilities: np.ndarray
    is_correct: np.ndarray


class Misclassification(NamedTuple):
    """A line whose top prediction is not one of its gold labels."""

    probability: float
    predicted: str
    gold: list[str]
    text: str


# The class and attribute names in version 1 pickles.
Guesses, Mistake = PredictionLog, Misclassification
VERSION_1_FIELDS = "names lines unlabelled first_right gold predicted hits pairs guesses"


def _divide(numerator: float, denominator: float) -> float:
    return numerator / denominator if denominator else math.nan


@dataclass
class Scores:
    """Counts by label name. A gold label that the model lacks is a false negative.

    A metric whose denominator is 0 is NaN. `precision`, `recall` and `f1` are micro-averaged.
    """

    label_names: list[str]
    line_count: int = 0
    unlabeled_count: int = 0
    top1_correct_count: int = 0
    gold_counts: Counter[str] = field(default_factory=Counter)
    predicted_counts: Counter[str] = field(default_factory=Counter)
    true_positives: Counter[str] = field(default_factory=Counter)
    confusion_counts: Counter[tuple[str, str]] = field(default_factory=Counter)  # (gold, top-1)
    prediction_logs: list[PredictionLog] = field(default_factory=list)
    answered_count: int = 0  # of lines with a predicted label
    coverage_table: CoverageTable | None = None

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "hits" in state:
            state = vars(Scores(*(state[name] for name in VERSION_1_FIELDS.split())))
            state["answered_count"] = state["confusion_counts"].total()
        vars(self).update(state)

    @classmethod
    def from_predictions(
        cls, classifier: Classifier, batch: LabeledBatch, ranked: Ranked, detailed: bool = False
    ) -> Scores:
        """Count one batch's predictions. `detailed` also logs each of them."""
        names, is_predicted, is_correct = (
            batch.label_names,
            ranked.ids >= 0,
            batch.is_gold(ranked.ids),
        )
        top_ids = ranked.ids[:, 0].astype(np.int64)
        # A line with several gold labels counts once: as its prediction if that is one of them.
        gold_ids = np.where(is_correct[:, 0], top_ids, batch.first_gold_ids)
        keys, counts = np.unique(
            (gold_ids * len(names) + top_ids)[top_ids >= 0], return_counts=True
        )
        pairs = ((names[key // len(names)], names[key % len(names)]) for key in keys.tolist())
        scores = cls(
            classifier.label_names,
            line_count=len(batch.lines),
            unlabeled_count=batch.unlabeled_count,
            top1_correct_count=int(is_correct[:, 0].sum()),
            answered_count=int(is_predicted[:, 0].sum()),
            gold_counts=_count_labels(names, batch.gold_ids),
            predicted_counts=_count_labels(names, ranked.ids[is_predicted]),
            true_positives=_count_labels(names, ranked.ids[is_correct]),
            confusion_counts=Counter(dict(zip(pairs, counts.tolist(), strict=True))),
        )
        if detailed:
            columns = (column[is_predicted] for column in (*ranked, is_correct))
            scores.prediction_logs.append(PredictionLog(*columns))
        return scores

    def merge_counts(self, other: Scores) -> None:
        self.line_count += other.line_count
        self.unlabeled_count += other.unlabeled_count
        self.top1_correct_count += other.top1_correct_count
        self.gold_counts.update(other.gold_counts)
        self.predicted_counts.update(other.predicted_counts)
        self.true_positives.update(other.true_positives)
        self.confusion_counts.update(other.confusion_counts)
        self.prediction_logs += other.prediction_logs
        self.answered_count += other.answered_count
        if table := other.coverage_table:
            self.coverage_table = table.add_counts(self.coverage_table)

    @property
    def precision(self) -> float:
        return _divide(self.true_positives.total(), self.predicted_counts.total())

    @property
    def recall(self) -> float:
        return _divide(self.true_positives.total(), self.gold_counts.total())

    @property
    def f1(self) -> float:
        total_count = self.predicted_counts.total() + self.gold_counts.total()
        return _divide(2 * self.true_positives.total(), total_count)

    @property
    def accuracy(self) -> float:
        """The fraction of lines whose top prediction is a gold label."""
        return _divide(self.top1_correct_count, self.line_count)

    @property
    def coverage(self) -> float:
        """The fraction of lines with a predicted label."""
        return _divide(self.answered_count, self.line_count)

    @property
    def macro_f1(self) -> float:
        """The mean F1 of the labels that are gold or predicted at least once."""
        names = sorted(self.gold_counts.keys() | self.predicted_counts.keys())
        return _divide(sum(self.get_label_metrics(name)["f1score"] for name in names), len(names))

    @property
    def unknown_label_counts(self) -> dict[str, int]:
        """The gold labels that the model lacks, most frequent first."""
        known = set(self.label_names)
        return {name: count for name, count in self.gold_counts.most_common() if name not in known}

    def get_label_metrics(self, name: str) -> dict[str, float]:
        true_positives = self.true_positives[name]
        predicted_count, gold_count = self.predicted_counts[name], self.gold_counts[name]
        return {
            "precision": _divide(true_positives, predicted_count),
            "recall": _divide(true_positives, gold_count),
            "f1score": _divide(2 * true_positives, predicted_count + gold_count),
        }

    def get_top_confusions(self, max_count: int) -> list[tuple[str, str, int]]:
        """Return (gold, predicted, line count) of the most frequent top-1 errors."""
        items = self.confusion_counts.items()
        errors = ((gold, predicted, n) for (gold, predicted), n in items if gold != predicted)
        return nsmallest(max_count, errors, key=lambda error: (-error[2], error))

    def report(self) -> dict[str, Any]:
        """Return the metrics that `test -json` prints.

        Returns
        -------
        dict
            `lines`, `precision`, `recall`, `accuracy`, `micro_f1`, `macro_f1`, `coverage`,
            `coverage_curve`, `unlabelled_lines`, `unknown_labels`, each label's metrics in
            `labels`, and the top `confusions`.
        """
        unknown_label_counts, table = self.unknown_label_counts, self.coverage_table
        return {
            "lines": self.line_count,
            "precision": self.precision,
            "recall": self.recall,
            "accuracy": self.accuracy,
            "micro_f1": self.f1,
            "macro_f1": self.macro_f1,
            "coverage": self.coverage,
            "coverage_curve": table.list_points(self.line_count) if table else [],
            "unlabelled_lines": self.unlabeled_count,
            "unknown_labels": unknown_label_counts,
            "labels": {
                name: self.get_label_metrics(name) | {"support": self.gold_counts[name]}
                for name in (*self.label_names, *unknown_label_counts)
            },
            "confusions": [
                {"gold": gold, "predicted": predicted, "count": count}
                for gold, predicted, count in self.get_top_confusions(MAX_REPORTED_CONFUSIONS)
            ],
        }

    def warn_unscored_labels(self) -> None:
        if skipped_count := self.unlabeled_count:
            total_count = self.line_count + skipped_count
            warn(f"skipped {skipped_count:,} of {total_count:,} lines, which have no label")
        if counts := self.unknown_label_counts:
            warn(
                f"{sum(counts.values()):,} gold labels, such as {next(iter(counts))}, are not in "
                "the model; they count as false negatives"
            )


def _count_labels(names: list[str], label_ids: np.ndarray) -> Counter[str]:
    counts = np.bincount(label_ids)
    ids = np.flatnonzero(counts)
    return Counter(dict(zip((names[i] for i in ids.tolist()), counts[ids].tolist(), strict=True)))


def evaluate_rule(
    rule: DecisionRule,
    chunks: Iterable[TextChunk],
    detailed: bool = False,
    with_coverage: bool = False,
) -> Scores:
    """Score each line's predictions. `detailed` logs each of them, for `curves.Meter`, and
    `with_coverage` fills `coverage_table`, which takes another prediction of each line."""
    classifier, coverage = rule.classifier, CoverageEvaluator(rule) if with_coverage else None

    def score_batch(batch: LabeledBatch) -> Scores:
        ranked = rule.predict(batch.lines, thread_count=1)
        scores = Scores.from_predictions(classifier, batch, ranked, detailed)
        scores.coverage_table = coverage.evaluate_batch(batch) if coverage else None
        return scores

    scores, k = Scores(classifier.label_names), rule.max_label_count
    for part in map_labeled_batches(score_batch, classifier, chunks, k, rule.options.thread):
        scores.merge_counts(part)
    return scores
