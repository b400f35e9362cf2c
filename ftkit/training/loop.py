"""The training loop: epochs, validation and checkpoints, for any `Trainer`."""

from dataclasses import replace

from ftkit.log import logger, warn
from ftkit.model.weights import Weights
from ftkit.options import Options
from ftkit.progress import Progress
from ftkit.text.sources import Input
from ftkit.training import defaults
from ftkit.training.checkpoints import Checkpointer, load_checkpoint
from ftkit.training.dataset import read_training_data
from ftkit.training.decisions import drop_predictions, has_skipped_labels, log_dropped_predictions
from ftkit.training.early_stopping import EarlyStopping
from ftkit.training.protocol import Trainer, TrainingStats


def train_weights(
    source: Input, options: Options, initial_weights: Weights | None = None
) -> Weights:
    """Read `source` and train a model on it, from `initial_weights` if given."""
    checkpoint = load_checkpoint(options)
    early_stopping = EarlyStopping(options) if options.validation else None
    data = read_training_data(source, options, initial_weights, checkpoint)
    is_biased = data.examples is not None and has_skipped_labels(data.examples, options)
    if early_stopping and data.examples is not None:
        data = replace(
            data, examples=early_stopping.hold_out(data.examples, data.options.is_linear)
        )
    trainer = data.create_trainer(data.resolve_options(data.options), checkpoint)
    if inferred_flags := defaults.format_inferred_flags(data.options, trainer.options):
        logger.info(f"Chose {inferred_flags}")
    checkpointer = Checkpointer(trainer, data, early_stopping)
    if checkpoint:
        checkpointer.resume(checkpoint)
        del checkpoint  # unmap the file
    _log_stats(_run_training_loop(trainer, checkpointer, early_stopping), trainer.options)
    checkpointer.finish()
    if best := early_stopping and early_stopping.best:
        logger.info(f"Keeping the weights of epoch {best.epoch}")
        weights = best.weights
    else:
        weights = trainer.export_weights()
    weights = drop_predictions(weights) if is_biased else weights
    weights = early_stopping.fit_decisions(weights, is_biased) if early_stopping else weights
    if data.initial_weights and options.continueFrom:
        log_dropped_predictions(data.initial_weights, weights)
        weights = replace(weights, pooling=data.initial_weights.pooling)
    return weights


def _run_training_loop(
    trainer: Trainer, checkpointer: Checkpointer, early_stopping: EarlyStopping | None
) -> TrainingStats:
    stats, last_epoch = TrainingStats(loss=None, seconds=0), trainer.options.epoch
    # A run that resumes at the end of an epoch validates that epoch first.
    current_epoch = max(-(-trainer.completed_steps // trainer.steps_per_epoch), 1)
    with Progress("Training", trainer.step_count) as progress:
        try:
            for epoch in range(current_epoch if early_stopping else last_epoch, last_epoch + 1):
                while trainer.completed_steps < (end_step := epoch * trainer.steps_per_epoch):
                    stats = trainer.train_until(end_step, progress, checkpointer.is_due)
                    if checkpointer.is_due():
                        checkpointer.save()
                if early_stopping and early_stopping.should_stop(trainer, epoch):
                    break
        except KeyboardInterrupt:
            checkpointer.save()
            raise
    return stats


def _log_stats(stats: TrainingStats, options: Options) -> None:
    loss = "" if stats.loss is None else f", to an average loss of {stats.loss:.4f}"
    logger.info(f"Trained in {stats.seconds:.1f} s{loss}")
    if stats.is_learning_rate_too_high:
        warn(
            f"-lr {options.lr:g} is too high: most steps were clipped or the loss rose; "
            "a lower -lr will give a better model"
        )
