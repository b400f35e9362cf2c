"""Stochastic gradient descent for the linear classifier.

    x_f = tf_f * g_f / |x|, over the features f of an example
    scores = sum_f x_f * W_f
    W_f += learning_rate * x_f * errors / sqrt(A_f), after A_f += x_f ** 2 * |errors| ** 2

which is AdaGrad (Duchi et al. 2011) with one accumulator A for each row. `errors` is minus the
loss's gradient with respect to the scores.
"""

import math

from ftkit.kernels.linear.rows import ACCUMULATOR, ENERGY, LABELS, RECORD_SLOTS, WEIGHTS, LinearRows
from ftkit.kernels.linear.terms import SparseRows, TermMatrix
from ftkit.kernels.native import F32, I32, LANES, U8, Matrix, Struct, inline, kernel, noinline
from ftkit.kernels.native.primitives import (
    get_address,
    load,
    maximum,
    prefetch,
    splat,
    store,
)
from ftkit.kernels.rng import RANDOM_RANGE, extract_random_bits, hash_counter, step_lcg
from ftkit.kernels.sparse import sum_weighted_strip
from ftkit.kernels.term_counts import TERM_FREQUENCIES
from ftkit.kernels.vector_ops import (
    add_scaled,
    apply_softmax,
    copy_unpadded,
    dot,
    fill,
    for_each_strip,
    prefetch_row,
    set_scaled,
)
from ftkit.tasks import Loss

MIN_ERROR = 0.02  # an example whose errors have a smaller norm updates nothing
PREFETCH_DISTANCE = 24  # records; with candidates, an example has too many to prefetch at once


class LinearProblem(Struct):
    """The examples and the weights, shared by all threads."""

    matrix: TermMatrix
    targets: SparseRows  # each example's labels and their target values
    example_weights: F32
    inverse_norms: F32  # 1 / |x| of each example
    rows: LinearRows
    label_count: int
    loss: int
    margin: float  # softmax subtracts it from the gold labels' scores
    dropout: float  # the probability of omitting a term, with all its features


class LinearWorkspace(Struct):
    """One thread's scratch space. Vectors over labels have a further element for unused slots."""

    dense_rows: I32  # those of the current example, with LANES spare elements, as are the next 3
    dense_values: F32  # tf / |x| of each
    records: I32
    record_values: F32
    dense_count: int
    record_count: int
    scores: F32
    errors: F32
    # With no dense rows, the loss is computed only over the labels in the example's records.
    candidates: I32  # empty otherwise
    candidate_count: int
    is_candidate: U8  # for each label; zero between examples
    candidate_scores: F32
    candidate_errors: F32
    gold_indices: I32
    rng_state: int


@inline
def _append_rows(source: I32, value: float, rows: I32, values: F32) -> None:
    """Copy whole vectors, overrunning `len(source)`. Most lists need only the unconditional one."""
    store(rows, 0, load(source, 0))
    store(values, 0, splat(value))
    for offset in range(LANES, len(source), LANES):
        store(rows, offset, load(source, offset))
        store(values, offset, splat(value))


@noinline
def _list_rows(
    problem: LinearProblem, workspace: LinearWorkspace, example: int, dropout: float
) -> None:
    """List the dense rows and records of an example's terms, and prefetch them."""
    matrix, rows = problem.matrix, problem.rows
    scale, threshold = problem.inverse_norms[example] / (1 - dropout), int(dropout * RANDOM_RANGE)
    dense_count = record_count = 0
    state = workspace.rng_state
    for entry in range(matrix.offsets[example], matrix.offsets[example + 1]):
        state = step_lcg(state)
        if extract_random_bits(state) < threshold:
            continue
        term, value = matrix.terms[entry], TERM_FREQUENCIES[matrix.counts[entry]] * scale
        span = rows.term_spans[term]
        dense, records = rows.term_rows[span[0] : span[1]], rows.term_rows[span[2] : span[3]]
        _append_rows(
            dense, value, workspace.dense_rows[dense_count:], workspace.dense_values[dense_count:]
        )
        _append_rows(
            records, value, workspace.records[record_count:], workspace.record_values[record_count:]
        )
        dense_count, record_count = dense_count + len(dense), record_count + len(records)
    workspace.dense_count, workspace.record_count, workspace.rng_state = (
        dense_count,
        record_count,
        state,
    )
    for i in range(
        min(record_count, PREFETCH_DISTANCE) if len(workspace.candidates) else record_count
    ):
        prefetch(get_address(rows.records[workspace.records[i]]))
    for i in range(dense_count):
        prefetch(get_address(rows.dense[workspace.dense_rows[i]]))


@noinline
def _compute_scores(rows: LinearRows, workspace: LinearWorkspace) -> None:
    """Set `workspace.scores`. With candidates, it must be zero on entry."""
    scores, count = workspace.scores, workspace.dense_count
    if len(workspace.candidates) == 0:
        dense = scores, rows.dense, workspace.dense_rows[:count], workspace.dense_values
        for_each_strip(sum_weighted_strip, len(scores), dense)
    for i in range(workspace.record_count):
        record, labels = (
            rows.records[workspace.records[i]],
            rows.record_labels[workspace.records[i]],
        )
        value = workspace.record_values[i]
        for slot in range(RECORD_SLOTS):
            scores[labels[LABELS + slot]] += value * record[WEIGHTS + slot]


@noinline
def _compute_errors(
    problem: LinearProblem, example: int, scores: F32, errors: F32, count: int, gold: I32
) -> None:
    """Set `errors` from the first `count` scores, in which `gold` indexes the example's labels.

    Softmax with a margin (Gimpel and Smith 2010): targets - softmax(scores - margin * targets).
    One-vs-all with the squared hinge loss, where scores are offset so that 0 means "no":
    target * max(2 - score, 0) - (1 - target) * max(score, 0).
    """
    targets = problem.targets.values[problem.targets.offsets[example] :]
    if problem.loss == Loss.SOFTMAX:
        set_scaled(errors, scores, 1)
        total = 0.0
        for i in range(len(gold)):
            errors[gold[i]] -= problem.margin * targets[i]
            total += targets[i]
        apply_softmax(errors, count)
        set_scaled(errors, errors, -total)
        for i in range(len(gold)):
            errors[gold[i]] += targets[i]
    else:
        for offset in range(0, len(errors), LANES):
            store(errors, offset, 0 - maximum(load(scores, offset), 0))
        for i in range(len(gold)):
            errors[gold[i]] += targets[i] * (max(2 - scores[gold[i]], 0) - errors[gold[i]])


@inline
def _add_candidate(candidates: I32, is_candidate: U8, count: int, label: int) -> int:
    candidates[count] = label
    is_new = is_candidate[label] == 0
    is_candidate[label] = 1
    return count + is_new


@noinline
def _compute_candidate_errors(
    problem: LinearProblem, workspace: LinearWorkspace, example: int, gold: I32
) -> F32:
    """As `_compute_scores` and `_compute_errors`, in time independent of the label count. Every
    label that is not a candidate has the score 0, so under softmax they act as one with the score
    ln(their count). Sets `workspace.errors` for the candidates, and returns those errors."""
    candidates, is_candidate, sums = workspace.candidates, workspace.is_candidate, workspace.scores
    records, labels, count = problem.rows.records, problem.rows.record_labels, 0
    is_candidate[problem.label_count] = 1  # the label of unused slots
    for i in range(len(gold)):
        workspace.gold_indices[i] = count
        count = _add_candidate(candidates, is_candidate, count, gold[i])
    for i in range(workspace.record_count):
        later = min(i + PREFETCH_DISTANCE, workspace.record_count - 1)
        prefetch(get_address(records[workspace.records[later]]))
        record, value = workspace.records[i], workspace.record_values[i]
        for slot in range(RECORD_SLOTS):
            label = labels[record, LABELS + slot]
            sums[label] += value * records[record, WEIGHTS + slot]
            count = _add_candidate(candidates, is_candidate, count, label)
    scores = workspace.candidate_scores
    errors = workspace.candidate_errors[: (count + LANES) & -LANES]
    fill(scores[: len(errors)], 0)
    for i in range(count):
        label = candidates[i]
        scores[i], sums[label], is_candidate[label] = sums[label], 0, 0
    if problem.loss == Loss.SOFTMAX:
        scores[count] = math.log(problem.label_count - count + 1e-9)
    _compute_errors(
        problem, example, scores, errors, count + 1, workspace.gold_indices[: len(gold)]
    )
    for i in range(count):
        workspace.errors[workspace.candidates[i]] = errors[i]
    workspace.candidate_count = count
    return errors


@inline
def _get_step(state: F32, value: float, squared_error: float) -> float:
    """Update a row's accumulator, and return the factor of the errors in its weights' step."""
    accumulator = state[ACCUMULATOR] + state[ENERGY] * value * value * squared_error
    state[ACCUMULATOR] = accumulator
    return state[ENERGY] * value / math.sqrt(accumulator)


@inline
def update_dense_row(
    rows: LinearRows, row: int, value: float, errors: F32, squared_error: float, rate: float
) -> None:
    step = _get_step(rows.dense_state[row], value, squared_error)
    add_scaled(rows.dense[row], errors, step * rate)


@inline
def update_record(
    rows: LinearRows, index: int, value: float, errors: F32, squared_error: float, rate: float
) -> None:
    record, labels = rows.records[index], rows.record_labels[index]
    step = _get_step(record, value, squared_error) * rate
    for slot in range(RECORD_SLOTS):
        record[WEIGHTS + slot] += step * errors[labels[LABELS + slot]]


@noinline
def _update_rows(
    rows: LinearRows, workspace: LinearWorkspace, squared_error: float, learning_rate: float
) -> None:
    errors = workspace.errors
    for i in range(workspace.dense_count):
        row, value = workspace.dense_rows[i], workspace.dense_values[i]
        update_dense_row(rows, row, value, errors, squared_error, learning_rate)
    for i in range(workspace.record_count):
        index, value = workspace.records[i], workspace.record_values[i]
        update_record(rows, index, value, errors, squared_error, learning_rate)


@inline
def _get_terms(matrix: TermMatrix, examples: I32, index: int) -> I32:
    example = examples[min(index, len(examples) - 1)]
    return matrix.terms[matrix.offsets[example] : matrix.offsets[example + 1]]


@noinline
def _prefetch_terms(problem: LinearProblem, examples: I32) -> None:
    """Prefetch each link of the chain from a later example to its rows, one example apart."""
    matrix, rows = problem.matrix, problem.rows
    prefetch(get_address(matrix.offsets[examples[min(4, len(examples) - 1)] :]))
    prefetch_row(_get_terms(matrix, examples, 3))
    later, sooner = _get_terms(matrix, examples, 2), _get_terms(matrix, examples, 1)
    for i in range(len(later)):
        prefetch(get_address(rows.term_spans[later[i]]))
    for i in range(len(sooner)):
        prefetch(get_address(rows.term_rows[rows.term_spans[sooner[i], 0] :]))


@inline
def compute_example_errors(
    problem: LinearProblem, workspace: LinearWorkspace, examples: I32
) -> float:
    """List the rows of `examples[0]`, set `workspace.errors`, and return their squared norm.
    The following examples are prefetched."""
    targets, example = problem.targets, examples[0]
    _prefetch_terms(problem, examples)
    _list_rows(problem, workspace, example, problem.dropout)
    gold = targets.columns[targets.offsets[example] : targets.offsets[example + 1]]
    errors = workspace.errors
    if len(workspace.candidates):
        errors = _compute_candidate_errors(problem, workspace, example, gold)
    else:
        _compute_scores(problem.rows, workspace)
        _compute_errors(problem, example, workspace.scores, errors, problem.label_count, gold)
    workspace.errors[problem.label_count] = 0  # so that unused slots stay zero
    return dot(errors, errors)


@kernel
def train_examples(
    problem: LinearProblem,
    workspace: LinearWorkspace,
    examples: I32,
    first_rate: float,
    last_rate: float,
    seed: int,
) -> None:
    """Take a step for each of `examples`, with a rate that changes linearly."""
    workspace.rng_state = hash_counter(seed, 0)
    for i in range(len(examples)):
        squared_error = compute_example_errors(problem, workspace, examples[i:])
        weight = problem.example_weights[examples[i]]
        if squared_error > MIN_ERROR**2:
            rate = first_rate + (last_rate - first_rate) * i / len(examples)
            _update_rows(problem.rows, workspace, squared_error * weight * weight, rate * weight)


@kernel
def score_examples(
    problem: LinearProblem, workspace: LinearWorkspace, examples: I32, out: Matrix
) -> None:
    """Set `out`, of shape (len(examples), label_count), to the examples' scores."""
    for i in range(len(examples)):
        _list_rows(problem, workspace, examples[i], 0)
        _compute_scores(problem.rows, workspace)
        copy_unpadded(out[i], workspace.scores)
        fill(workspace.scores, 0)
