"""What skipgram and cbow share: a subsampled chunk of the corpus, and its context windows."""

from ftkit.kernels.native import F32, I32, LANES, U8, Struct, inline, noinline
from ftkit.kernels.native.primitives import Vector, equal, load, splat, store
from ftkit.kernels.rng import extract_random_bits, hash_counter, step_lcg
from ftkit.kernels.training.active_rows import enqueue_target_prefetches
from ftkit.kernels.training.input_embeddings import (
    InputEmbeddings,
    enqueue_word_prefetch,
    prefetch_row_indices,
)
from ftkit.kernels.training.minibatch import Minibatch
from ftkit.kernels.training.schedule import Schedule, permute_for_epoch


class ChunkState(Struct):
    """One thread's chunk of the corpus. A position is an index into `sampled_ids`."""

    ids: I32  # the whole corpus
    chunk_size: int  # in tokens
    end_of_line_id: int
    keep_thresholds: I32  # RANDOM_RANGE * P(subsampling keeps the word)
    window_size: int
    # fastText samples each window's size from 1 to ws. Weighting a context word by its probability
    # of being inside gives the same expected gradient with less variance.
    context_weights: F32  # indexed by LANES + window_size + center - position; zero-padded
    context_margin: int  # skipgram's targets are at most this far outside the minibatch's centers
    lane_mask: F32  # LANES ones, then LANES zeros
    inputs: InputEmbeddings
    uses_until_sync: U8  # (cached_word_count,)
    sampled_ids: I32  # (2 * chunk_size + 2 * LANES,)
    line_numbers: F32  # of each sampled word, followed by LANES times -1


@inline
def _find_chunk_start(chunk: ChunkState, corpus_chunk: int) -> int:
    """Return a chunk's offset in `ids`: a line start, if one is within half a chunk."""
    ids, start = chunk.ids, corpus_chunk * chunk.chunk_size
    end = min(start + (chunk.chunk_size >> 1), len(ids)) if corpus_chunk else 0
    for offset in range(start, end):
        if ids[offset] == chunk.end_of_line_id:
            return offset + 1
    return min(start, len(ids))


@noinline
def subsample_chunk(
    chunk: ChunkState, schedule: Schedule, chunk_index: int, batch: Minibatch
) -> int:
    """Subsample the frequent words of a chunk into `sampled_ids`, and return the number kept."""
    chunk_count = schedule.chunks_per_epoch
    corpus_chunk = permute_for_epoch(schedule, chunk_index, chunk_index % chunk_count, chunk_count)
    rng_state, count, line = hash_counter(schedule.seed, chunk_index), 0, 0
    ids, thresholds = chunk.ids, chunk.keep_thresholds
    sampled_ids, line_numbers = chunk.sampled_ids, chunk.line_numbers
    start = _find_chunk_start(chunk, corpus_chunk)
    for offset in range(start, _find_chunk_start(chunk, corpus_chunk + 1)):
        word, rng_state = ids[offset], step_lcg(rng_state)
        sampled_ids[count], line_numbers[count] = word, line
        count += extract_random_bits(rng_state) < thresholds[word]
        line += word == chunk.end_of_line_id
    store(line_numbers, count, splat(-1))
    batch.track_loss = batch.completed_chunks & 7 == 0 or batch.loss_weight == 0
    return count


@inline
def get_context_weights(
    chunk: ChunkState, weights_by_distance: F32, start: int, end: int, position: int
) -> Vector:
    """Return the weight of the word at `position` for each center from `start` to `end`. It is 0
    across a line end, and in the remaining lanes."""
    weights = load(weights_by_distance, chunk.window_size + LANES + start - position)
    is_same_line = equal(load(chunk.line_numbers, start), chunk.line_numbers[position])
    return weights * is_same_line * load(chunk.lane_mask, LANES - (end - start))


@inline
def count_repeated_centers(chunk: ChunkState, batch: Minibatch, start: int, end: int) -> None:
    """Set `input_step_scales` to each center's number of occurrences from `start` to `end`, since
    all of them update the same vector. Real text has runs such as `0 0 0`."""
    for lane in range(end - start):
        batch.scratch[lane] = chunk.sampled_ids[start + lane]
    centers, counts = load(batch.scratch, 0), splat(0)
    for lane in range(end - start):
        counts += equal(centers, batch.scratch[lane])
    store(batch.input_step_scales, 0, counts)


@noinline
def prefetch_next_minibatch(
    chunk: ChunkState, batch: Minibatch, first_input: int, first_target: int, count: int
) -> None:
    """Queue the rows of the next minibatch, given the positions of its first new input and target
    among the `count` sampled words."""
    ids, size = chunk.sampled_ids, batch.size
    near_start = min(first_input + size, count)
    far_start = min(first_input + 2 * size, count)
    far_end = min(first_input + 3 * size, count)
    prefetch_row_indices(
        chunk.inputs, chunk.uses_until_sync, ids[near_start:far_start], ids[far_start:far_end]
    )
    enqueue_target_prefetches(batch, ids[first_target : min(first_target + size, count)])
    for position in range(first_input, near_start):
        enqueue_word_prefetch(
            chunk.inputs, chunk.uses_until_sync, ids[position], batch.prefetch_queue
        )
