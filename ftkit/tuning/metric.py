"""fastText's `-autotune-metric`."""

import math
import re
from dataclasses import dataclass

import numpy as np

from ftkit.errors import OptionError
from ftkit.evaluation.curves import Meter
from ftkit.evaluation.metrics import Scores
from ftkit.model.weights import Weights
from ftkit.options import Options, format_close_match, parse_number
from ftkit.text.sources import TextChunk
from ftkit.text.vocabulary import Vocabulary, decode_entries
from ftkit.training.early_stopping import evaluate_weights

METRIC_PATTERN = re.compile(r"(?:f1|(precisionAtRecall|recallAtPrecision):([^:]+))(?::(.+))?")
JACKKNIFE_BLOCK_COUNT = 20


def _split_lines(chunks: list[TextChunk]) -> list[TextChunk]:
    """Return interleaved blocks of the lines, so that each is a sample even of a sorted file."""
    lines = [line for chunk in chunks for line in bytes(chunk.data).split(b"\n") if line]
    return [
        TextChunk(b"\n".join([*lines[start::JACKKNIFE_BLOCK_COUNT], b""]), "validation", 1, True)
        for start in range(min(JACKKNIFE_BLOCK_COUNT, len(lines)))
    ]


@dataclass(frozen=True)
class Metric:
    name: str
    target: float  # the minimum recall or precision, from 0 to 1
    label: str | None
    k: int

    @classmethod
    def from_options(cls, options: Options) -> Metric:
        if not (match := METRIC_PATTERN.fullmatch(options.autotuneMetric)):
            raise OptionError(
                "-autotune-metric is f1, precisionAtRecall:PERCENT or recallAtPrecision:PERCENT, "
                f"with an optional :LABEL; got {options.autotuneMetric!r}"
            )
        target = (
            parse_number(
                "the percentage of -autotune-metric", match[2] or 0, minimum=0, maximum=100
            )
            / 100
        )
        return cls(match[1] or "f1", target, match[3], options.autotunePredictions)

    def check_label(self, vocabulary: Vocabulary) -> None:
        if self.label and self.label not in (labels := decode_entries(vocabulary.label_texts)):
            hint = format_close_match(self.label, labels) or f"; labels look like {labels[0]}"
            raise OptionError(
                f"-autotune-metric names {self.label}, which is not in the training text{hint}"
            )

    def _evaluate(self, weights: Weights, chunks: list[TextChunk]) -> Scores:
        return evaluate_weights(weights, chunks, self.k, detailed=self.name != "f1")

    def _summarize_scores(self, scores: Scores) -> float:
        if self.name == "precisionAtRecall":
            return Meter(scores).precision_at_recall(self.target, self.label)
        if self.name == "recallAtPrecision":
            return Meter(scores).recall_at_precision(self.target, self.label)
        f1 = scores.get_label_metrics(self.label)["f1score"] if self.label else scores.f1
        return 0.0 if math.isnan(f1) else f1

    def compute_score(self, weights: Weights, chunks: list[TextChunk]) -> float:
        return self._summarize_scores(self._evaluate(weights, chunks))

    def _compute_jackknife_scores(self, weights: Weights, blocks: list[TextChunk]) -> np.ndarray:
        """Return the score without each of `blocks`."""
        parts = [self._evaluate(weights, [block]) for block in blocks]

        def score_without(omitted: Scores) -> float:
            scores = Scores(omitted.label_names)
            for part in parts:
                if part is not omitted:
                    scores.merge_counts(part)
            return self._summarize_scores(scores)

        return np.array([score_without(part) for part in parts])

    def estimate_standard_error(self, old: Weights, new: Weights, chunks: list[TextChunk]) -> float:
        """Return the standard error of the difference between two models' scores on `chunks`, by
        the delete-a-group jackknife, which needs no formula for each metric."""
        if len(blocks := _split_lines(chunks)) < 2:
            return math.inf
        old_scores, new_scores = (self._compute_jackknife_scores(w, blocks) for w in (old, new))
        return math.sqrt((len(blocks) - 1) * np.var(new_scores - old_scores))
