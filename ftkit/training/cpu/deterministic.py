"""`-deterministic` for the embedding models: synchronous steps instead of Hogwild.

A step trains a fixed number of shards from the same weights, and merges their updates in a fixed
order. That number depends only on the corpus and the options. A run that is too short for two
shards uses the Hogwild trainer, on one thread.
"""

import numpy as np

from ftkit.kernels.native import LANES, Struct, allocate_aligned, round_up_to_lanes
from ftkit.kernels.rng import RANDOM_RANGE
from ftkit.kernels.training.input_embeddings import InputEmbeddings
from ftkit.kernels.training.row_copies import RowCopies
from ftkit.kernels.training.synchronous import (
    ShardState,
    WordState,
    train_cbow_steps,
    train_skipgram_steps,
    train_supervised_steps,
)
from ftkit.model.weights import Weights
from ftkit.options import Options
from ftkit.text.corpus import Corpus
from ftkit.training.cpu.classifier import MIN_EXAMPLES_PER_THREAD, ClassifierTrainer
from ftkit.training.cpu.hogwild import HogwildTrainer, WorkerState
from ftkit.training.cpu.vectors import CHUNK_TOKENS, VectorTrainer, replace_fields
from ftkit.training.examples import ExampleIndex
from ftkit.training.protocol import TrainerState
from ftkit.training.steps import StepScheduler, choose_shard_count

MIN_STEP_COUNT = 1000  # of a run; fewer and larger steps lower the quality
SHARD_EXAMPLES = 2 * LANES
MAX_SHARD_SYNCS = 512
WORD_ACTIVITY_RATE = 0.1  # per use: how fast a word's step approaches its full correction
MIN_VECTOR_PARTITIONS = 64  # so that a partition's rows stay in cache while it is merged


def _create_copies(
    matrix: np.ndarray, accumulator: np.ndarray, capacity: int, id_count: int
) -> RowCopies:
    return RowCopies(
        shared_matrix=matrix,
        shared_accumulator=accumulator,
        matrix=allocate_aligned(capacity, matrix.shape[1]),
        accumulator=np.empty(capacity if len(accumulator) else 0, np.float32),
        slots=np.zeros(id_count, np.int32),
        rows=np.zeros(id_count, np.int32),
        count=0,
    )


def _count_shard_floats(options: Options, output_count: int) -> int:
    """Under `softmax` and `ova`, each shard has a delta for every output row."""
    return options.dim * (output_count if options.loss_type.scores_all_outputs else 1)


def _compute_row_scales(
    inputs: InputEmbeddings, uses_per_step: np.ndarray, keeps_remainder: bool
) -> np.ndarray:
    """Return the factor of a word's delta in the update of each of `inputs.row_indices`.

    Words that share an n-gram correct the same error in one step, so its row gets their mean:
    1 / max(n, 1), for n = sum(1 - exp(-WORD_ACTIVITY_RATE * uses_per_step)) over those words.
    With `keeps_remainder`, the word's own row, which is its first, gets the rest. That lowers the
    syntactic analogy accuracy; it raises cbow's other scores by more, but not skipgram's.
    """
    rows, row_counts = inputs.row_indices, np.diff(inputs.row_offsets)
    activities = -np.expm1(-WORD_ACTIVITY_RATE * uses_per_step)
    word_counts = np.bincount(rows, activities.repeat(row_counts), len(inputs.matrix))
    scales = (1 / np.maximum(word_counts, 1)).astype(np.float32)[rows]
    if keeps_remainder:
        starts = inputs.row_offsets[:-1]
        scales[starts] += np.add.reduceat(1 - scales, starts)
    return scales * inputs.update_scale.repeat(row_counts)


class SynchronousTrainer(HogwildTrainer):
    """A `Trainer` whose step is one chunk for each of `shard_count` shards."""

    shard_count: int
    min_partition_count = 1

    def init_steps(self, chunk_count: int, minibatch_count: int, max_output_count: int) -> None:
        """Create the threads' state. A chunk has about `minibatch_count` minibatches, and uses up
        to `max_output_count` output rows."""
        options, output, shard_count = self.options, self.output, self.shard_count
        self.scheduler = scheduler = StepScheduler(shard_count, options, self.min_partition_count)
        steps_per_epoch = -(-chunk_count // shard_count)  # chunks past the corpus's end are empty
        HogwildTrainer.init_schedule(self, steps_per_epoch * shard_count, scheduler.thread_count)
        self.steps_per_epoch, self.step_count = steps_per_epoch, steps_per_epoch * options.epoch

        output_count, width = output.matrix.shape
        capacity = min(max_output_count, output_count)
        queues = scheduler.create_update_queues(width, capacity, capacity)
        self.step_arguments: dict[Struct, tuple[Struct, ...]] = {}  # by the thread's minibatch
        for batch, tasks, queue in zip(self._batches, scheduler.task_queues, queues, strict=True):
            accumulator = output.adagrad_accumulator
            copies = _create_copies(output.matrix, accumulator, capacity, output_count)
            batch.output = replace_fields(
                output,
                matrix=copies.matrix,
                adagrad_accumulator=copies.accumulator,
                copies=copies,
            )
            next_chunk = allocate_aligned(1, LANES, np.int64)[0]
            state = ShardState(
                tasks=tasks,
                schedule=replace_fields(self._schedule, next_chunk=next_chunk),
                negative_stride=minibatch_count * output.new_negative_count,
                output_updates=queue,
            )
            self.step_arguments[batch] = (state,)

    @property
    def completed_steps(self) -> int:
        return self.scheduler.completed_steps

    def set_step_range(self, start_step: int, end_step: int) -> None:
        self.scheduler.set_step_range(start_step, end_step)

    def run_worker(self, worker: WorkerState) -> None:
        self.scheduler.run_thread(self.train_kernel, *self.step_arguments[worker[0]], *worker)

    def request_stop(self) -> None:
        self.scheduler.request_stop()

    def get_state(self) -> TrainerState:
        """No state belongs to a thread."""
        return TrainerState(self.completed_steps, self.get_optimizer_arrays())

    def set_state(self, state: TrainerState, weights: Weights) -> None:
        self.set_step_range(state.completed_steps, state.completed_steps)
        super().set_state(state, weights)


class SynchronousVectorTrainer(SynchronousTrainer, VectorTrainer):
    min_partition_count = MIN_VECTOR_PARTITIONS

    def __init__(
        self, corpus: Corpus, options: Options, initial_weights: Weights | None, shard_count: int
    ) -> None:
        self.shard_count = shard_count
        super().__init__(corpus, options, initial_weights)

    def count_cached_words(self, is_frequent: np.ndarray) -> int:
        """Only a cached word's merge is damped, so every frequent word is cached. Under
        `-continue`, those need not be the first words."""
        return int(np.flatnonzero(is_frequent).max(initial=-1)) + 1 if self.options.maxn else 0

    def init_schedule(self, chunks_per_epoch: int, thread_count: int) -> None:
        self.train_kernel = train_cbow_steps if self._is_cbow else train_skipgram_steps
        self._chunk_size = min(self._chunk_size, CHUNK_TOKENS)
        chunk_count = -(-len(self.corpus.ids) // self._chunk_size)
        uses_per_chunk = self.corpus.counts * (self._keep_thresholds / RANDOM_RANGE / chunk_count)
        max_token_count = 2 * self._chunk_size
        self.init_steps(
            chunk_count,
            int(uses_per_chunk.sum() / self._batch_size) + 1,
            -(-max_token_count // self._batch_size) * self._max_active_count,
        )
        self._init_word_states(uses_per_chunk * self.shard_count, max_token_count)

    def _init_word_states(self, uses_per_step: np.ndarray, max_word_count: int) -> None:
        inputs, scheduler = self._inputs, self.scheduler
        synced_count, width = inputs.synced_means.shape
        # Without n-grams, a word's own row is its cached vector, and needs no sync.
        cache = inputs.cached_means if self.options.maxn else inputs.matrix
        cached_uses, self._uses_until_sync = allocate_aligned(2, round_up_to_lanes(synced_count))
        cached_uses[:synced_count], self._uses_until_sync[:] = uses_per_step[:synced_count], 1
        row_scales = _compute_row_scales(inputs, uses_per_step, keeps_remainder=self._is_cbow)
        max_delta_count = max_word_count + MAX_SHARD_SYNCS
        max_row_count = int(np.sort(np.diff(inputs.row_offsets))[-max_delta_count:].sum())
        cache_queues = scheduler.create_update_queues(width, max_word_count, max_word_count)
        drift_queues = scheduler.create_update_queues(width, MAX_SHARD_SYNCS, MAX_SHARD_SYNCS)
        row_queues = scheduler.create_update_queues(width, max_delta_count, max_row_count)
        no_accumulator = np.empty(0, np.float32)
        for index, (batch, chunk, *_) in enumerate(self.workers):
            chunk.inputs = replace_fields(
                inputs,
                cached_means=cache,
                copies=_create_copies(cache, no_accumulator, max_word_count, len(uses_per_step)),
                initial_means=allocate_aligned(max_word_count, width),
            )
            chunk.uses_until_sync = np.full(len(cache), 255, np.uint8)  # disables sync prefetches
            words = WordState(
                cache_updates=cache_queues[index],
                drift_updates=drift_queues[index],
                row_updates=row_queues[index],
                row_scales=row_scales,
                uses_per_step=cached_uses,
                uses_until_sync=self._uses_until_sync,
                due_words=np.empty(MAX_SHARD_SYNCS, np.int32),
            )
            self.step_arguments[batch] += (words,)

    def get_optimizer_arrays(self) -> dict[str, np.ndarray]:
        """Hogwild's word cache has another size, so this one is stored under other names."""
        arrays = super().get_optimizer_arrays() | {"uses_until_sync": self._uses_until_sync}
        return {f"step_{name}": array for name, array in arrays.items()}


class SynchronousClassifierTrainer(SynchronousTrainer, ClassifierTrainer):
    train_kernel = train_supervised_steps

    def __init__(
        self,
        examples: ExampleIndex,
        options: Options,
        initial_weights: Weights | None,
        shard_count: int,
    ) -> None:
        self.shard_count = shard_count
        super().__init__(examples, options, initial_weights)

    def init_schedule(self, chunks_per_epoch: int, thread_count: int) -> None:
        dataset, example_count = self.dataset, len(self.dataset.starts)
        chunk_size = dataset.chunk_size = min(dataset.chunk_size, SHARD_EXAMPLES)
        minibatch_count = -(-chunk_size // self._batch_size)
        dataset.update_thresholds = self._compute_update_thresholds(
            example_count, self.shard_count * minibatch_count
        )
        chunk_count = -(-example_count // chunk_size)
        self.init_steps(chunk_count, minibatch_count, chunk_size * self._max_active_count)

        longest_lengths = np.partition(dataset.ends - dataset.starts, -chunk_size)[-chunk_size:]
        max_token_rows = np.diff(dataset.row_offsets).max() + self.options.wordNgrams
        max_example_rows = self._max_token_rows + self._max_word_ngrams
        capacity = int(np.minimum(longest_lengths * max_token_rows, max_example_rows).sum())
        queues = self.scheduler.create_update_queues(dataset.matrix.shape[1], chunk_size, capacity)
        for (_, _, features), queue in zip(self.workers, queues, strict=True):
            features.input_updates = queue


def create_vector_trainer(
    corpus: Corpus, options: Options, initial_weights: Weights | None
) -> VectorTrainer:
    """Create the CPU trainer of skipgram or cbow."""
    shard_count = choose_shard_count(
        options,
        len(corpus.ids) * options.epoch / (CHUNK_TOKENS * MIN_STEP_COUNT),
        _count_shard_floats(options, corpus.vocabulary.word_count),
    )
    # Under ova, sharded word vectors trigger the warning of too high a learning rate.
    if shard_count == 1 or options.loss == "ova":
        return VectorTrainer(corpus, options, initial_weights)
    return SynchronousVectorTrainer(corpus, options, initial_weights, shard_count)


def create_classifier_trainer(
    examples: ExampleIndex, options: Options, initial_weights: Weights | None
) -> ClassifierTrainer:
    """Create the CPU trainer of the embedding classifier."""
    max_count = len(examples) * options.epoch / (SHARD_EXAMPLES * MIN_STEP_COUNT)
    shard_count = choose_shard_count(
        options,
        min(max_count, len(examples) / MIN_EXAMPLES_PER_THREAD),
        _count_shard_floats(options, examples.corpus.vocabulary.label_count),
    )
    if shard_count == 1:
        return ClassifierTrainer(examples, options, initial_weights)
    return SynchronousClassifierTrainer(examples, options, initial_weights, shard_count)
