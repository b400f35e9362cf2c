"""Save a run's state in a model file, and resume from it.

The resumed command creates the same trainer, and then restores the state. In addition to the
trainer's arrays, `Weights.checkpoint_state` has the keys below; version 1 files have only the
first.
"""

import io
import os
import time
import zlib
from dataclasses import replace

import numpy as np

from ftkit import formats
from ftkit.errors import OptionError
from ftkit.formats import safetensors
from ftkit.log import logger
from ftkit.model.weights import Weights
from ftkit.options import Options, get_flag
from ftkit.parallel import chunk_slices
from ftkit.text.corpus import Corpus
from ftkit.training import migration
from ftkit.training.dataset import TrainingData
from ftkit.training.early_stopping import BestEpoch, EarlyStopping
from ftkit.training.protocol import Trainer, TrainerState

POSITION_KEY = "place"  # [completed_steps, step_count, CRC-32 of the vocabulary and its counts]
FINISHED_KEY = "finished"  # [1] if training has ended, possibly by early stopping
FINGERPRINT_KEY = "fingerprint"  # a CRC-32 for each of FINGERPRINT_FLAGS
BEST_EPOCH_KEY = "best_epoch"  # [epoch, bits of its float64 validation score]
BEST_MODEL_KEY = "best_model"  # that epoch's model file
FINGERPRINT_FLAGS = ("-continue or -pretrainedVectors", "-input text", "-validation or -patience")
CHUNK_ELEMENTS = 1 << 22


def load_checkpoint(options: Options) -> Weights | None:
    """Return the checkpoint to resume from, if any.

    Raises OptionError if saving would destroy a file that is not a checkpoint, or the progress of
    an unfinished run that is not being resumed.
    """
    if not (path := options.checkpoint):
        return None
    if not (os.path.isfile(path) and os.path.getsize(path)):
        if options.resume:
            logger.info(f"There is no checkpoint {path} yet; training from scratch")
        return None
    data = formats.open_model_file(path)
    saved = formats.parse_model(data, path) if formats.detect_format(data) == "ftkit" else None
    if saved is None or POSITION_KEY not in saved.checkpoint_state:
        raise OptionError(
            f"-checkpoint {path} exists and is not a checkpoint; choose another path "
            "(to train a finished model further, pass it to -continue)"
        )
    if options.resume:
        saved.verify_checksums()
        return migration.reset_ignored_settings(saved, options)
    completed_steps, step_count, _ = saved.checkpoint_state[POSITION_KEY].tolist()
    if completed_steps < step_count and FINISHED_KEY not in saved.checkpoint_state:
        raise OptionError(
            f"-checkpoint {path} holds an unfinished run, at {completed_steps / step_count:.1%}; "
            "add -resume, or delete the file to train from scratch"
        )
    return None


class Checkpointer:
    """Does nothing without `options.checkpoint`."""

    def __init__(
        self, trainer: Trainer, data: TrainingData, early_stopping: EarlyStopping | None
    ) -> None:
        self._trainer, self._data, self._early_stopping = trainer, data, early_stopping
        self._path = trainer.options.checkpoint
        self._is_file_unfinished = False
        if self._path:
            vocabulary_crc = zlib.crc32(data.corpus.vocabulary.terminated_entries)
            self._vocabulary_crc = zlib.crc32(data.corpus.counts.data, vocabulary_crc)
            self._fingerprint = _compute_fingerprint(data, early_stopping)
        self._last_save_time = time.monotonic()

    def is_due(self) -> bool:
        seconds = time.monotonic() - self._last_save_time
        return bool(self._path) and seconds >= self._trainer.options.checkpointEvery

    def save(self, is_finished: bool = False) -> None:
        if not self._path:
            return
        state, step_count = self._trainer.get_state(), self._trainer.step_count
        arrays = {
            **state.arrays,
            POSITION_KEY: np.array([state.completed_steps, step_count, self._vocabulary_crc]),
            FINGERPRINT_KEY: np.array(self._fingerprint),
        }
        if is_finished:
            arrays[FINISHED_KEY] = np.ones(1, np.uint8)
        if best := self._early_stopping and self._early_stopping.best:
            safetensors.write_model(best.weights, file := io.BytesIO())
            arrays[BEST_MODEL_KEY] = np.frombuffer(file.getbuffer(), np.uint8)
            arrays[BEST_EPOCH_KEY] = np.array([best.epoch, np.float64(best.score).view(np.int64)])
        weights = replace(self._trainer.export_weights(), checkpoint_state=arrays)
        formats.save_weights(weights, self._path)
        fraction = state.completed_steps / step_count
        logger.info(f"Saved the checkpoint {self._path} at {fraction:.1%}")
        self._last_save_time, self._is_file_unfinished = time.monotonic(), not is_finished

    def finish(self) -> None:
        """Bring this run's checkpoint, if it has one, to the final state. A later run may then
        overwrite it, and the result survives a failure to save the model."""
        if self._is_file_unfinished:
            self.save(is_finished=True)

    def resume(self, saved: Weights) -> None:
        """Restore the result of `load_checkpoint`, or raise OptionError if its run differs."""
        self._check_same_run(saved)
        if migration.is_dense_run(saved):
            saved = migration.align_ngram_rows(saved, self._trainer)
        trainer, arrays = self._trainer, saved.checkpoint_state
        saved_steps, saved_step_count, _ = arrays[POSITION_KEY].tolist()
        completed_steps = saved_steps * trainer.step_count // saved_step_count
        trainer.set_state(TrainerState(completed_steps, arrays), saved)
        if self._early_stopping and BEST_MODEL_KEY in arrays:
            best = formats.parse_model(np.array(arrays[BEST_MODEL_KEY]), self._path)
            best.verify_checksums()
            epoch, score_bits = arrays[BEST_EPOCH_KEY]
            self._early_stopping.best = BestEpoch(
                int(epoch),
                float(score_bits.view(np.float64)),
                replace(best, options=trainer.options),
            )
        self._is_file_unfinished = FINISHED_KEY not in arrays
        logger.info(f"Resuming from {self._path} at {saved_steps / saved_step_count:.1%}")

    def _check_same_run(self, saved: Weights) -> None:
        trainer, arrays = self._trainer, saved.checkpoint_state
        differences = [
            f"a different {flags}"
            for flags, saved_crc, crc in zip(
                FINGERPRINT_FLAGS, arrays.get(FINGERPRINT_KEY, ()), self._fingerprint, strict=False
            )
            if saved_crc != crc
        ]
        settings = [
            f"{get_flag(name)} {value}, not {getattr(trainer.options, name)}"
            for name, value in saved.options.get_stored_settings().items()
            if value != getattr(trainer.options, name)
        ]
        if FINGERPRINT_KEY not in arrays and not self._matches_version_1_input(saved):
            differences.append("a different -input text")
        if causes := settings[:1] + differences[:1]:
            raise OptionError(
                f"cannot resume from {self._path}: it was saved with {', and '.join(causes)}; "
                "use the original input and options"
            )

    def _matches_version_1_input(self, saved: Weights) -> bool:
        _, step_count, vocabulary_crc = saved.checkpoint_state[POSITION_KEY].tolist()
        options, initial_weights = self._trainer.options, self._data.initial_weights
        if not (initial_weights and options.continueFrom and options.task.is_supervised):
            return (step_count, vocabulary_crc) == (self._trainer.step_count, self._vocabulary_crc)
        # Synthetic examples change the step count, and in version 1 the counts too.
        return vocabulary_crc == self._vocabulary_crc or migration.matches_replayed_input(
            self._data.corpus, initial_weights, saved.vocabulary
        )


def _compute_fingerprint(data: TrainingData, early_stopping: EarlyStopping | None) -> list[int]:
    """Return checksums of the inputs of a run that its stored settings do not identify."""
    initial_weights = data.initial_weights
    return [
        _compute_crc(initial_weights.word_rows.values) if initial_weights else 0,
        _compute_corpus_crc(data.corpus),
        early_stopping.compute_crc() if early_stopping else 0,
    ]


def _compute_corpus_crc(corpus: Corpus) -> int:
    """Return the CRC-32 of the token sequence, labels, line ends and targets included."""
    crc = zlib.crc32(corpus.tokens.to_terminated_bytes(0))
    for chunk in chunk_slices(len(corpus.ids), CHUNK_ELEMENTS):
        crc = zlib.crc32(corpus.ids[chunk].data, crc)
        corpus.release_pages()
    return corpus.targets.update_crc(crc) if corpus.targets else crc


def _compute_crc(matrix: np.ndarray) -> int:
    crc = 0
    for chunk in chunk_slices(len(matrix), CHUNK_ELEMENTS // max(matrix[:1].size, 1)):
        crc = zlib.crc32(np.ascontiguousarray(matrix[chunk]).data, crc)
    return crc
