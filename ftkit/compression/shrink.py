"""`shrink`: plan a smaller model, build it within the budget, and measure what it lost."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from ftkit import formats
from ftkit.compression.classifiers import ClassifierShrinker
from ftkit.compression.comparison import compare_predictions, compare_vectors
from ftkit.compression.linear import LinearShrinker
from ftkit.compression.vectors import VectorShrinker
from ftkit.errors import OptionError
from ftkit.log import logger
from ftkit.model.weights import Weights
from ftkit.options.shrink import REHASHING_METHODS, ShrinkOptions
from ftkit.tasks import REGRESSION
from ftkit.text.sources import TextChunk
from ftkit.training.decisions import (
    drop_predictions,
    fit_missing_decisions,
    has_predictions,
    log_dropped_predictions,
)
from ftkit.training.early_stopping import compute_validation_score, read_held_out

MAX_ATTEMPTS = 6
MAX_DECISION_FRACTION = 0.1  # of the budget, for refitted decision parameters


def _build_within_budget(build: Callable[[int], Weights], budget: int, format: str) -> Weights:
    """`build` estimates the size, so after an overshoot it gets a target lower by that much."""
    target_bytes = budget
    for _ in range(MAX_ATTEMPTS):
        small = build(target_bytes)
        if (size := formats.compute_size(small, format)) <= budget:
            return small
        target_bytes -= size - budget + budget // 200 + 64
    raise OptionError(f"the smallest such model is {size:,} bytes; raise -budget")


def read_validation(weights: Weights, options: ShrinkOptions) -> list[TextChunk] | None:
    """Read `options.validation` once, since it may be a pipe or an iterator."""
    if options.validation is None:
        return None
    if not weights.options.task.is_supervised:
        raise OptionError("-validation is for classifiers; this model holds word vectors")
    return read_held_out(options.validation, weights.options.with_input_options(options))


def shrink_model(
    weights: Weights, options: ShrinkOptions, validation: list[TextChunk] | None = None
) -> Weights:
    """Return a smaller model that `options.format`, by default ftkit's, can hold."""
    format = formats.resolve_format(
        weights.options, options.format, "the model", options.prenormalized
    )
    weights.verify_checksums()
    weights = replace(weights, checkpoint_state={})
    if weights.options.task.is_supervised and options.method in REHASHING_METHODS:
        raise OptionError("a classifier's word n-grams cannot be rehashed; use -method select")
    if weights.linear:
        build = LinearShrinker(weights, options, validation).build_model
    elif weights.options.task.is_supervised:
        build = ClassifierShrinker(drop_predictions(weights), options, validation).build_model
    else:
        build = VectorShrinker(weights, options).build_model

    def build_with_decisions(budget: int | None) -> Weights:
        small = build(budget)
        fitted = fit_missing_decisions(small, validation if format == "ftkit" else None)
        if fitted is small or options.budget is None:
            return fitted
        added_bytes = formats.compute_size(fitted, format) - formats.compute_size(small, format)
        if added_bytes <= MAX_DECISION_FRACTION * options.budget:
            return fitted
        return small

    if options.budget is None:
        small = build_with_decisions(None)
    else:
        small = _build_within_budget(build_with_decisions, options.budget, format)
    if options.budget and validation and has_predictions(weights) and not has_predictions(small):
        logger.info(
            "-validation was too small, or its held-out predictions exceeded 10% of -budget"
        )
    log_dropped_predictions(weights, small)
    return small


def measure_loss(old: Weights, new: Weights, validation: list[TextChunk] | None) -> dict[str, Any]:
    if not old.options.task.is_supervised:
        return compare_vectors(old, new)
    report = compare_predictions(old, new)
    if validation is not None:
        metric = "rmse" if old.options.task is REGRESSION else "accuracy"
        report[f"{metric}_before"] = abs(compute_validation_score(old, validation))
        report[f"{metric}_after"] = abs(compute_validation_score(new, validation))
    return report
