"""The Hogwild trainer of word vectors: skipgram and cbow."""

from typing import Any

import numpy as np

from ftkit.errors import InputError
from ftkit.kernels.native import LANES, Struct, allocate_aligned, round_up_to_lanes
from ftkit.kernels.rng import RANDOM_RANGE
from ftkit.kernels.training.cbow import WindowBuffer, train_cbow
from ftkit.kernels.training.context_window import ChunkState
from ftkit.kernels.training.input_embeddings import (
    InputEmbeddings,
    compute_update_scales,
    sync_all_words,
)
from ftkit.kernels.training.row_copies import RowCopies
from ftkit.kernels.training.skipgram import train_skipgram
from ftkit.log import warn
from ftkit.model.weights import Weights
from ftkit.options import Options
from ftkit.parallel import for_each_chunk, run_concurrently
from ftkit.tasks import Loss
from ftkit.text.corpus import Corpus
from ftkit.training.cpu.hogwild import HogwildTrainer, WorkerState, choose_thread_count
from ftkit.training.cpu.output_layer import (
    count_max_active_rows,
    create_minibatch,
    create_output_layer,
    estimate_row_contention,
)
from ftkit.training.dense_weights import create_initial_weights

CHUNK_TOKENS = 2048  # small enough that shuffling the chunks mixes the corpus's topics
MAX_CHUNK_FLOPS = 10**10  # bounds the latency of Ctrl-C
MAX_DECREASE_PER_ERROR = 2  # a larger step overshoots
MIN_KEPT_FRACTION = 0.05  # of the tokens; natural text keeps about half
MAX_DROPPED_PAIR_FRACTION = 1 / 3  # of skipgram's pairs at distance `ws`; 15% of the weight at ws 5
DRIFT_TOLERANCE = 0.3
MAX_SYNC_INTERVAL = 32
MIN_SYNCS_PER_EPOCH = 10
MAX_STALENESS_TOKENS = 1_000_000  # the mean number of tokens between two syncs of a word


def replace_fields[Record: Struct](struct: Record, **values: Any) -> Record:
    """Return a shallow copy of `struct` with `values`."""
    names = [name for name in struct.fields if hasattr(struct, name)]
    return type(struct)(**{name: getattr(struct, name) for name in names} | values)


def _tabulate_by_distance(weights_by_size: np.ndarray) -> np.ndarray:
    """For each offset from a center, sum the weights of the window sizes that include it."""
    weights = weights_by_size[::-1].cumsum()
    return np.pad([*weights, 0, *weights[::-1]], (LANES, 2 * LANES)).astype(np.float32)


def _compute_pair_probabilities(window_size: int, batch_size: int, margin: int) -> np.ndarray:
    """Return the probability that a skipgram minibatch keeps a pair, in the layout of
    `_tabulate_by_distance`. The center is uniform among the minibatch's `batch_size`."""
    distances = np.abs(np.arange(-window_size - LANES, window_size + 2 * LANES + 1))
    return 1 - (distances.clip(margin, window_size) - margin).astype(np.float32) / batch_size


def compute_keep_probabilities(corpus: Corpus, options: Options) -> np.ndarray:
    """Return fastText's subsampling probabilities, sqrt(t / f) + t / f for relative frequency f.

    Warns if they leave almost nothing to train on, as with a tiny vocabulary.
    """
    counts = corpus.counts
    ratios = options.t * corpus.token_count / np.maximum(counts, 1)
    probabilities = np.minimum(np.sqrt(ratios) + ratios, 1)
    kept_count = (counts * probabilities).sum()
    if kept_count < max(MIN_KEPT_FRACTION * counts.sum(), np.count_nonzero(counts)):
        warn(
            f"subsampling at -t {options.t:g} keeps only {kept_count / counts.sum():.1%} of the "
            "tokens, so the vectors will be undertrained; raise -t (-t 1 keeps all)"
        )
    return probabilities


class VectorTrainer(HogwildTrainer):
    def __init__(
        self, corpus: Corpus, options: Options, initial_weights: Weights | None = None
    ) -> None:
        self.corpus, self.options = corpus, options
        self._is_cbow = options.model == "cbow"
        self.train_kernel = train_cbow if self._is_cbow else train_skipgram
        counts = corpus.counts
        if np.count_nonzero(counts) - (corpus.end_of_line_id >= 0) < 2:
            raise InputError(
                f"fewer than two words occur {options.minCount} times or more; "
                "provide more text, or lower -minCount"
            )
        self.weights, self.output = run_concurrently(
            lambda: create_initial_weights(corpus, options, initial_weights),
            lambda: create_output_layer(
                np.empty((0, 0), np.float32),  # replaced below
                options,
                counts,
                corpus.vocabulary.counts,
                targets_per_example=1 if self._is_cbow else options.ws + 1,
            ),
            thread_count=options.thread,
        )
        self.output.matrix = self.output.copies.shared_matrix = self.weights.output_matrix

        keep_probabilities = compute_keep_probabilities(corpus, options)
        self._keep_thresholds = np.ceil(keep_probabilities * RANDOM_RANGE).astype(np.int32)
        frequencies = counts * keep_probabilities  # per epoch, after subsampling
        self._inputs = self._create_input_embeddings(frequencies)
        # The updates of a word's occurrences in a minibatch add up, so they should be rare.
        effective_vocabulary_size = frequencies.sum() ** 2 / (frequencies**2).sum()
        self._batch_size = int(min(max(effective_vocabulary_size / 4, 1), LANES))
        self._max_target_count = LANES if self._is_cbow else LANES + 2 * options.ws
        self._max_active_count = count_max_active_rows(self.output, self._max_target_count)
        chunk_size = max(CHUNK_TOKENS, min(len(corpus.ids) >> 14, 1 << 16))
        flops_per_token = 6 * self._max_active_count * options.dim
        self._chunk_size = max(min(chunk_size, MAX_CHUNK_FLOPS // flops_per_token), 32)
        chunks_per_epoch = -(-len(corpus.ids) // self._chunk_size)
        thread_count = choose_thread_count(
            options, min(chunks_per_epoch // 4, int(effective_vocabulary_size) // LANES)
        )
        estimate_row_contention(
            self.output, thread_count, frequencies * (self._max_target_count / frequencies.sum())
        )
        self.init_schedule(chunks_per_epoch, thread_count)

    def count_cached_words(self, is_frequent: np.ndarray) -> int:
        """Return how many of the first words are cached, given the mask of those worth caching."""
        use_word_cache = self.options.maxn and not self.options.loss_type.scores_all_outputs
        return int(np.count_nonzero(is_frequent)) if use_word_cache else 0

    def _create_input_embeddings(self, frequencies: np.ndarray) -> InputEmbeddings:
        matrix = self.weights.input_matrix
        syncs_per_epoch = max(frequencies.sum() / MAX_STALENESS_TOKENS, MIN_SYNCS_PER_EPOCH)
        max_intervals = np.clip(frequencies / syncs_per_epoch, 1, MAX_SYNC_INTERVAL)
        cached_word_count = self.count_cached_words(max_intervals >= 2)
        inputs = InputEmbeddings(
            matrix=matrix,
            row_offsets=self.weights.row_offsets,
            row_indices=self.weights.row_indices,
            update_scale=np.empty(len(frequencies), np.float32),
            cached_means=allocate_aligned(cached_word_count, matrix.shape[1]),
            synced_means=allocate_aligned(cached_word_count, matrix.shape[1]),
            sync_interval=np.ones(cached_word_count, np.uint8),
            max_sync_interval=max_intervals[:cached_word_count].astype(np.uint8),
            drift_tolerance=DRIFT_TOLERANCE,
            copies=RowCopies(),  # type: ignore[call-arg]
        )
        compute_update_scales(inputs, np.zeros(len(matrix), np.int32))
        return inputs

    def create_worker_state(self, thread_fraction: float) -> WorkerState:
        window_size, capacity = self.options.ws, 2 * self._chunk_size + 2 * LANES
        context_weights = _tabulate_by_distance(np.full(window_size, 1 / window_size))
        margin = window_size
        if not self._is_cbow and self.options.loss_type == Loss.HS:  # a target costs a whole path
            margin = max(window_size - int(self._batch_size * MAX_DROPPED_PAIR_FRACTION), 0)
            context_weights /= _compute_pair_probabilities(window_size, self._batch_size, margin)
        chunk = ChunkState(
            ids=self.corpus.ids,
            chunk_size=self._chunk_size,
            end_of_line_id=self.corpus.end_of_line_id,
            keep_thresholds=self._keep_thresholds,
            window_size=window_size,
            context_weights=context_weights,
            context_margin=margin,
            lane_mask=(np.arange(2 * LANES) < LANES).astype(np.float32),
            inputs=self._inputs,
            uses_until_sync=self._inputs.sync_interval.copy(),
            sampled_ids=np.zeros(capacity, np.int32),
            line_numbers=np.zeros(capacity, np.float32),
        )
        sizes = self._batch_size, self._max_target_count, self._max_active_count
        batch = create_minibatch(self.output, self.options.dim, *sizes, thread_fraction)
        batch.max_decrease_per_error = MAX_DECREASE_PER_ERROR
        return (batch, chunk, self._create_window_buffer()) if self._is_cbow else (batch, chunk)

    def _create_window_buffer(self) -> WindowBuffer:
        capacity = 1 << (LANES + 2 * self.options.ws - 1).bit_length()
        padded_dim = self._inputs.matrix.shape[1]
        return WindowBuffer(
            slots=np.arange(2 * capacity, dtype=np.int32) % capacity,
            averaging_weights=_tabulate_by_distance(1 / np.arange(1, self.options.ws + 1)),
            vectors=allocate_aligned(capacity, padded_dim),
            pending_gradients=allocate_aligned(capacity, padded_dim),
            gradient_weights=allocate_aligned(capacity, LANES),
            mean_weights=allocate_aligned(capacity, LANES),
            start=0,
            end=0,
        )

    def get_optimizer_arrays(self) -> dict[str, np.ndarray]:
        return {
            "cached_means": self._inputs.cached_means,
            "synced_means": self._inputs.synced_means,
            "sync_interval": self._inputs.sync_interval,
            "uses_until_sync": self.workers[0][1].uses_until_sync,
        }

    def sync_weights(self) -> None:
        """Words share rows, so threads divide the columns: each sum keeps its order."""
        inputs, padded_dim = self._inputs, self._inputs.matrix.shape[1]

        def sync_columns(columns: slice) -> None:
            view = replace_fields(
                inputs,
                matrix=inputs.matrix[:, columns],
                cached_means=inputs.cached_means[:, columns],
                synced_means=inputs.synced_means[:, columns],
                sync_interval=inputs.sync_interval.copy(),  # only training adapts it
            )
            sync_all_words(view, np.zeros(columns.stop - columns.start, np.float32))

        if len(inputs.cached_means):
            width = round_up_to_lanes(-(-padded_dim // len(self.workers)))
            for_each_chunk(sync_columns, padded_dim, width, len(self.workers))
