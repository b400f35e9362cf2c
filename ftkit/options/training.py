"""The training options, and `Options`: the flat record that a model keeps."""

from dataclasses import dataclass, field, replace
from functools import partial
from numbers import Real
from typing import Any

from ftkit.errors import OptionError
from ftkit.log import warn
from ftkit.options.common import InputOptions, ThreadOptions, VerbosityOptions
from ftkit.options.export import ExportOptions
from ftkit.options.quantize import QuantizeOptions
from ftkit.options.spec import (
    OptionGroup,
    get_specs,
    option,
    parse_byte_size,
    parse_options,
    parse_string,
    parse_strings,
    raise_first_conflict,
)
from ftkit.tasks import REGRESSION, TASKS, Loss, Task

MODES = tuple(TASKS)
VECTOR_MODES = tuple(mode for mode, task in TASKS.items() if not task.is_supervised)
SUPERVISED_MODES = tuple(mode for mode, task in TASKS.items() if task.is_supervised)
MODE_GROUP_NAMES = {VECTOR_MODES: "word vectors", SUPERVISED_MODES: "classifiers"}
LOSSES = tuple(loss.name.lower() for loss in Loss if loss is not Loss.MSE)  # those of fastText
NORMAL_FORMS = ("nfc", "nfkc")
NORMALIZATIONS = (*NORMAL_FORMS, "lower", "spaces", "punctuation", "cjk")
MAX_NGRAM_LENGTH = 1000
MAX_DIM = 10_000
CLASSIFIER_OPTIONS = (
    *("lr", "dim", "optimizer", "dropout", "classWeight", "minCountLabel"),
    *("pretrainedVectors", "continueFrom", "autotuneValidationFile"),
)

_stored_option = partial(option, stored=True)
_supervised_option = partial(option, modes=SUPERVISED_MODES)


def _parse_loss(flag: str, value: Any) -> str:
    return "ova" if (name := parse_string(flag, value)) == "one-vs-all" else name


def _parse_label_prefix(flag: str, value: Any) -> str:
    if (prefix := parse_string(flag, value)).split() != [prefix]:
        raise OptionError(f"{flag} needs a prefix without spaces, not {value!r}")
    return prefix


def _parse_path_or_fraction(flag: str, value: Any) -> str:
    is_number = isinstance(value, Real) and not isinstance(value, bool)
    return str(value) if is_number else parse_string(flag, value)


def _parse_model_size(flag: str, value: Any) -> str:
    if value != "":
        parse_byte_size(flag, value)
    return str(value)


def _parse_normalization(flag: str, value: Any) -> str:
    """Return the steps in the order of their application, joined by commas."""
    if isinstance(value, bool):
        value = "all" if value else ""
    names = ",".join(parse_strings(flag, value)).split(",")
    steps = {name.strip().lower() for name in names} - {"", "none"}
    if "all" in steps:
        steps = steps - {"all"} | set(NORMALIZATIONS) - {"nfc"}
    if unknown := steps - set(NORMALIZATIONS):
        choices = ", ".join(NORMALIZATIONS)
        raise OptionError(f"{flag} takes 'all' or {choices}, not {min(unknown)!r}")
    if steps.issuperset(NORMAL_FORMS):
        steps.remove("nfc")  # NFKC implies NFC
    return ",".join(step for step in NORMALIZATIONS if step in steps)


@dataclass(frozen=True, kw_only=True)
class TrainingOptions(OptionGroup):
    """The options of supervised, skipgram and cbow."""

    model: str = _stored_option("skipgram", "Training mode.", choices=MODES)
    lr: float = _stored_option(0.05, "Learning rate.", exclusive_minimum=0)
    dim: int = _stored_option(100, "Dimension of the vectors.", minimum=1, maximum=MAX_DIM)
    ws: int = _stored_option(
        5, "Size of the context window.", modes=VECTOR_MODES, minimum=1, maximum=1000
    )
    epoch: int = _stored_option(5, "Number of passes over the input.", minimum=1)
    minCount: int = _stored_option(
        5, "Minimum count for a word to get its own row.", minimum=0, aliases=("min_count",)
    )
    minCountLabel: int = _supervised_option(0, "Minimum count of a label.", stored=True, minimum=0)
    minn: int = _stored_option(
        3, "Minimum length of a character n-gram.", minimum=0, maximum=MAX_NGRAM_LENGTH
    )
    maxn: int = _stored_option(
        6, "Maximum length of a character n-gram; 0 for none.", minimum=0, maximum=MAX_NGRAM_LENGTH
    )
    neg: int = _stored_option(
        5, "Negative samples per target, for -loss ns.", minimum=0, maximum=10_000
    )
    wordNgrams: int = _supervised_option(
        1,
        "Maximum length of a word n-gram.",
        stored=True,
        minimum=0,
        maximum=MAX_NGRAM_LENGTH,
        aliases=("word_ngrams",),
    )
    loss: str = _stored_option("ns", "Loss function.", parser=_parse_loss, choices=(*LOSSES, "mse"))
    bucket: int = _stored_option(
        2_000_000, "Number of hash buckets for n-grams.", minimum=0, maximum=2 * 10**9
    )
    lrUpdateRate: int = _stored_option(
        100,
        "Only stored; the learning rate decays at every step.",
        minimum=0,
        aliases=("lr_update_rate",),
    )
    t: float = _stored_option(
        1e-4,
        "Subsample words whose frequency exceeds this.",
        modes=VECTOR_MODES,
        exclusive_minimum=0,
    )
    label: str = _stored_option(
        "__label__", "Prefix of labels.", parser=_parse_label_prefix, aliases=("label_prefix",)
    )
    pretrainedVectors: str = option(
        "",
        "Initialize the vectors from a .vec file or a model.",
        file="input",
        aliases=("pretrained_vectors",),
    )
    seed: int = _stored_option(0, "Random seed.", minimum=-(2**63), maximum=2**63 - 1)
    deterministic: bool = option(False, "Train the same model, to the byte, with any -thread.")

    architecture: str = _supervised_option(
        "embedding",
        "By default linear, or fastText's embedding model if an option needs that.",
        stored=True,
        choices=("linear", "embedding"),
    )
    optimizer: str = _supervised_option(
        "sgd",
        "By default adagrad; sgd if -lr is given, linear for -format fasttext.",
        stored=True,
        strict=True,
        choices=("sgd", "adagrad", "linear"),
    )
    dropout: float = _supervised_option(
        0.0,
        "Fraction of an example's features dropped in each step.",
        stored=True,
        strict=True,
        minimum=0,
        exclusive_maximum=1,
    )
    classWeight: str = _supervised_option(
        "none",
        "With balanced, rare labels get larger weights.",
        stored=True,
        strict=True,
        choices=("none", "balanced"),
    )
    weightField: str = _supervised_option(
        "", "Field of a table that contains each example's weight.", strict=True, metavar="NAME"
    )
    validation: str = _supervised_option(
        "",
        "File to evaluate after each epoch, or a fraction of the input to hold out.",
        strict=True,
        parser=_parse_path_or_fraction,
        file="input",
        metavar="FILE|X",
    )
    patience: int = _supervised_option(
        0, "Stop after this many epochs without improvement, and keep the best.", minimum=1
    )
    normalize: str = _stored_option(
        "",
        f"Normalize the text: 'all', or some of {', '.join(NORMALIZATIONS)}, joined by commas.",
        parser=_parse_normalization,
        metavar="STEPS",
    )

    continueFrom: str = option("", "Continue to train this model.", flag="-continue", file="input")
    checkpoint: str = option("", "Save the training state to this file.", file="output")
    checkpointEvery: float = option(300.0, "Seconds between checkpoints.", exclusive_minimum=0)
    resume: bool = option(False, "Resume from the -checkpoint file, if it exists.")

    autotuneValidationFile: str = _supervised_option(
        "",
        "Search for the options that score best on this file.",
        flag="-autotune-validation",
        strict=True,
        file="input",
    )
    autotuneMetric: str = _supervised_option(
        "f1",
        "f1, f1:LABEL, precisionAtRecall:PERCENT[:LABEL] or recallAtPrecision:PERCENT[:LABEL].",
        flag="-autotune-metric",
    )
    autotunePredictions: int = _supervised_option(
        1,
        "Number of labels predicted per line in the search.",
        flag="-autotune-predictions",
        minimum=-1,
    )
    autotuneDuration: float = _supervised_option(
        300.0, "Duration of the search in seconds.", flag="-autotune-duration", exclusive_minimum=0
    )
    autotuneModelSize: str = _supervised_option(
        "",
        "Maximum model size, such as 2M; writes a .ftz.",
        flag="-autotune-modelsize",
        parser=_parse_model_size,
        metavar="BYTES",
    )

    @property
    def task(self) -> Task:
        task = TASKS[self.model]
        return REGRESSION if task.is_supervised and self.loss == "mse" else task

    @property
    def loss_type(self) -> Loss:
        return Loss[self.loss.upper()]

    @property
    def is_linear(self) -> bool:
        return self.architecture == "linear"

    @property
    def uses_ngrams(self) -> bool:
        """Whether any feature is an n-gram."""
        return self.maxn > 0 or self.wordNgrams > 1

    def validate(self) -> None:
        super().validate()
        minn, maxn = self.minn, self.maxn
        raise_first_conflict(
            (0 < maxn < minn, f"-minn {minn} is more than -maxn {maxn}; lower -minn"),
            (
                self.uses_ngrams and not self.bucket,
                "-bucket must be positive when -maxn > 0 or -wordNgrams > 1",
            ),
            (self.loss_type is Loss.NS and not self.neg, "-loss ns needs -neg 1 or more"),
            (self.patience and not self.validation, "-patience needs -validation"),
            (
                self.deterministic and self.autotuneValidationFile,
                "autotune stops at a time limit, so it cannot be -deterministic; "
                "add -deterministic to the command that it prints",
            ),
            (self.resume and not self.checkpoint, "-resume needs -checkpoint FILE"),
            (
                self.continueFrom and self.pretrainedVectors,
                "give -continue or -pretrainedVectors, not both",
            ),
            (
                not self.autotunePredictions,
                "-autotune-predictions must be 1 or more, or -1 for all",
            ),
        )


@dataclass(frozen=True, kw_only=True)
class Options(QuantizeOptions, VerbosityOptions, ThreadOptions, InputOptions, TrainingOptions):
    """The options of training and `quantize`. A loaded model has only its stored ones set."""

    # How the command line will save the model, so that a conflict is found before training.
    export: ExportOptions = field(default_factory=ExportOptions)

    def validate(self) -> None:
        super().validate()
        is_regression = self.task is REGRESSION
        raise_first_conflict(
            (self.weightField and not self.textField, "-weightField needs -textField"),
            (
                self.loss == "mse" and (self.labelField or not is_regression),
                "-loss mse is for supervised with -targetField",
            ),
            (
                self.targetField and "loss" in self.explicit_options and not is_regression,
                f"-targetField needs -loss mse, not -loss {self.loss}",
            ),
            *(
                (is_regression, f"{get_flag(name)} is for classifiers, not for regression")
                for name in CLASSIFIER_OPTIONS
                if name in self.explicit_options
            ),
        )

    def get_stored_settings(self) -> dict[str, Any]:
        """The settings that a model file stores."""
        return {name: getattr(self, name) for name in STORED}

    def with_defaults(self, **values: Any) -> Options:
        """A copy with `values` for the options that the user did not set."""
        unset_names = values.keys() - self.explicit_options
        return replace(self, **{name: values[name] for name in unset_names})

    def with_input_options(self, source: InputOptions) -> Options:
        """A copy that reads text with the encoding and fields of `source`."""
        if source.targetField and self.task is not REGRESSION:
            raise OptionError(
                f"-targetField is for regression, and this model is for {self.task.name}"
            )
        values = {name: getattr(source, name) for name in get_specs(InputOptions)}
        return replace(self, weightField="", **values)

    def check_mode(self) -> None:
        """Report options that the training mode ignores.

        fastText accepts each of its flags in every mode, so those cause only a warning.
        """
        for name, spec in DECLARED.items():
            is_changed = name in self.explicit_options and getattr(self, name) != spec.default
            if is_changed and not spec.is_used_by(self.model):
                modes = spec.modes or ("quantize",)
                scope = MODE_GROUP_NAMES.get(modes) or " and ".join(modes)
                if spec.strict:
                    raise OptionError(f"{spec.flag} is for {scope}, not for {self.model}")
                warn(f"{spec.flag} is for {scope}; {self.model} ignores it")

    def check_quantize(self) -> None:
        """Warn of training options, which `quantize` uses only to retrain."""
        for name, spec in get_specs(TrainingOptions).items():
            if name in self.explicit_options and not self.retrain:
                warn(f"{spec.flag} is for training; quantize ignores it without -retrain")


DECLARED = get_specs(Options)
STORED = [name for name, spec in DECLARED.items() if spec.stored]
QUANTIZE_OPTION_NAMES = (
    *get_specs(QuantizeOptions),
    *get_specs(InputOptions),
    *("lr", "epoch", "thread", "deterministic", "verbose"),
)


def get_flag(name: str) -> str:
    """The command-line flag of the field `name` of `Options`."""
    return DECLARED[name].flag


def make_options(mode: str, /, **values: Any) -> Options:
    """Parse the user's `values` over the defaults of `mode`. None means unset."""
    mode = DECLARED["model"].parse(mode)
    defaults = {**TASKS[mode].option_defaults, "model": mode}
    if values.get("targetField") and TASKS[mode].is_supervised:
        defaults |= REGRESSION.option_defaults
    return parse_options(Options, values, defaults, allowed=DECLARED.keys() - {"model"})


def load_stored_options(settings: dict[str, Any]) -> Options:
    """Options from a model's header. fastText validates none, so only those that queries depend
    on are validated here."""
    for name, value in settings.items():
        if name not in STORED or type(value) is not DECLARED[name].value_type:
            raise OptionError(f"the setting {name} = {value!r} is unknown")
    critical = "model", "loss", "dim", "bucket", "minn", "maxn", "wordNgrams", "label", "normalize"
    # A linear model's dim is its label count, which `Weights` checks, and MAX_DIM does not limit.
    unlimited = {"dim"} if settings.get("architecture") == "linear" else set()
    names = {*critical, "architecture"} & settings.keys() - unlimited
    parsed = {name: DECLARED[name].parse(settings[name]) for name in sorted(names)}
    options = Options(**(settings | parsed))
    if options.uses_ngrams and not options.bucket:
        raise OptionError("it has n-grams but no buckets")
    return options
