"""Work distribution: threads claim chunks from one atomic counter, without a lock or the GIL."""

from ftkit.kernels.native import I64, Struct, inline
from ftkit.kernels.native.primitives import fetch_add
from ftkit.kernels.rng import hash_counter, permute_index


class Schedule(Struct):
    """Chunks are numbered across epochs. The shuffle, subsampling and dropout of a chunk are
    functions of the seed and its index."""

    next_chunk: I64  # element 0 is the atomic counter
    end_chunk: int  # exclusive; Python lowers it to stop the threads
    chunks_per_epoch: int
    epoch_count: int
    learning_rate: float
    seed: int


@inline
def claim_next_chunk(schedule: Schedule) -> int:
    """Return the index of the next chunk, or -1 if none is left."""
    chunk_index = fetch_add(schedule.next_chunk, 0, 1)
    return chunk_index if chunk_index < schedule.end_chunk else -1


@inline
def get_learning_rate(schedule: Schedule, chunk_index: int, chunk_progress: float) -> float:
    """Return the learning rate, which decays linearly to 0. `chunk_progress` is in [0, 1)."""
    chunk_count = schedule.chunks_per_epoch * schedule.epoch_count
    return schedule.learning_rate * (1 - (chunk_index + chunk_progress) / chunk_count)


@inline
def permute_for_epoch(schedule: Schedule, chunk_index: int, index: int, count: int) -> int:
    """Return element `index` of the permutation of `range(count)` for the chunk's epoch."""
    epoch = chunk_index // schedule.chunks_per_epoch
    return permute_index(index, count, hash_counter(~schedule.seed, epoch))
