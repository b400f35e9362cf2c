"""Initialize training from a model, for `-continue` and `-pretrainedVectors`."""

from dataclasses import replace

import numpy as np

from ftkit.errors import OptionError
from ftkit.model.buckets import Buckets, lookup_rows
from ftkit.model.embedder import Embedder
from ftkit.model.weights import Weights
from ftkit.options import Options, get_flag
from ftkit.parallel import for_each_chunk
from ftkit.tasks import REGRESSION, Loss
from ftkit.text.string_array import encode_text
from ftkit.text.vocabulary import Vocabulary
from ftkit.training.protocol import Trainer

# These determine what a model's rows mean, so -continue cannot change them.
ARCHITECTURE_OPTIONS = (
    "architecture",
    "loss",
    "minn",
    "maxn",
    "bucket",
    "wordNgrams",
    "label",
    "normalize",
)
CHUNK_FLOATS = 1 << 20
# By loss, the lowest scales that keep the accuracy, so that corrected examples can still be fitted.
INPUT_ACCUMULATOR_SCALES = {Loss.SOFTMAX: 1, Loss.NS: 1, Loss.OVA: 3, Loss.HS: 20}
REPLAY_ACCUMULATOR_SCALE = 100  # synthetic examples must not reshape the input rows
OUTPUT_ACCUMULATOR_SCALE = 300
MAX_LINEAR_RATIO = 5
# Under one-vs-all, label weights rank well but are far from the log-loss's optimum, which does not.
LABEL_SPACE_OVA_SCALES = {False: 30, True: 10_000}  # without and with replay
FROZEN_ACCUMULATOR = 1e30


def _copy_options(options: Options, source: Options, names: tuple[str, ...], path: str) -> Options:
    """Set the options `names` to those of `source`, or raise if the user gave other values."""
    values = {name: getattr(source, name) for name in names}
    for name, expected in values.items():
        is_unused = name == "bucket" and not expected
        actual = getattr(options, name)
        if name in options.explicit_options and actual != expected and not is_unused:
            raise OptionError(
                f"{path} has {get_flag(name)} {expected!r}, not {actual!r}; leave the flag out"
            )
    return replace(options, **values, explicit_options=options.explicit_options.union(names))


def resolve_continue_options(options: Options, initial_weights: Weights, path: str) -> Options:
    """Take the architecture from `initial_weights`, and the defaults of its sampling options."""
    old = initial_weights.options
    if old.task is REGRESSION:
        raise OptionError(
            f"-continue cannot train the regression model {path}; train on all the data"
        )
    if old.task.is_supervised != options.task.is_supervised:
        raise OptionError(
            f"{path} is a {old.model} model; to reuse its vectors, give -pretrainedVectors"
        )
    if initial_weights.output is None and not old.is_linear:
        raise OptionError(
            f"{path} has no output layer to train further; give it as -pretrainedVectors"
        )
    requests_embedding = "architecture" in options.explicit_options and not options.is_linear
    if old.is_linear and (requests_embedding or options.explicit_options & {"dim", "optimizer"}):
        raise OptionError(
            f"{path} is a linear classifier; omit -architecture, -dim, -optimizer and -saveOutput, "
            "or train that model with -architecture embedding"
        )
    # A linear model's dim is its label count, which may grow.
    names = ARCHITECTURE_OPTIONS if old.is_linear else (*ARCHITECTURE_OPTIONS, "dim")
    return _copy_options(options, old, names, path).with_defaults(
        ws=old.ws, neg=old.neg or options.neg, t=old.t or options.t, minCount=old.minCount
    )


def resolve_pretrained_options(options: Options, initial_weights: Weights, path: str) -> Options:
    """Take `dim` from `initial_weights`, and the defaults of normalization and hashing."""
    old = initial_weights.options
    options = _copy_options(options, old, ("dim",), path).with_defaults(normalize=old.normalize)
    if not old.maxn:
        return options
    if not options.task.is_supervised and options.explicit_options.isdisjoint({"minn", "maxn"}):
        options = options.with_defaults(minn=old.minn, maxn=old.maxn)
    has_same_ngrams = (old.minn, old.maxn) == (options.minn, options.maxn)
    return options.with_defaults(bucket=old.bucket) if has_same_ngrams else options


def get_initial_vocabulary(initial_weights: Weights, options: Options) -> Vocabulary:
    """Return the entries to inherit. Pretrained words have a count of 1, and exclude labels."""
    if not options.pretrainedVectors:
        return initial_weights.vocabulary
    words = initial_weights.vocabulary.word_texts
    _, label_ids = words.find_tokens(encode_text(options.label))
    words = words[np.delete(np.arange(len(words)), label_ids)]
    counts = np.ones(len(words), np.int64)
    return Vocabulary(words.to_terminated_bytes(0), counts, len(words), len(words))


def _shares_buckets(initial_weights: Weights, options: Options) -> bool:
    if not options.pretrainedVectors:
        return True
    old = initial_weights.options
    is_same = (old.minn, old.maxn, old.bucket) == (options.minn, options.maxn, options.bucket)
    return is_same and old.maxn > 0 and not initial_weights.buckets.pruned


def choose_buckets(
    used_buckets: np.ndarray, options: Options, initial_weights: Weights | None
) -> Buckets:
    """Return the buckets that get rows: the initial ones and those in the mask `used_buckets`.

    A pruned model gets no new ones.
    """
    if initial_weights and _shares_buckets(initial_weights, options):
        old_ids = initial_weights.buckets.get_bucket_ids(len(initial_weights.ngram_rows))
        if initial_weights.buckets.pruned:
            return Buckets(np.sort(old_ids), pruned=True)
        used_buckets[old_ids] = 1
    ids = np.flatnonzero(used_buckets.view(bool))
    return Buckets(None if len(ids) == options.bucket else ids)


def _map_output_rows(old: Weights, new: Weights) -> np.ndarray:
    """Return the row of `new.output` for each leading row of `old.output` that remains valid."""
    if new.options.loss_type is Loss.HS:
        # Rows are inner nodes. New labels are grafted above the root; new words rebuild the tree.
        if new.output_count == old.output_count:
            return np.arange(old.output_count)
        return np.arange(old.output_count - 1 if new.options.task.is_supervised else 0)
    if new.options.task.is_supervised:
        return new.vocabulary.lookup_label_ids(old.vocabulary.label_texts)
    return new.vocabulary.lookup_word_ids(old.vocabulary.word_texts)


def copy_initial_weights(old: Weights, new: Weights) -> None:
    """Copy the rows of `old` to the corresponding rows of `new`."""
    shares_buckets, chunk_size = _shares_buckets(old, new.options), CHUNK_FLOATS // new.dim
    new_ids = new.vocabulary.lookup_word_ids(old.vocabulary.word_texts)
    bucket_ids = new.buckets.get_bucket_ids(len(new.ngram_rows))
    old_embedder, new_embedder = Embedder(old), Embedder(new)

    def copy_ngram_rows(chunk: slice) -> None:
        new.ngram_rows.values[chunk] = old.read_buckets(bucket_ids[chunk])

    def copy_word_rows(chunk: slice) -> None:
        old_ids = np.arange(chunk.start, chunk.stop)[new_ids[chunk] >= 0]
        if shares_buckets and not old.precomposed_words:
            rows = old.word_rows.read_rows(old_ids)
        else:
            vectors = old_embedder.embed_word_ids(old_ids, thread_count=1)
            rows = new_embedder.solve_word_rows(new_ids[old_ids], vectors)
        new.word_rows.values[new_ids[old_ids]] = rows

    for_each_chunk(copy_ngram_rows, len(bucket_ids) if shares_buckets else 0, chunk_size)
    for_each_chunk(copy_word_rows, len(new_ids), chunk_size)
    if old.output is not None and new.output is not None and not new.options.pretrainedVectors:
        row_ids = _map_output_rows(old, new)
        new.output.values[row_ids] = old.output.read_rows()[: len(row_ids)]


def _is_in_label_space(weights: Weights) -> bool:
    """Whether the input rows are label weights, as `-optimizer linear` exports them.

    fastText's format does not store the optimizer, but such a model's output matrix has a one-hot
    row for each column.
    """
    if weights.output is None or not 1 < weights.dim <= weights.output_count:
        return False
    entry_counts = np.count_nonzero(np.abs(weights.output.read_rows()) > 1e-6, axis=1)
    return bool(np.count_nonzero(entry_counts == 1) >= weights.dim)


def scale_adagrad_accumulators(
    trainer: Trainer, old: Weights, new_token_count: int, has_replay: bool
) -> None:
    """Reduce the step sizes of the rows that a classifier inherited from `old`.

    A model file has no accumulators, and with initial ones a few examples would overwrite it. They
    are multiplied by 1 + scale * old tokens / new tokens. New features and labels take full steps.
    """
    new, state = trainer.export_weights(), trainer.get_state()
    ratio = old.vocabulary.token_count / new_token_count
    input_scale = INPUT_ACCUMULATOR_SCALES[new.options.loss_type]
    if has_replay:
        input_scale = REPLAY_ACCUMULATOR_SCALE
        if new.output_count == old.output_count:
            # With few real examples and no new label, most of the gradient is replay's noise.
            ratio *= max(ratio / MAX_LINEAR_RATIO, 1)
    if (is_in_label_space := _is_in_label_space(old)) and new.options.loss_type is Loss.OVA:
        input_scale = LABEL_SPACE_OVA_SCALES[has_replay]
    inputs, outputs = state.arrays["input_history"].copy(), state.arrays["output_history"].copy()
    word_ids = new.vocabulary.lookup_word_ids(old.vocabulary.word_texts)
    ngram_ids = lookup_rows(new.hashing, old.buckets.get_bucket_ids(len(old.ngram_rows)))
    inputs[np.append(word_ids, new.vocabulary.word_count + ngram_ids)] *= 1 + input_scale * ratio
    outputs[_map_output_rows(old, new)] *= 1 + OUTPUT_ACCUMULATOR_SCALE * ratio
    if is_in_label_space:  # every column holds the bias, so an output step would shift all scores
        outputs[_map_output_rows(old, new)] = FROZEN_ACCUMULATOR
    trainer.set_state(
        replace(state, arrays={"input_history": inputs, "output_history": outputs}), new
    )
