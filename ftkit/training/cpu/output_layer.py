"""Create the output layer's sampling tables, and each thread's minibatch."""

import numpy as np

from ftkit.kernels.native import LANES, STRIP, allocate_aligned
from ftkit.kernels.prefetch import create_prefetch_queue
from ftkit.kernels.training.minibatch import Minibatch, OutputLayer, RowOrder
from ftkit.kernels.training.row_copies import RowCopies
from ftkit.model.tree import build_tree_parents, iterate_tree_levels
from ftkit.options import Options
from ftkit.tasks import Loss

NEGATIVE_SLOTS_PER_ROW = 16  # in the table of negatives, for a row of average probability
MAX_NEGATIVE_COUNT = 256
NEGATIVE_REUSE_COUNT = 2  # consecutive minibatches that use each negative
PREFETCH_QUEUE_SIZE = 4096
MAX_ACTIVE_SLOTS = 4096
REJECTION_CORRECTION_ROWS = 1024  # rarer rows use the last row's correction, which is almost 1


def _build_negative_table(probabilities: np.ndarray, seed: int) -> np.ndarray:
    """Return row ids with frequencies proportional to `probabilities`. A row's occurrences are
    stratified over the table, so that any window of it is a low-variance sample."""
    size = max(NEGATIVE_SLOTS_PER_ROW * len(probabilities), 1 << 14)
    rng = np.random.default_rng(seed % 2**64)
    ends = np.ceil(probabilities.cumsum() * size - 0.5).astype(np.int64)
    slot_counts = np.diff(ends, prepend=0)
    rows = np.repeat(np.arange(len(probabilities), dtype=np.int32), slot_counts)
    strata = np.arange(len(rows)) - np.repeat(ends - slot_counts, slot_counts)
    positions = (strata + rng.random(len(rows), np.float32)) / slot_counts[rows]
    return np.sort((positions * 2**30).astype(np.int64) << 32 | rows).astype(np.int32)


def create_output_layer(
    matrix: np.ndarray,
    options: Options,
    counts: np.ndarray,
    tree_counts: np.ndarray,
    targets_per_example: float,
) -> OutputLayer:
    """`counts` are the targets' frequencies in this corpus; `tree_counts` are the vocabulary's,
    which define the Huffman tree."""
    no_integers, no_floats = np.empty(0, np.int32), np.empty(0, np.float32)
    output = OutputLayer(
        loss=options.loss_type,
        matrix=matrix,
        negatives=no_integers,
        negative_count=0,
        new_negative_count=0,
        negative_weight=0,
        rejection_correction=no_floats,
        parents=no_integers,
        positive_scales=no_floats,
        adagrad_accumulator=no_floats,
        lr_multiplier=1,
        thread_count=1,
        row_contention=no_floats,
        copies=RowCopies(shared_matrix=matrix),  # type: ignore[call-arg]
    )
    if options.loss_type == Loss.HS:
        output.parents = build_tree_parents(tree_counts)
    elif options.loss_type == Loss.NS:
        probabilities = np.sqrt(counts) / np.sqrt(counts).sum()
        output.negatives = _build_negative_table(probabilities, options.seed)
        acceptance = np.maximum(1 - probabilities[:REJECTION_CORRECTION_ROWS], 1e-6)
        output.rejection_correction = (1 / acceptance).astype(np.float32)
        # Sharing fewer negatives than one example would sample for itself lowers quality.
        negative_count = round(options.neg * targets_per_example / 8) * 8
        output.negative_count = min(max(negative_count, LANES), MAX_NEGATIVE_COUNT)
        output.new_negative_count = output.negative_count // NEGATIVE_REUSE_COUNT
        output.negative_weight = options.neg / output.negative_count
    return output


def estimate_row_contention(
    output: OutputLayer, thread_count: int, frequencies: np.ndarray
) -> None:
    """Set `thread_count` and `row_contention` from each target's mean count per minibatch.

    With Poisson counts, contention = 1 + (thread_count - 1) * (1 - exp(-row_frequency)).
    """
    output.thread_count = thread_count
    if thread_count <= 2:  # the kernels ignore a contention of 2 or less
        return
    row_frequencies = frequencies
    if output.loss == Loss.HS:
        row_frequencies = np.zeros(len(frequencies))
        for leaves, edges in iterate_tree_levels(output.parents, np.arange(len(frequencies))):
            row_frequencies += np.bincount(edges >> 1, frequencies[leaves], len(frequencies))
    elif output.loss == Loss.NS:
        slot_counts = np.bincount(output.negatives, minlength=len(frequencies))
        row_frequencies = frequencies + slot_counts * (
            output.negative_count / len(output.negatives)
        )
    output.row_contention = (1 - (thread_count - 1) * np.expm1(-row_frequencies)).astype(np.float32)


def count_max_active_rows(output: OutputLayer, target_count: int) -> int:
    """Return the maximum number of output rows that a minibatch with `target_count` uses."""
    if output.loss == Loss.HS:
        levels = iterate_tree_levels(output.parents, np.arange(len(output.matrix)))
        return target_count * sum(1 for _ in levels)
    return target_count + output.negative_count if output.loss == Loss.NS else len(output.matrix)


def create_minibatch(
    output: OutputLayer,
    dim: int,
    size: int,
    max_target_count: int,
    max_active_count: int,
    thread_fraction: float = 0,
) -> Minibatch:
    """`thread_fraction`, in [0, 1), is the thread's relative start in the table of negatives."""
    padded_dim = output.matrix.shape[1]
    return Minibatch(
        output=output,
        dim=dim,
        size=size,
        max_loss_decrease=0,
        max_decrease_per_error=0,
        identity_indices=np.arange(LANES, dtype=np.int32),
        hidden=allocate_aligned(LANES, padded_dim),
        example_weights=allocate_aligned(1, LANES)[0],
        input_step_scales=allocate_aligned(1, LANES)[0],
        targets=np.zeros(max_target_count, np.int32),
        target_weights=allocate_aligned(max_target_count, LANES),
        gradient=allocate_aligned(LANES, padded_dim),
        squared_errors=allocate_aligned(1, LANES)[0],
        hidden_transposed=allocate_aligned(padded_dim, LANES),
        squared_norms=allocate_aligned(1, LANES)[0],
        active_rows=np.zeros(max_active_count + STRIP, np.int32),
        active_count=0,
        active_slots=np.zeros(min(8 << max_active_count.bit_length(), MAX_ACTIVE_SLOTS), np.int32),
        lane_masks=np.zeros(max_active_count + STRIP, np.int32),
        row_order=RowOrder(
            rows=np.zeros(max_active_count, np.int32),
            lane_masks=np.zeros(max_active_count, np.int32),
            unshared_indices=np.zeros(max_active_count, np.int32),
            shared_indices=np.zeros(max_active_count, np.int32),
            sorted_indices=np.zeros(max_active_count, np.int32),
            key_offsets=np.zeros(2 * LANES, np.int32),
        ),
        positive_weights=allocate_aligned(max_active_count, LANES),
        total_weights=allocate_aligned(max_active_count, LANES),
        curvature=allocate_aligned(max_active_count, LANES),
        errors=allocate_aligned(max_active_count + STRIP, LANES),
        negative_offset=int(thread_fraction * (len(output.negatives) - output.negative_count)),
        prefetch_queue=create_prefetch_queue(PREFETCH_QUEUE_SIZE),
        track_loss=False,
        scratch=np.zeros(2 * LANES, np.float32),
        loss_sum=0,
        loss_weight=0,
        step_count=0,
        clipped_step_count=0,
        completed_chunks=0,
    )
