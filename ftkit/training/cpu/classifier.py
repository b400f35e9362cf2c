"""The Hogwild trainer of the embedding classifier."""

from functools import cached_property

import numpy as np

from ftkit.kernels.native import LANES, kernel
from ftkit.kernels.ngrams import BUCKET_BUFFER_SIZE
from ftkit.kernels.training.example_index import count_max_line_rows, mark_word_ngrams
from ftkit.kernels.training.supervised import (
    FeatureBuffer,
    SupervisedDataset,
    read_example_rows,
    train_supervised,
)
from ftkit.kernels.update_queue import UpdateQueue
from ftkit.model.buckets import Buckets, hash_tokens
from ftkit.model.weights import Weights
from ftkit.options import Options
from ftkit.parallel import for_each_chunk
from ftkit.tasks import Loss
from ftkit.training import defaults
from ftkit.training.cpu.hogwild import HogwildTrainer, WorkerState, choose_thread_count
from ftkit.training.cpu.output_layer import (
    count_max_active_rows,
    create_minibatch,
    create_output_layer,
    estimate_row_contention,
)
from ftkit.training.cpu.subspace import Subspace
from ftkit.training.dense_weights import create_initial_weights
from ftkit.training.examples import ExampleIndex
from ftkit.training.protocol import TrainerState

MAX_MINIBATCH_BYTES = 1 << 19  # of input rows, which should still be in cache for the update
MAX_MINIBATCH_ROWS = 1200  # and their pages in the TLB
MAX_CHUNK_FLOPS = 10**9
MIN_EXAMPLES_PER_LANE = 64  # a small data set needs sequential updates
MIN_EXAMPLES_PER_THREAD = 1000  # with fewer, threads overwrite too many of each other's updates
MIN_STEPS_PER_THREAD = 40_000  # examples in all epochs; with fewer, too many gradients are stale
MAX_CONCURRENT_UPDATES = 16  # of one input row by the examples in other threads, in expectation
MAX_ROW_COUPLING = 0.25  # summed over rows and a minibatch; natural text stays below it
MIN_ORDINARY_LINE_ROWS = 5
COUPLING_SAMPLE_EXAMPLES = 128
COUPLING_SAMPLE_ROWS = 1 << 17


class ClassifierTrainer(HogwildTrainer):
    train_kernel: kernel[..., None] = train_supervised

    def __init__(
        self, examples: ExampleIndex, options: Options, initial_weights: Weights | None = None
    ) -> None:
        self.corpus = corpus = examples.corpus
        self.options, vocabulary, example_count = options, corpus.vocabulary, len(examples)
        token_hashes = (
            hash_tokens(corpus.tokens) if options.wordNgrams > 1 else np.empty(0, np.int32)
        )
        real_examples = examples[: example_count - examples.synthetic_count]
        used_buckets = _find_used_buckets(real_examples, options, token_hashes)
        self.weights = create_initial_weights(corpus, options, initial_weights, used_buckets)
        # A resumed run must train the same columns as the run that saved its checkpoint.
        is_warm_start = options.continueFrom or options.pretrainedVectors
        is_random = not initial_weights or (initial_weights.checkpoint_state and not is_warm_start)
        self._subspace = Subspace(self.weights, is_random=bool(is_random))
        labels = slice(vocabulary.word_count, len(vocabulary))
        label_counts = corpus.counts[labels]
        self.output = create_output_layer(
            self._subspace.output_matrix, options, label_counts, vocabulary.counts[labels], 1
        )
        accumulator = np.empty(0, np.float32)
        if options.optimizer == "adagrad":
            accumulator = defaults.init_adagrad_accumulator(
                examples, options, self._row_frequencies
            )
            self.output.adagrad_accumulator = np.ones(len(label_counts), np.float32)
            self.output.lr_multiplier = defaults.get_output_lr_multiplier(
                len(label_counts), options.loss
            )
        label_weights = np.ones(len(label_counts), np.float32)
        if options.classWeight == "balanced" and options.loss_type == Loss.OVA:
            self.output.positive_scales = _compute_positive_scales(label_counts)
        elif options.classWeight == "balanced":
            label_weights = _compute_balanced_weights(label_counts)

        self._max_token_rows = int((examples.ends - examples.starts).max())
        self._max_word_ngrams = self._max_token_rows * max(options.wordNgrams - 1, 0)
        if options.maxn:
            self._max_token_rows = count_max_line_rows(
                corpus.ids, examples.starts, examples.ends, self.weights.row_offsets
            )
        self._batch_size = min(max(example_count // MIN_EXAMPLES_PER_LANE, 1), LANES)
        self._max_target_count = self._batch_size * int(examples.label_counts.max())
        self._max_active_count = count_max_active_rows(self.output, self._max_target_count)
        input_row_cost = 20 * len(corpus.ids) * max(options.wordNgrams, 1) // example_count
        flops_per_example = 6 * options.dim * (self._max_active_count + input_row_cost)
        chunk_size = min(max(MAX_CHUNK_FLOPS // flops_per_example // LANES, 1), 8) * LANES
        thread_count = choose_thread_count(
            options, _get_max_thread_count(example_count, options.epoch)
        )
        estimate_row_contention(
            self.output, thread_count, label_counts * (self._batch_size / example_count)
        )
        self.dataset = SupervisedDataset(
            ids=corpus.ids,
            starts=examples.starts,
            ends=examples.ends,
            chunk_size=chunk_size,
            word_count=vocabulary.word_count,
            token_hashes=token_hashes,
            row_offsets=self.weights.row_offsets,
            row_indices=np.pad(self.weights.row_indices, (0, LANES)),
            hashing=self.weights.buckets.create_hashing(options),
            label_weights=label_weights,
            dropout=options.dropout,
            matrix=self._subspace.input_matrix,
            update_thresholds=self._compute_update_thresholds(example_count, thread_count),
            row_step_scales=np.empty(0, np.float32),
            adagrad_accumulator=accumulator,
        )
        if options.optimizer == "sgd":
            self.dataset.row_step_scales = self._compute_row_step_scales(example_count)
        self.init_schedule(-(-example_count // chunk_size), thread_count)

    @cached_property
    def _row_frequencies(self) -> np.ndarray:
        """The number of occurrences of each input row in the corpus, word n-grams excluded."""
        counts = np.repeat(self.corpus.counts, np.diff(self.weights.row_offsets))
        return np.bincount(self.weights.row_indices, counts, len(self.weights.input_matrix))

    def _compute_update_thresholds(self, example_count: int, thread_count: int) -> np.ndarray:
        """Limit each input row to MAX_CONCURRENT_UPDATES. Hundreds of examples that all corrected
        one error through the row of `the` would overshoot, and serialize on its cache lines."""
        concurrent_example_count = (thread_count - 1) * self._batch_size
        if concurrent_example_count <= MAX_CONCURRENT_UPDATES:
            return np.empty(0, np.uint8)
        updates = (self._row_frequencies / example_count).clip(0, 1) * concurrent_example_count
        thresholds = 255 * MAX_CONCURRENT_UPDATES / np.maximum(updates, MAX_CONCURRENT_UPDATES)
        return np.ceil(thresholds).astype(np.uint8)

    def _compute_row_step_scales(self, example_count: int) -> np.ndarray:
        """Return SGD's step scale for each input row, or an empty array if all are 1."""
        batch, dataset, features = self.create_worker_state(0)
        rng, samples, sampled_row_count = np.random.default_rng(0), [], 0
        for example_id in rng.integers(example_count, size=COUPLING_SAMPLE_EXAMPLES).tolist():
            row_count = read_example_rows(batch, dataset, features, example_id)
            samples.append(features.rows[:row_count].copy())
            if (sampled_row_count := sampled_row_count + row_count) > COUPLING_SAMPLE_ROWS:
                break
        rows, couplings = _estimate_row_couplings(samples)
        couplings *= self._batch_size
        if couplings.sum() <= MAX_ROW_COUPLING:
            return np.empty(0, np.float32)
        # The cap c solves sum(min(couplings, c)) = MAX_ROW_COUPLING.
        ascending = np.sort(couplings)
        remainders = MAX_ROW_COUPLING - (ascending.cumsum() - ascending)
        cap = (remainders / np.arange(len(ascending), 0, -1)).max()
        scales = np.ones(len(self.weights.input_matrix), np.float32)
        scales[rows] = cap / np.maximum(couplings, cap)
        return scales

    def create_worker_state(self, thread_fraction: float) -> WorkerState:
        max_row_count = min(
            MAX_MINIBATCH_BYTES // self.dataset.matrix.strides[0], MAX_MINIBATCH_ROWS
        )
        capacity = max_row_count + self._max_token_rows + self._max_word_ngrams + LANES
        features = FeatureBuffer(
            rows=np.empty(capacity, np.int32),
            lane_offsets=np.zeros(LANES + 1, np.int64),
            word_ngrams=np.empty(self._max_word_ngrams + 1, np.int32),
            rolling_hashes=np.empty(BUCKET_BUFFER_SIZE, np.int64),
            example_ids=np.empty(self.dataset.chunk_size, np.int64),
            max_row_count=max(max_row_count, 1),
            rng_state=0,
            input_updates=UpdateQueue(),  # type: ignore[call-arg]
        )
        sizes = self._batch_size, self._max_target_count, self._max_active_count
        batch = create_minibatch(self.output, self._subspace.dim, *sizes, thread_fraction)
        batch.max_loss_decrease = defaults.get_max_loss_decrease(self.options)
        return batch, self.dataset, features

    def export_weights(self, *, copy: bool = False) -> Weights:
        self._subspace.write_back()
        return super().export_weights(copy=copy)

    def set_state(self, state: TrainerState, weights: Weights) -> None:
        super().set_state(state, weights)
        self._subspace.reload()

    def get_optimizer_arrays(self) -> dict[str, np.ndarray]:
        return {
            "input_history": self.dataset.adagrad_accumulator,
            "output_history": self.output.adagrad_accumulator,
        }


def _get_max_thread_count(example_count: int, epoch_count: int) -> int:
    return min(
        example_count // MIN_EXAMPLES_PER_THREAD,
        max(example_count * epoch_count // MIN_STEPS_PER_THREAD, 4),
    )


def _find_used_buckets(
    examples: ExampleIndex, options: Options, token_hashes: np.ndarray
) -> np.ndarray:
    """Return a uint8 mask of the buckets that the examples' word n-grams hash to."""
    used_buckets = np.zeros(options.bucket, np.uint8)
    if options.wordNgrams <= 1:
        return used_buckets
    corpus, hashing = examples.corpus, Buckets().create_hashing(options)
    vocabulary, label_ids = corpus.vocabulary, np.full(len(corpus.tokens), -1, np.int32)
    label_ids[vocabulary.word_count : len(vocabulary)] = np.arange(vocabulary.label_count)

    def process_chunk(chunk: slice) -> None:
        lines = corpus.ids, examples.starts[chunk], examples.ends[chunk]
        scratch = np.empty(BUCKET_BUFFER_SIZE, np.int64), np.empty(BUCKET_BUFFER_SIZE, np.int32)
        mark_word_ngrams(hashing, *lines, label_ids, token_hashes, *scratch, used_buckets)

    chunk_size = (len(examples) << 20) // len(corpus.ids)  # about 2^20 tokens
    for_each_chunk(process_chunk, len(examples), chunk_size, options.thread)
    return used_buckets


def _estimate_row_couplings(samples: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Return the distinct rows in a sample of examples' input rows, and the coupling of each.

    If a row has weight x_i in the mean of example i, that example's step changes the hidden vector
    of example j in proportion to x_i * x_j. A minibatch sums such steps from one stale value, so it
    overshoots if batch_size * sum(E[x] ** 2) is large: with padding tokens, or with `</s>` in very
    short lines. The coupling is E[x] * E[x - x_0], where x_0 is the weight of an unrepeated row
    in a line of ordinary length.
    """
    lengths, sample_count = np.array([len(sample) for sample in samples]), len(samples)
    keys = np.concatenate(samples).astype(np.int64) * sample_count
    keys, counts = np.unique(keys + np.arange(sample_count).repeat(lengths), return_counts=True)
    rows, row_indices = np.unique(keys // sample_count, return_inverse=True)
    lengths = lengths[keys % sample_count]
    weights = counts / lengths
    excess_weights = weights - 1 / np.maximum(lengths, MIN_ORDINARY_LINE_ROWS)
    totals = np.bincount(row_indices, weights) * np.bincount(row_indices, excess_weights)
    return rows, totals / sample_count**2


def _compute_balanced_weights(counts: np.ndarray) -> np.ndarray:
    """Return weights that give each label the same total, and have mean 1 over the examples."""
    return (counts.sum() / np.count_nonzero(counts) / np.maximum(counts, 1)).astype(np.float32)


def _compute_positive_scales(counts: np.ndarray) -> np.ndarray:
    """Return the balanced weights of one-vs-all, sqrt(max_count / count), for positives only.

    Weighting whole examples would lower a frequent label's probability below any fixed threshold.
    The full ratio overpredicts rare labels, and gives a lower macro-F1 than its square root.
    """
    return np.sqrt(counts.max() / np.maximum(counts, 1)).astype(np.float32)
