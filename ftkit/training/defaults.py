"""The embedding classifier's hyperparameters, inferred from the statistics of its examples."""

import numpy as np

from ftkit.options import Options, get_flag
from ftkit.tasks import CLASSIFICATION
from ftkit.text.corpus import Corpus
from ftkit.text.string_array import StringArray, decode_text, encode_text
from ftkit.training.examples import ExampleIndex

ADAGRAD_LEARNING_RATE = 1.0
MAX_LOSS_DECREASE = 15  # the first-order decrease of an example's loss in one step
MAX_FEATURES_WITHOUT_DROPOUT = 12
MAX_DROPOUT = 0.75
TARGET_STEP_COUNT = 300_000  # examples in all epochs, each counted as 1 - dropout
MAX_EPOCHS = 30  # unless that gives less than a tenth of TARGET_STEP_COUNT
MAX_CONTINUE_EPOCHS = 10
SINGLETON_BYTE_FRACTION = 0.5
CJK_CHARACTERS_PER_BYTE = 0.44  # text below this is mostly 3-byte characters
FIRST_IDEOGRAPH = "\u3400"
BUCKETS_PER_NGRAM = 16  # so that at most 1 in 16 n-grams collides with another
BUCKET_COUNTS = (2_000, 10_000, 50_000, 100_000, 250_000, 500_000, 1_000_000, 2_000_000)


def _sample_text(words: StringArray) -> str:
    sample = words[np.arange(0, len(words), len(words) // 1000 + 1)]
    return decode_text(sample.to_terminated_bytes(0))


def _estimate_characters_per_byte(words: StringArray) -> float:
    return len(sample := _sample_text(words)) / len(encode_text(sample))


def _get_word_bytes(corpus: Corpus) -> np.ndarray:
    """Return each token's length in bytes, or 0 for labels, `</s>` and oversized tokens."""
    lengths = corpus.tokens.lengths
    lengths[corpus.label_ids] = lengths[corpus.end_of_line_id] = 0
    return np.where(lengths < corpus.max_token_bytes, lengths, 0)


def _estimate_character_ngram_count(corpus: Corpus, options: Options, byte_count: int) -> float:
    """Estimate the number of character n-grams in `byte_count` bytes of the corpus's words."""
    if not options.maxn:
        return 0.0
    words = corpus.tokens[corpus.tokens.lengths < corpus.max_token_bytes]
    ngrams_per_character = options.maxn + 1 - max(options.minn, 1)
    return float(byte_count * _estimate_characters_per_byte(words) * ngrams_per_character)


def estimate_feature_count(examples: ExampleIndex, options: Options) -> float:
    """Estimate the mean number of words and character n-grams in an example."""
    corpus = examples.corpus
    byte_count = corpus.counts @ _get_word_bytes(corpus) if options.maxn else 0
    ngram_count = _estimate_character_ngram_count(corpus, options, byte_count)
    line_count = int(corpus.counts[corpus.end_of_line_id])
    return float(examples.word_counts.mean() + 1) + ngram_count / line_count


def infer_character_ngrams(corpus: Corpus) -> dict[str, int]:
    """Return `minn` and `maxn` if most of the text is in words that occur once.

    That is so in scripts without spaces, where new text would have few known words.
    """
    byte_counts = corpus.counts * _get_word_bytes(corpus)
    is_singleton = (corpus.counts == 1) & (byte_counts > 0)
    if byte_counts[is_singleton].sum() <= SINGLETON_BYTE_FRACTION * byte_counts.sum():
        return {}
    is_cjk = _estimate_characters_per_byte(corpus.tokens[is_singleton]) < CJK_CHARACTERS_PER_BYTE
    return {"minn": 1, "maxn": 3} if is_cjk else {"minn": 3, "maxn": 5}


def has_unspaced_ideographs(corpus: Corpus) -> bool:
    """Whether the text is like Chinese, whose words have one or two characters and no spaces."""
    if not infer_character_ngrams(corpus):
        return False
    sample = _sample_text(corpus.tokens[_get_word_bytes(corpus) > 0])
    return sum(character >= FIRST_IDEOGRAPH for character in sample) > len(sample) / 2


def estimate_ngram_count(corpus: Corpus, options: Options) -> float:
    """Return about an upper bound on the number of distinct character and word n-grams."""
    ngram_count = _estimate_character_ngram_count(corpus, options, _get_word_bytes(corpus).sum())
    return ngram_count + max(options.wordNgrams - 1, 0) * len(corpus.ids)


def infer_bucket_count(corpus: Corpus, options: Options) -> int:
    """Size the hash table to the corpus, since fastText's format stores every bucket."""
    min_count = BUCKETS_PER_NGRAM * estimate_ngram_count(corpus, options)
    return next((count for count in BUCKET_COUNTS if count >= min_count), BUCKET_COUNTS[-1])


def infer_defaults(examples: ExampleIndex, options: Options) -> Options:
    """Fill in the unset options. `-lr` selects fastText's SGD, so that its recipes still hold."""
    options = options.with_defaults(
        optimizer="sgd" if "lr" in options.explicit_options else "adagrad"
    )
    if options.optimizer == "sgd":
        return options
    is_unset = options.bucket and options.explicit_options.isdisjoint({"minn", "maxn"})
    if is_unset and (ngram_lengths := infer_character_ngrams(examples.corpus)):
        options = options.with_defaults(**ngram_lengths)
        options = options.with_defaults(bucket=infer_bucket_count(examples.corpus, options))
    keep_fraction = (
        MAX_FEATURES_WITHOUT_DROPOUT / estimate_feature_count(examples, options)
    ) ** 0.8
    dropout = round(min(max(1 - keep_fraction, 0.0), MAX_DROPOUT), 2)
    options = options.with_defaults(lr=ADAGRAD_LEARNING_RATE, dropout=dropout)
    epochs = TARGET_STEP_COUNT / (len(examples) * (1 - options.dropout))
    max_epochs = MAX_CONTINUE_EPOCHS if options.continueFrom else max(MAX_EPOCHS, epochs / 10)
    return options.with_defaults(epoch=round(min(max(epochs, 5), max_epochs, 1000)))


def init_adagrad_accumulator(
    examples: ExampleIndex, options: Options, frequencies: np.ndarray
) -> np.ndarray:
    """Return each input row's initial sum of squared gradients, given its count in the corpus.

    A row's gradient is inversely proportional to the example's feature count. A feature too
    frequent to belong to one label starts with smaller steps, as under IDF weighting.
    """
    feature_count = estimate_feature_count(examples, options) * (1 - options.dropout)
    label_count = min(examples.corpus.vocabulary.label_count, 20)
    relative_frequencies = 4 * label_count * frequencies / len(examples)
    return (10 / feature_count**2 * (1 + relative_frequencies**2)).astype(np.float32)


def get_output_lr_multiplier(label_count: int, loss: str) -> float:
    """With fewer labels, each output row gets more updates, so they must be smaller.

    A sigmoid's row must also learn its label's prior, so it takes larger steps than a softmax's.
    """
    return min(label_count / 45, 2) * (1 if loss == "softmax" else 3)


def get_max_loss_decrease(options: Options) -> float:
    """Return the clipping threshold, or 0 for none.

    AdaGrad needs clipping only under one-vs-all, where the first gradients sum over all labels
    and would saturate the accumulators.
    """
    return MAX_LOSS_DECREASE if options.optimizer == "sgd" or options.loss == "ova" else 0


def format_inferred_flags(requested: Options, resolved: Options) -> str:
    """Format the options that `infer_defaults` set as command-line flags."""
    if resolved.task is not CLASSIFICATION or resolved.optimizer == "sgd":
        return ""
    names = ["optimizer", "lr", "epoch", "dropout"]
    if resolved.is_linear:
        names = ["architecture", "loss", "lr", "epoch", "dropout", "wordNgrams", "minn", "maxn"]
    if resolved.optimizer == "linear":
        names += ["loss", "wordNgrams", "minn", "maxn", "bucket"]
    elif resolved.maxn != requested.maxn:
        names += ["minn", "maxn", "bucket"]
    return " ".join(
        f"{get_flag(name)} {getattr(resolved, name)}"
        for name in names
        if name not in requested.explicit_options
    )
