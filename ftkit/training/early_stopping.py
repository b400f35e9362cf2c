"""Score a classifier after each epoch, and stop when the score no longer improves."""

import os
import zlib
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ftkit.errors import InputError
from ftkit.evaluation.metrics import Scores, evaluate_rule
from ftkit.evaluation.regression import evaluate_regressor
from ftkit.log import logger
from ftkit.model.classifier import Classifier
from ftkit.model.decisions import DecisionRule
from ftkit.model.embedder import Embedder
from ftkit.model.regressor import Regressor
from ftkit.model.weights import Weights
from ftkit.options import Options, PredictionOptions, parse_number
from ftkit.tasks import REGRESSION
from ftkit.text.readers import read_lines
from ftkit.text.sources import Input, TextChunk
from ftkit.text.string_array import encode_text
from ftkit.training.decisions import fit_missing_decisions
from ftkit.training.examples import ExampleIndex
from ftkit.training.protocol import Trainer


def read_held_out(source: Input, options: Options) -> list[TextChunk]:
    """Read labeled text into memory, for repeated evaluation, which is unweighted."""
    chunks = list(read_lines(source, replace(options, weightField="")))
    if options.task is REGRESSION and not options.targetField:
        raise InputError(f"the validation file {source} needs -textField and -targetField")
    if not any(encode_text(options.label) in chunk.data for chunk in chunks):
        raise InputError(f"the validation file {source} has no {options.label} labels")
    return chunks


def evaluate_weights(
    weights: Weights, chunks: list[TextChunk], k: int = 1, detailed: bool = False
) -> Scores:
    options = PredictionOptions(k=k, thread=weights.options.thread)
    return evaluate_rule(DecisionRule(Classifier(Embedder(weights)), options), chunks, detailed)


def compute_validation_score(weights: Weights, chunks: list[TextChunk]) -> float:
    """Return P@1, or for regression the negative RMSE, so that higher is better."""
    if weights.options.task is REGRESSION:
        return -evaluate_regressor(Regressor(Embedder(weights)), chunks).rmse
    return evaluate_weights(weights, chunks).accuracy


class BestEpoch(NamedTuple):
    epoch: int
    score: float
    weights: Weights


class EarlyStopping:
    """`options.validation` is a file, or the fraction of the lines to hold out."""

    def __init__(self, options: Options) -> None:
        self._options, self._fraction = options, 0.0
        if os.path.exists(options.validation) or options.validation.strip("0123456789.e-"):
            self._chunks = read_held_out(options.validation, options)
        else:
            self._fraction = parse_number(
                "-validation", options.validation, exclusive_minimum=0, exclusive_maximum=1
            )
        self.best: BestEpoch | None = None  # tracked only with `options.patience`

    def hold_out(self, examples: ExampleIndex, group_duplicates: bool) -> ExampleIndex:
        """Set aside the validation fraction of `examples`, and return the rest.

        `group_duplicates` keeps equal examples on one side, unless that would leave a side empty.
        """
        if not self._fraction:
            return examples
        if not 0 < (count := round(self._fraction * len(examples))) < len(examples):
            raise InputError(
                f"-validation {self._fraction} of {len(examples)} lines "
                "leaves no training or no validation lines"
            )
        rng = np.random.default_rng(self._options.seed % 2**64)
        is_held_out = rng.permutation(len(examples)) < count
        if group_duplicates:
            is_group_held_out = is_held_out[examples.find_originals()]
            if 0 < (group_count := int(is_group_held_out.sum())) < len(examples):
                is_held_out, count = is_group_held_out, group_count
        text, targets = examples[is_held_out].as_text(), examples[is_held_out].get_targets()
        self._chunks = [TextChunk(text, "the held-out lines", 1, True, targets=targets)]
        logger.info(f"Holding out {count:,} lines for validation")
        return examples[~is_held_out]

    def fit_decisions(self, weights: Weights, are_examples_biased: bool) -> Weights:
        # Under -continue, the old model may have been trained on the held-out lines.
        if self._fraction and (are_examples_biased or self._options.continueFrom):
            return weights
        return fit_missing_decisions(weights, self._chunks)

    def compute_crc(self) -> int:
        """Return a checksum of the split and of what selects the best epoch. A validation file
        without `patience` only logs scores, so the result is then 0."""
        if not (self._fraction or self._options.patience):
            return 0
        crc = zlib.crc32(b"%d" % self._options.patience)
        for chunk in self._chunks:
            crc = zlib.crc32(chunk.data, crc)
            if chunk.targets and chunk.targets.values is not None:
                crc = chunk.targets.update_crc(crc)
        return crc

    def _evaluate(self, weights: Weights) -> tuple[float, str]:
        """Return the score to maximize, and the metrics to log."""
        if weights.options.task is REGRESSION:
            errors = evaluate_regressor(Regressor(Embedder(weights)), self._chunks)
            return -errors.rmse, f"Pearson {errors.pearson:.4f}  RMSE {errors.rmse:.4g}"
        scores = evaluate_weights(weights, self._chunks)
        score = scores.macro_f1 if self._options.classWeight == "balanced" else scores.accuracy
        return score, f"P@1 {scores.accuracy:.4f}  macro-F1 {scores.macro_f1:.4f}"

    def should_stop(self, trainer: Trainer, epoch: int) -> bool:
        """Validate the weights at the end of `epoch`. Repeating the call changes no state."""
        options, (score, summary) = self._options, self._evaluate(trainer.export_weights())
        logger.info(f"Epoch {epoch}: validation {summary}")
        if not options.patience:
            return False
        if self.best is None or score > self.best.score:
            self.best = BestEpoch(epoch, score, trainer.export_weights(copy=True))
        return epoch - self.best.epoch >= options.patience
