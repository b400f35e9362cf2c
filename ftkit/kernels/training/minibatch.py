"""The output layer, and a minibatch of examples that updates it: one example per SIMD lane."""

from ftkit.kernels.native import F32, I32, Matrix, Struct, inline
from ftkit.kernels.native.primitives import Vector, bitcast_to_int, load, store
from ftkit.kernels.prefetch import PrefetchQueue
from ftkit.kernels.rng import RANDOM_RANGE, extract_random_bits, hash_counter
from ftkit.kernels.training.row_copies import RowCopies

EPSILON = 1e-30


class OutputLayer(Struct):
    """The output layer, shared by all threads."""

    loss: int  # a `Loss`
    matrix: Matrix  # (output_count, padded_dim)
    negatives: I32  # rows in sampling order, each with a frequency proportional to sqrt(count)
    negative_count: int  # negatives shared by the examples of a minibatch
    new_negative_count: int  # those that the previous minibatch did not use; the rest are in cache
    negative_weight: float  # neg / negative_count
    rejection_correction: F32  # 1 / (1 - P(negative = row)): a target is not its own negative
    parents: I32  # for each Huffman node, 2 * its parent's row + its code bit; -1 at the root
    positive_scales: F32  # one-vs-all: the weight of each row's y = 1 outcomes; empty if all 1
    adagrad_accumulator: F32  # each row's sum of squared gradient norms; empty for SGD
    lr_multiplier: float  # this layer's learning rate over the input layer's
    thread_count: int
    # For each row, the expected number of concurrent minibatches that use it, given that one does.
    row_contention: F32  # empty for 1 or 2 threads
    # In a deterministic step each thread has its own layer, whose `matrix` and
    # `adagrad_accumulator` are those of `copies`, and its active rows are slots.
    copies: RowCopies


class RowOrder(Struct):
    """Scratch space for sorting the active rows. The first two arrays are in activation order."""

    rows: I32
    lane_masks: I32
    unshared_indices: I32  # of the rows that one example uses
    shared_indices: I32  # of the others
    sorted_indices: I32  # `shared_indices`, by the sum of their first and last lane
    key_offsets: I32  # (2 * LANES,) for the counting sort


class Minibatch(Struct):
    """One thread's examples and scratch space. The active rows are the output rows they use."""

    output: OutputLayer
    dim: int
    size: int  # lanes in use
    # An example's step is clipped to a first-order loss decrease of `max_loss_decrease +
    # max_decrease_per_error * squared_errors`. If both are 0, it is not clipped.
    max_loss_decrease: float
    max_decrease_per_error: float
    identity_indices: I32  # arange(LANES)
    hidden: Matrix  # in: (LANES, padded_dim)
    example_weights: F32  # in: (LANES,)
    input_step_scales: F32  # in: (LANES,) the change in `hidden` per unit of rate * `gradient`
    targets: I32  # in: (max_target_count,) word or label ids
    target_weights: Matrix  # in: (max_target_count, LANES)
    gradient: Matrix  # out: (LANES, padded_dim) -d loss / d hidden
    squared_errors: F32  # out: (LANES,) summed over the active rows
    hidden_transposed: Matrix  # (padded_dim, LANES)
    squared_norms: F32  # (LANES,) of `hidden`
    active_rows: I32  # (max_active_count + STRIP,)
    active_count: int
    active_slots: I32  # a direct-mapped table from row to index in `active_rows`; 2^k entries
    lane_masks: I32  # (max_active_count + STRIP,) a bit for each example that uses the row
    row_order: RowOrder
    positive_weights: Matrix  # (max_active_count, LANES) the weight of the outcome y = 1
    total_weights: Matrix  # same shape: of y = 1 and y = 0
    curvature: Matrix  # same shape: d^2 loss / d logit^2
    errors: Matrix  # (max_active_count + STRIP, LANES) logits, then -d loss / d logit
    negative_offset: int  # into `output.negatives`
    prefetch_queue: PrefetchQueue
    track_loss: bool  # logarithms are slow, so only a sample of the minibatches adds to `loss_sum`
    scratch: F32  # (2 * LANES,)
    loss_sum: float
    loss_weight: float
    step_count: int  # example steps that were subject to clipping
    clipped_step_count: int  # those clipped to less than a quarter
    completed_chunks: int


@inline
def add_lanes(matrix: Matrix, row: int, value: Vector) -> None:
    """`matrix[row] += value`, for a matrix of LANES columns."""
    store(matrix[row], 0, load(matrix[row], 0) + value)


@inline
def sample_uniform(batch: Minibatch, stream: int) -> float:
    """Return a sample from [0, 1), seeded by `stream` and the bits of the first squared norm."""
    seed = bitcast_to_int(batch.squared_norms[0])
    return extract_random_bits(hash_counter(seed, stream)) / RANDOM_RANGE
