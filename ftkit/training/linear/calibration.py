"""Fit a `Calibration` to held-out scores, by minimizing the weighted log-loss.

Scores and targets have the shape (example_count, label_count). A Gaussian prior keeps the
parameters finite when the examples are few or separable.
"""

from collections.abc import Callable

import numpy as np

from ftkit.model.calibration import Calibration, compute_spreads

MAX_ITERATIONS = 30
TOLERANCE = 0.05  # nats of expected decrease, over all examples
MAX_SAMPLED_SCORES = 100_000  # of labels that are neither gold nor scored above 0
LABEL_DEVIATIONS = np.array([0.3, 0.6])  # of a label's own logit at TYPICAL_SOFTSIGN, and slope
LABEL_ITERATIONS = 3
TYPICAL_SOFTSIGN = 0.25  # centers the scores, so that a label's two parameters are independent
MIN_SLOPE = 0.1  # uninformative scores can give a negative slope, which would invert the model
TYPICAL_SPREAD = 8.0  # centers the softmax's second parameter, so that the two are independent
AFFINE_LABEL_COUNT = 5

type Objective = Callable[[np.ndarray], tuple[float, np.ndarray, np.ndarray]]


def _minimize(objective: Objective, means: list[float], deviations: list[float]) -> np.ndarray:
    """Newton's method with step halving. `objective` returns a loss, gradient and Hessian."""
    precisions = np.array(deviations) ** -2.0

    def evaluate(parameters: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        (loss, gradient, hessian), offsets = objective(parameters), parameters - means
        return (
            loss + precisions @ offsets**2 / 2,
            gradient + precisions * offsets,
            hessian + np.diag(precisions),
        )

    parameters, fraction = np.array(means), 1.0
    loss, gradient, hessian = evaluate(parameters)
    for _ in range(MAX_ITERATIONS):
        step = fraction * np.linalg.solve(hessian, gradient)
        if not gradient @ step > TOLERANCE:
            break
        if (result := evaluate(parameters - step))[0] < loss:
            parameters, fraction, (loss, gradient, hessian) = parameters - step, 1.0, result
        else:
            fraction /= 2
    return parameters


def fit_softmax(
    scores: np.ndarray, targets: np.ndarray, weights: np.ndarray, priors: np.ndarray | None = None
) -> Calibration:
    """Temperature scaling (Guo et al. 2017), where the logarithm of the inverse temperature t is
    linear in that of the spread. An example's loss has the derivatives E[score] - gold score and
    Var[score] in t; the Hessian is the Gauss-Newton approximation."""
    features = np.stack([np.ones(len(scores)), np.log(compute_spreads(scores) / TYPICAL_SPREAD)])
    scores = scores - scores.max(axis=1, keepdims=True)
    weights = weights * (totals := targets.sum(axis=1))
    gold_scores = np.vecdot(targets, scores) / totals

    def objective(parameters: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        scales = np.exp((parameters @ features).clip(-20, 20))
        powers = np.exp((scores * scales.astype(np.float32)[:, None]).clip(-40))
        sums = powers.sum(axis=1)
        powers *= scores
        means = powers.sum(axis=1) / sums
        variances = (np.vecdot(powers, scores) / sums - means**2).clip(0)
        gradient = features @ (weights * scales * (means - gold_scores))
        hessian = features * (weights * scales**2 * variances) @ features.T
        return weights @ (np.log(sums) - scales * gold_scores), gradient, hessian

    log_scale, exponent = _minimize(objective, means=[-0.35, -0.4], deviations=[0.5, 0.2])
    exponent = max(exponent, -0.9)  # below -1, larger scores would give smaller logits
    scale = np.exp(log_scale) / TYPICAL_SPREAD**exponent
    log_priors = np.zeros(scores.shape[1], np.float32) if priors is None else np.log(priors)
    return Calibration(float(scale), float(exponent), log_priors - log_priors.max())


def fit_sigmoid(
    scores: np.ndarray, targets: np.ndarray, weights: np.ndarray, label_counts: np.ndarray
) -> Calibration:
    """Platt scaling (Platt 1999) of softsign(score) for each label, with a hierarchical prior.

    The intercept and the slope are first fitted as linear functions of log(label count). Each
    label then departs from those values as far as its own examples support.
    """
    stride, label_count = scores.size // MAX_SAMPLED_SCORES + 1, scores.shape[1]
    is_sampled = (is_hard := (scores > 0) | (targets > 0)).copy()
    is_sampled[::stride] = True
    rows, labels = np.nonzero(is_sampled)
    weights = (weights[rows] * np.where(is_hard[is_sampled], 1, stride)).astype(np.float32)
    scores, targets = scores[is_sampled], targets[is_sampled]
    inputs = scores / (1 + np.abs(scores)) - TYPICAL_SOFTSIGN

    def evaluate_labels(parameters: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        """Return the loss, and each label's gradient and Hessian in its intercept and slope."""
        intercepts, slopes = parameters.T.astype(np.float32)
        logits = (intercepts[labels] + slopes[labels] * inputs).clip(-30, 30)
        odds = np.exp(logits)
        probabilities = odds / (1 + odds)
        errors = weights * (probabilities - targets)
        curvatures = weights * probabilities / (1 + odds)
        terms = errors, errors * inputs, curvatures, curvatures * inputs, curvatures * inputs**2
        sums = np.column_stack([np.bincount(labels, term, label_count) for term in terms])
        loss = (weights * (np.log1p(odds) - targets * logits)).sum(dtype=float)
        return loss, sums[:, :2], sums[:, [[2, 3], [3, 4]]]

    log_counts = np.log(label_counts := np.maximum(label_counts, 1))
    log_counts -= np.average(log_counts, weights=label_counts)
    design = np.column_stack([np.ones(label_count), log_counts])

    def objective(coefficients: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        loss, gradients, hessians = evaluate_labels(design @ coefficients.reshape(2, 2))
        hessian = np.einsum("la,lb,lij->aibj", design, design, hessians).reshape(4, 4)
        return loss, (design.T @ gradients).ravel(), hessian

    coefficients = _minimize(objective, means=[-2, 12, 0.2, -1.2], deviations=[1.5, 4, 0.3, 1])
    parameters, precisions = (means := design @ coefficients.reshape(2, 2)), LABEL_DEVIATIONS**-2
    for _ in range(LABEL_ITERATIONS):
        _, gradients, hessians = evaluate_labels(parameters)
        gradients += precisions * (parameters - means)
        steps = np.linalg.solve(hessians + np.diag(precisions), gradients[..., None])[..., 0]
        parameters = parameters - steps.clip(-1, 1)
    slopes = np.maximum(parameters[:, 1], MIN_SLOPE)
    biases = parameters[:, 0] - slopes * TYPICAL_SOFTSIGN
    return Calibration(1.0, 0.0, biases.astype(np.float32), slopes.astype(np.float32))


def fit_affine(
    scores: np.ndarray, targets: np.ndarray, weights: np.ndarray, is_softmax: bool
) -> tuple[float, float]:
    """Return `scale` and `bias` for logits = scale * scores + bias, which fastText can compute.

    The scores may have any unit. A sigmoid cannot fit both tails of the hinge's scores, so it is
    fitted to each example's top labels, where thresholds matter.
    """
    unit = max(float(np.ptp(scores, axis=1).mean()), 1e-6)
    scores = scores / unit
    if not is_softmax:
        labels = scores.argsort(axis=1)[:, -AFFINE_LABEL_COUNT:]
        scores, targets = (np.take_along_axis(array, labels, 1) for array in (scores, targets))

    def evaluate_softmax(parameters: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        gold_scores, totals = np.vecdot(targets, scores), targets.sum(axis=1)
        logits = float(parameters[0]) * scores
        log_sums = np.logaddexp.reduce(logits, axis=1)
        products = np.exp(logits - log_sums[:, None]) * scores
        means = products.sum(axis=1)
        loss = weights @ (totals * log_sums - parameters[0] * gold_scores)
        curvature = (weights * totals) @ (np.vecdot(products, scores) - means**2)
        return loss, np.array([weights @ (totals * means - gold_scores)]), np.array([[curvature]])

    def evaluate_sigmoid(parameters: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        inputs = np.stack([scores.ravel(), np.ones(scores.size)])
        pair_weights, logits = weights.repeat(scores.shape[1]), parameters @ inputs
        probabilities = np.exp(logits - (log_sums := np.logaddexp(logits, 0)))
        loss = pair_weights @ (log_sums - targets.ravel() * logits)
        gradient = inputs @ (pair_weights * (probabilities - targets.ravel()))
        curvatures = pair_weights * probabilities * (1 - probabilities)
        return loss, gradient, inputs * curvatures @ inputs.T

    if is_softmax:
        scale, bias = *_minimize(evaluate_softmax, means=[3], deviations=[3]), 0
    else:
        scale, bias = _minimize(evaluate_sigmoid, means=[4, -2], deviations=[4, 2])
    return max(float(scale), MIN_SLOPE) / unit, float(bias)
