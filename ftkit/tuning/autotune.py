"""Autotune: run trials on one tokenized corpus until the deadline, and keep the best model."""

import random
import shlex
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from itertools import chain

from ftkit.compression.shrink import shrink_model
from ftkit.errors import DivergenceError, FtkitError, InputError, OptionError
from ftkit.formats import find_fasttext_incompatibility
from ftkit.log import logger, use_verbosity
from ftkit.model.weights import Weights
from ftkit.options import Options, get_flag, parse_byte_size
from ftkit.options.shrink import ShrinkOptions
from ftkit.progress import Progress
from ftkit.text.sources import Input, resolve_paths
from ftkit.training.dataset import read_training_data
from ftkit.training.early_stopping import read_held_out
from ftkit.training.protocol import Trainer
from ftkit.tuning.metric import Metric
from ftkit.tuning.search_space import (
    Trial,
    generate_initial_trials,
    list_tuned_options,
    perturb_trial,
)

SEARCH_OPTION_PREFIXES = ("autotune", "checkpoint", "resume", "verbose", "validation", "patience")
MAX_TRIAL_FRACTION = 0.4  # of -autotune-duration
MIN_EXTRAPOLATION_SECONDS = 0.15  # of training, before its speed predicts its end
MAX_DUPLICATE_TRIALS = 200  # consecutive; more show that the search space is exhausted
MIN_STANDARD_ERRORS = 2  # of the gain that replaces the defaults


class TrialTimeoutError(Exception):
    """A trial would not finish before its deadline."""


FAILURE_REASONS: dict[type[Exception], str] = {
    TrialTimeoutError: "too slow",
    MemoryError: "no memory",
    DivergenceError: "diverged",
    OptionError: "too large",
    InputError: "no words",
}


@dataclass(frozen=True)
class TrialResult:
    trial: Trial
    options: Options
    weights: Weights
    score: float


def _format_flags(options: Options, names: Iterable[str]) -> list[str]:
    """Return command-line arguments. A tuple repeats its flag, and a switch has no value."""
    arguments = []
    for name in names:
        flag, value = get_flag(name), getattr(options, name)
        if isinstance(value, bool):
            arguments += [flag] * value
        else:
            for item in value if isinstance(value, tuple) else [value]:
                arguments += [flag, str(item)]
    return arguments


class Search:
    """A fixed sequence of trials, then a randomized local search around the best one."""

    def __init__(self, source: Input, options: Options, clock: Callable[[], float]) -> None:
        self._source, self._clock = source, clock
        self._deadline = clock() + options.autotuneDuration
        if options.validation or options.checkpoint:
            raise OptionError("autotune takes neither -validation nor -checkpoint")
        self._metric = Metric.from_options(options)
        size = options.autotuneModelSize
        self._max_bytes = parse_byte_size("-autotune-modelsize", size) if size else None
        self._validation_chunks = read_held_out(options.autotuneValidationFile, options)
        self._data = read_training_data(source, options)
        self._metric.check_label(self._data.corpus.vocabulary)
        export = options.export
        is_incompatible = find_fasttext_incompatibility(self._data.options, export.prenormalized)
        self._format = export.format or ("ftkit" if is_incompatible else "fasttext")
        self._tried_flags: set[tuple[str, ...]] = set()
        self._overhead_seconds = 0.0  # half of a trial's time outside training, as a decaying max
        self._defaults = self._resolve_options({})
        self._baseline: TrialResult | None = None  # the first trial, which has the defaults
        self.best: TrialResult | None = None

    def _resolve_options(self, trial: Trial) -> Options:
        """The user's options override the trial's, which override the inferred defaults."""
        options, trial = self._data.options, dict(trial)
        if options.explicit_options & {"minn", "maxn"} or not options.bucket:
            trial.pop("minn", None)
            trial.pop("maxn", None)
        if "lr" in options.explicit_options:
            trial.pop("optimizer", None)
        if not options.bucket:
            trial["wordNgrams"] = 1
        explicit_options = options.explicit_options.union(trial)
        return self._data.resolve_options(
            replace(options.with_defaults(**trial), explicit_options=explicit_options)
        )

    def _train_with_deadline(self, trainer: Trainer) -> float:
        """Train, and return the seconds taken. The first model is finished at any cost, so that
        the result is never worse than without autotune."""
        start_time = self._clock()
        deadline = min(
            self._deadline - self._overhead_seconds,
            start_time + MAX_TRIAL_FRACTION * trainer.options.autotuneDuration,
        )

        def is_past_deadline() -> bool:
            seconds = self._clock() - start_time
            if seconds > MIN_EXTRAPOLATION_SECONDS:
                seconds *= trainer.step_count / max(trainer.completed_steps, 1)
            return self.best is not None and start_time + seconds > deadline

        trainer.train_until(trainer.step_count, Progress("Trial"), is_past_deadline)
        if trainer.completed_steps < trainer.step_count:
            raise TrialTimeoutError
        return self._clock() - start_time

    def _run_trial(self, trial: Trial, options: Options) -> TrialResult:
        start_time = self._clock()
        trainer = self._data.create_trainer(options)
        training_seconds = self._train_with_deadline(trainer)
        weights = trainer.export_weights()
        if self._max_bytes:
            request = ShrinkOptions(budget=self._max_bytes, format=self._format, prenormalized=True)
            weights = shrink_model(weights, request)
        score = self._metric.compute_score(weights, self._validation_chunks)
        overhead_seconds = self._clock() - start_time - training_seconds
        self._overhead_seconds = max(self._overhead_seconds, overhead_seconds) / 2
        return TrialResult(trial, trainer.options, weights, score)

    def _evaluate_trial(self, trial: Trial, options: Options) -> str:
        """Run a trial and update `best`. Return its score, or why it failed, for the log."""
        try:
            with use_verbosity(0):
                result = self._run_trial(trial, options)
        except tuple(FAILURE_REASONS) as error:
            if isinstance(error, OptionError | InputError) and not self.best:
                raise
            return next(text for kind, text in FAILURE_REASONS.items() if isinstance(error, kind))
        self._baseline = self._baseline or result
        if not self.best or result.score > self.best.score:
            self.best = result
        return f"{result.score:.4f}" + " *" * (self.best is result)

    def _get_best_trial(self) -> Trial:
        return self.best.trial if self.best else {}

    def run_trials(self) -> None:
        rng, duplicate_count = random.Random(self._data.options.seed), 0

        def sample_next_trial() -> Trial:
            options = self.best.options if self.best else self._defaults
            return perturb_trial(self._get_best_trial(), options, rng)

        initial_trials = generate_initial_trials(self._defaults, self._get_best_trial)
        for trial in chain(initial_trials, iter(sample_next_trial, None)):
            options, start_time = self._resolve_options(trial), self._clock()
            is_past_deadline = start_time + 2 * self._overhead_seconds > self._deadline
            if (self._tried_flags and is_past_deadline) or duplicate_count > MAX_DUPLICATE_TRIALS:
                return
            if (
                flags := tuple(_format_flags(options, list_tuned_options(options)))
            ) in self._tried_flags:
                duplicate_count += 1
                continue
            self._tried_flags.add(flags)
            duplicate_count, status = 0, self._evaluate_trial(trial, options)
            seconds = self._clock() - start_time
            logger.info(
                f"Trial {len(self._tried_flags):3}  {status:9} {seconds:5.1f} s  {' '.join(flags)}"
            )

    def select_result(self) -> TrialResult:
        """Return the best trial, or the baseline if validation noise explains the difference."""
        if not (self.best and self._baseline):
            raise FtkitError("no trial gave a model; lower -lr or -dim")
        if self.best is self._baseline:
            return self.best
        noise = MIN_STANDARD_ERRORS * self._metric.estimate_standard_error(
            self._baseline.weights, self.best.weights, self._validation_chunks
        )
        if (gain := self.best.score - self._baseline.score) > noise:
            return self.best
        logger.info(
            f"The best trial gains {gain:.4f}, within the validation noise of {noise:.4f}; "
            "keeping the first trial"
        )
        return self._baseline

    def format_command(self, requested: Options, best: Options) -> str:
        """Return the shell command that trains a model with the options `best`."""
        names = {
            name
            for name in requested.explicit_options
            if not name.startswith(SEARCH_OPTION_PREFIXES)
        }
        if best.bucket not in (0, requested.bucket):
            names.add("bucket")
        tuned = list_tuned_options(best)
        flags = _format_flags(best, [*tuned, *sorted(names.difference(tuned))])
        if requested.export.format == "fasttext":
            flags += ["-format", "fasttext"] + ["-prenormalized"] * requested.export.prenormalized
        paths = resolve_paths(self._source) or ["FILE"]
        command = shlex.join(["ftkit", "supervised", "-input", *paths, *flags])
        if size := requested.autotuneModelSize:
            command += f" && ftkit shrink model.bin -output model.ftz -format {self._format}"
            command += f" -budget {shlex.quote(size)}"
            command += " -prenormalized" * requested.export.prenormalized
        return command


def run_autotune(
    source: Input, options: Options, clock: Callable[[], float] = time.monotonic
) -> Weights:
    """Return the selected model, also after a `KeyboardInterrupt`. `clock` gives seconds."""
    search = Search(source, options, clock)
    try:
        search.run_trials()
    except KeyboardInterrupt:
        if not search.best:
            raise
        logger.info("Interrupted; keeping the best model so far")
    best = search.select_result()
    logger.info(f"Selected {options.autotuneMetric} {best.score:.4f}. To train it again:")
    logger.info(search.format_command(options, best.options))
    return best.weights
