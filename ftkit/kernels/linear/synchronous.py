"""Deterministic steps of the linear classifier. The shards compute their examples' errors from the
same weights, and the merge then takes each row's AdaGrad steps in the order of the examples."""

from ftkit.kernels.linear.sgd import (
    MIN_ERROR,
    LinearProblem,
    LinearWorkspace,
    compute_example_errors,
    update_dense_row,
    update_record,
)
from ftkit.kernels.native import I32, Struct, inline, kernel, noinline
from ftkit.kernels.native.primitives import get_address, prefetch
from ftkit.kernels.rng import hash_counter
from ftkit.kernels.task_queue import TaskQueue, run_tasks
from ftkit.kernels.update_queue import (
    DELTA,
    ROW,
    UpdateQueue,
    allocate_delta,
    begin_shard,
    collect_updates,
    defer_update,
    get_scale,
    get_squared_norm,
    publish_updates,
)
from ftkit.kernels.vector_ops import set_scaled

SHARD_EXAMPLES = 16
PREFETCH_DISTANCE = 24  # in updates


class LinearSteps(Struct):
    """The work of a run of steps, shared by all threads."""

    problem: LinearProblem
    examples: I32
    first_rate: float
    last_rate: float
    seed: int


@noinline
def _defer_updates(
    workspace: LinearWorkspace, queue: UpdateQueue, squared_error: float, learning_rate: float
) -> None:
    """Defer the current example's updates. Record r has the row id ~r."""
    delta = allocate_delta(queue)
    if len(workspace.candidates):
        for i in range(workspace.candidate_count):
            label = workspace.candidates[i]
            delta[label] = workspace.errors[label] * learning_rate
    else:
        set_scaled(delta, workspace.errors, learning_rate)
    for i in range(workspace.dense_count):
        defer_update(queue, workspace.dense_rows[i], workspace.dense_values[i], squared_error)
    for i in range(workspace.record_count):
        defer_update(queue, ~workspace.records[i], workspace.record_values[i], squared_error)


@inline
def _train_shard(
    step: int, shard: int, steps: LinearSteps, workspace: LinearWorkspace, queue: UpdateQueue
) -> None:
    problem, examples = steps.problem, steps.examples
    start = (step * len(queue.offsets) + shard) * SHARD_EXAMPLES
    workspace.rng_state = hash_counter(steps.seed, start)
    begin_shard(queue, shard)
    for i in range(start, min(start + SHARD_EXAMPLES, len(examples))):
        squared_error = compute_example_errors(problem, workspace, examples[i:])
        if squared_error > MIN_ERROR**2:
            weight = problem.example_weights[examples[i]]
            rate = steps.first_rate + (steps.last_rate - steps.first_rate) * i / len(examples)
            _defer_updates(workspace, queue, squared_error * weight * weight, rate * weight)
    publish_updates(queue, shard)


@inline
def _merge_partition(
    partition: int, steps: LinearSteps, workspace: LinearWorkspace, queue: UpdateQueue
) -> None:
    rows, updates = steps.problem.rows, collect_updates(queue, partition)
    for i in range(len(updates)):
        later = updates[min(i + PREFETCH_DISTANCE, len(updates) - 1), ROW]
        prefetch(get_address(rows.records[~later] if later < 0 else rows.dense[later]))
        row, errors = updates[i, ROW], queue.deltas[updates[i, DELTA]]
        value, squared_error = get_scale(updates[i]), get_squared_norm(updates[i])
        if row < 0:
            update_record(rows, ~row, value, errors, squared_error, 1.0)
        else:
            update_dense_row(rows, row, value, errors, squared_error, 1.0)


@kernel
def train_linear_steps(
    tasks: TaskQueue, steps: LinearSteps, workspace: LinearWorkspace, queue: UpdateQueue
) -> None:
    """Run one thread's tasks, as in `run_tasks`."""
    run_tasks(tasks, _train_shard, _merge_partition, (steps, workspace, queue))
