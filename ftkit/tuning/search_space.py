"""Trial proposals. A trial holds the options that it sets; the rest are inferred defaults."""

import random
from collections.abc import Callable, Iterator
from typing import Any

from ftkit.options import Options

type Trial = dict[str, Any]

CHARACTER_NGRAM_RANGES = ((0, 0), (1, 3), (2, 4), (2, 5), (3, 5), (3, 6), (4, 6), (1, 4))
COMMON_OPTIONS = ("lr", "epoch", "dropout", "wordNgrams", "minn", "maxn", "loss")
MAX_EPOCHS = 200
MAX_LEARNING_RATE = 10
MAX_DROPOUT = 0.92


def _is_trained_linearly(options: Options) -> bool:
    return options.is_linear or options.optimizer == "linear"


def list_tuned_options(options: Options) -> tuple[str, ...]:
    """Return the options that determine a trial. `-lr` alone would select another trainer."""
    if _is_trained_linearly(options):
        return ("architecture" if options.is_linear else "optimizer", *COMMON_OPTIONS)
    return ("optimizer", "dim", *COMMON_OPTIONS)


def generate_initial_trials(
    defaults: Options, get_best_trial: Callable[[], Trial]
) -> Iterator[Trial]:
    """Yield the defaults, then the changes to them that most often improve the score."""
    yield {}
    if _is_trained_linearly(defaults):
        if defaults.autotuneModelSize and not defaults.is_linear:
            yield {"optimizer": "adagrad"}  # with many labels, its low rank suits a small file
        yield {"epoch": 2 * defaults.epoch}
        yield get_best_trial() | {"dropout": 0.0 if defaults.dropout else 0.3}
        yield get_best_trial() | {"wordNgrams": 3}
        yield get_best_trial() | {"minn": 1, "maxn": 4}
        yield get_best_trial() | {"loss": "ova"}
        return
    yield {"wordNgrams": 2}
    yield {"optimizer": "sgd", "lr": 0.8, "epoch": 30, "dropout": 0.0, "wordNgrams": 2}
    yield get_best_trial() | {"minn": 2, "maxn": 4, "dim": 50}
    best_trial = get_best_trial()
    yield (
        best_trial | {"loss": "ova"} | ({"lr": 0.4} if best_trial.get("optimizer") == "sgd" else {})
    )


def _clip(value: float, low: float, high: float) -> float:
    return min(max(value, low), high)


def perturb_trial(trial: Trial, options: Options, rng: random.Random) -> Trial:
    """Return `trial`, whose resolved options are `options`, with up to two mutations.

    A linear model keeps its loss, since its learning rate is in that loss's units.
    """

    def sample_lognormal(median: float, log2_sigma: float = 0.7) -> float:
        return median * 2 ** rng.gauss(0, log2_sigma)

    mutations: list[Callable[[], Trial]] = [
        lambda: {"lr": float(f"{min(sample_lognormal(options.lr), MAX_LEARNING_RATE):.2g}")},
        lambda: {"epoch": round(_clip(sample_lognormal(options.epoch * 1.2), 1, MAX_EPOCHS))},
        lambda: {
            "dropout": round(
                _clip(1 - sample_lognormal(1 - options.dropout, 0.4), 0.0, MAX_DROPOUT), 2
            )
        },
        lambda: {"wordNgrams": round(_clip(options.wordNgrams + rng.choice((-1, 1)), 1, 4))},
        lambda: dict(zip(("minn", "maxn"), rng.choice(CHARACTER_NGRAM_RANGES), strict=True)),
        lambda: {"dim": 16 * round(_clip(sample_lognormal(options.dim) / 16, 1, 16))},
        lambda: {"loss": rng.choice(("softmax", "softmax", "ova"))},
    ]
    weights = (3, 2, 2, 1, 2, 0, 0) if _is_trained_linearly(options) else (3, 3, 3, 1, 1, 1, 0.5)
    trial = trial | {"optimizer": options.optimizer}
    for mutate in rng.choices(mutations, weights, k=2):
        trial |= mutate()
    return trial
