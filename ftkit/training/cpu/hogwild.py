"""The Hogwild driver (Niu et al., 2011): threads update one set of weights without locks."""

import ctypes
import math
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from threading import Event
from typing import Any

import numpy as np

from ftkit.errors import DivergenceError
from ftkit.kernels.native import kernel
from ftkit.kernels.training.minibatch import Minibatch, OutputLayer
from ftkit.kernels.training.schedule import Schedule
from ftkit.model.weights import Weights
from ftkit.options import Options
from ftkit.parallel import get_cpu_count
from ftkit.progress import Progress
from ftkit.tasks import Loss
from ftkit.text.corpus import Corpus
from ftkit.training.dense_weights import DenseWeights
from ftkit.training.protocol import TrainerState, TrainingStats

NEGATIVE_OFFSET_KEY = "negative_offset"
POLL_SECONDS = 0.1
MAX_WEIGHT = 1e6  # far above a converged model's weights, and far below overflow

type WorkerState = tuple[Minibatch, *tuple[Any, ...]]


def choose_thread_count(options: Options, max_count: int) -> int:
    """Use at most one thread per CPU: a descheduled thread would later write stale updates."""
    if options.deterministic:
        return 1
    return max(min(options.thread or 1 << 30, get_cpu_count(), max_count), 1)


class HogwildTrainer(ABC):
    """A `Trainer` whose step is a chunk. A subclass sets the attributes below, then calls
    `init_schedule`."""

    options: Options
    corpus: Corpus
    weights: DenseWeights
    output: OutputLayer
    train_kernel: kernel[..., None]

    def init_schedule(self, chunks_per_epoch: int, thread_count: int) -> None:
        options = self.options
        self._schedule = Schedule(
            next_chunk=np.zeros(32, np.int64)[16:],  # padded against false sharing
            end_chunk=0,
            chunks_per_epoch=chunks_per_epoch,
            epoch_count=options.epoch,
            learning_rate=options.lr,
            seed=options.seed,
        )
        self.steps_per_epoch, self.step_count = chunks_per_epoch, chunks_per_epoch * options.epoch
        self._restored_steps, self._seconds = 0, 0.0
        self.workers = [self.create_worker_state(i / thread_count) for i in range(thread_count)]
        self._batches = [batch for batch, *_ in self.workers]
        self.sync_weights()
        with suppress(AttributeError):  # glibc keeps the memory that reading freed until trimmed
            ctypes.pythonapi.malloc_trim(0)

    @abstractmethod
    def create_worker_state(self, thread_fraction: float) -> WorkerState:
        """Return one thread's arguments to `train_kernel`, given its index over `thread_count`."""

    def sync_weights(self) -> None:  # noqa: B027 - optional
        """Write back cached updates, and refresh the cache. No thread may be running."""

    def get_optimizer_arrays(self) -> dict[str, np.ndarray]:
        """Return the arrays that a checkpoint saves and restores in place, by stored name."""
        return {}

    def set_step_range(self, start_step: int, end_step: int) -> None:
        """Schedule the steps of the next `run_worker` calls. No thread may be running."""
        self._schedule.next_chunk[0], self._schedule.end_chunk = start_step, end_step

    def run_worker(self, worker: WorkerState) -> None:
        """Run one thread until the step range ends."""
        self.train_kernel(self._schedule, *worker)

    def request_stop(self) -> None:
        """End the step range after the steps that are in progress."""
        self._schedule.end_chunk = 0

    @property
    def completed_steps(self) -> int:
        return self._restored_steps + sum(batch.completed_chunks for batch in self._batches)

    def train_until(
        self, step: int, progress: Progress, should_stop: Callable[[], bool] = bool
    ) -> TrainingStats:
        self.train_kernel.load()  # compile on the main thread, which handles KeyboardInterrupt
        start_step, start_time = self.completed_steps, time.monotonic()
        self.set_step_range(start_step, step)
        pool, all_started = ThreadPoolExecutor(len(self.workers)), Event()

        def start_worker(worker: WorkerState) -> None:
            all_started.wait()  # the pool does not join a thread whose start was interrupted
            self.run_worker(worker)

        try:
            futures = [pool.submit(start_worker, worker) for worker in self.workers]
            all_started.set()
            while wait(futures, POLL_SECONDS).not_done:
                self.corpus.release_pages()
                self._report_progress(progress, start_step, start_time)
                self._check_divergence(self.output.matrix[:16])
                if should_stop():
                    self.request_stop()
            for future in futures:
                future.result()
        finally:
            self.request_stop()
            all_started.set()
            pool.shutdown()
            self._seconds += time.monotonic() - start_time
            # Only at the end, so that the result does not depend on when checkpoints are saved.
            if self.completed_steps == self.step_count:
                self.sync_weights()
        self._report_progress(progress, start_step, start_time)
        self._check_divergence(self.output.matrix)
        return TrainingStats(self._get_loss(), self._seconds, self._is_learning_rate_too_high())

    def export_weights(self, *, copy: bool = False) -> Weights:
        return self.weights.export_weights(copy=copy)

    def get_state(self) -> TrainerState:
        """Per-thread state is the first thread's, which makes one-thread runs resume exactly."""
        arrays = {NEGATIVE_OFFSET_KEY: np.array([self._batches[0].negative_offset])}
        return TrainerState(self.completed_steps, arrays | self.get_optimizer_arrays())

    def set_state(self, state: TrainerState, weights: Weights) -> None:
        self._restored_steps = state.completed_steps
        self.weights.load_weights(weights)
        self.sync_weights()
        for name, array in self.get_optimizer_arrays().items():
            array[:] = state.arrays.get(name, array)
        if self.output.loss == Loss.NS and NEGATIVE_OFFSET_KEY in state.arrays:
            shift = state.arrays[NEGATIVE_OFFSET_KEY].item()
            offset_count = len(self.output.negatives) - self.output.negative_count + 1
            for batch in self._batches:
                batch.negative_offset = (batch.negative_offset + shift) % offset_count

    def _get_loss(self) -> float | None:
        weight = sum(batch.loss_weight for batch in self._batches)
        return sum(batch.loss_sum for batch in self._batches) / weight if weight else None

    def _is_learning_rate_too_high(self) -> bool:
        """Whether most steps were clipped, or the loss is above that of zero weights."""
        if sum(2 * batch.clipped_step_count - batch.step_count for batch in self._batches) > 0:
            return True
        output_count = len(self.output.matrix)
        decision_counts = {Loss.NS: 1 + self.options.neg, Loss.OVA: output_count}
        decision_count = decision_counts.get(self.options.loss_type, math.log2(output_count) + 1)
        baseline_loss = math.log(2) * decision_count
        return (self._get_loss() or 0) > 1.1 * baseline_loss and not self.options.continueFrom

    def _report_progress(self, progress: Progress, start_step: int, start_time: float) -> None:
        step, seconds = self.completed_steps, time.monotonic() - start_time
        token_count = (step - start_step) / self.steps_per_epoch * self.corpus.token_count
        speed, loss = token_count / seconds if seconds else 0, self._get_loss() or 0
        learning_rate = self.options.lr * (1 - step / self.step_count)
        progress.update(step, f"{speed:,.0f} words/s  loss {loss:.4f}  lr {learning_rate:.6f}")

    def _check_divergence(self, output_rows: np.ndarray) -> None:
        """Input gradients are combinations of output rows, so checking those is sufficient."""
        if not -MAX_WEIGHT < output_rows.min() <= output_rows.max() < MAX_WEIGHT:
            raise DivergenceError(
                f"training diverged at -lr {self.options.lr:g}, so no model was saved; "
                f"try -lr {self.options.lr / 10:g} or omit -lr"
            )
