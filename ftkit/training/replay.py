"""Generative replay: synthetic examples that stand in for a classifier's original training text.

On examples of one label alone, a classifier learns to predict that label for every text. The
original text is unavailable, so words are sampled from P(word | label), which is proportional to
count(word) * P(label | word), and the initial model labels each sampled line.
"""

from dataclasses import replace

import numpy as np

from ftkit.log import logger, warn
from ftkit.model.classifier import Classifier
from ftkit.model.embedder import Embedder
from ftkit.model.explain import sum_word_features
from ftkit.model.weights import Weights
from ftkit.parallel import chunk_slices
from ftkit.text.corpus import GRAFT_COUNT
from ftkit.text.string_array import StringArray
from ftkit.text.vocabulary import END_OF_LINE
from ftkit.training.examples import ExampleIndex

INVERSE_TEMPERATURE = 1.2  # of P(label | word)
MAX_WORDS = 200_000
MAX_EXAMPLES = 1_000_000
# Long lines of independent words all lie near their label's mean, far from any decision boundary.
MIN_LINE_WORDS, MAX_LINE_WORDS = 3, 12
MAX_LINE_LABELS = 8
CHUNK_FLOATS = 1 << 22


def _has_label_shift(old_counts: np.ndarray, new_counts: np.ndarray) -> bool:
    """Whether a label is new, or exceeds 1.5 times its expected count by 4 standard deviations."""
    expected_counts = new_counts.sum() * old_counts / old_counts.sum()
    limits = np.where(old_counts > 0, 1.5 * expected_counts + 4 * np.sqrt(expected_counts + 1), 0)
    return bool((new_counts > limits).any())


def _sample_lines(
    classifier: Classifier, word_ids: np.ndarray, label_counts: np.ndarray, seed: int
) -> np.ndarray:
    """Return (line_count, line_length) word ids, in the proportions of `label_counts`."""
    weights, example_count = classifier.embedder.weights, label_counts.sum()
    word_counts = weights.vocabulary.counts[word_ids].clip(min=1)
    length = int(np.clip(round(word_counts.sum() / example_count), MIN_LINE_WORDS, MAX_LINE_WORDS))
    sums, feature_counts = sum_word_features(classifier, weights.vocabulary.word_texts[word_ids])
    features_per_word = np.average(feature_counts, weights=word_counts)
    features_per_word += max(weights.options.wordNgrams - 1, 0)
    contributions = (sums * (INVERSE_TEMPERATURE / length / features_per_word)).astype(np.float32)
    label_weights = classifier.get_label_weights(np.arange(len(label_counts)))
    log_priors = np.log(label_counts / example_count)
    log_normalizers = np.concatenate(
        [
            np.logaddexp.reduce(contributions[chunk] @ label_weights.T + log_priors, axis=1)
            for chunk in chunk_slices(len(word_ids), max(CHUNK_FLOATS // len(label_counts), 1))
        ]
    )
    line_counts = np.ceil(label_counts * min(MAX_EXAMPLES / example_count, 1)).astype(int)
    rng, lines = np.random.default_rng(seed % 2**64), []
    for label_weight, line_count in zip(label_weights, line_counts, strict=True):
        logits = contributions @ label_weight - log_normalizers
        scores = word_counts * np.exp(logits - logits.max())
        lines.append(rng.choice(word_ids, (line_count, length), p=scores / scores.sum()))
    return np.concatenate(lines)


def _predict_labels(classifier: Classifier, lines: np.ndarray) -> np.ndarray:
    """Return (line_count, k) label ids, or -1: the best label, and others of probability > 0.5."""
    tokens = classifier.embedder.weights.vocabulary.word_texts[lines.ravel()]
    text = StringArray.from_terminated_bytes(tokens.to_terminated_bytes(ord(" ")), ord(" "))
    length = lines.shape[1]
    texts = StringArray(
        text.data, text.starts[::length].copy(), text.ends[length - 1 :: length].copy()
    )
    ids, probabilities = classifier.predict(list(texts), MAX_LINE_LABELS)
    ids[:, 1:][probabilities[:, 1:] <= 0.5] = -1
    return ids


def add_replay_examples(
    examples: ExampleIndex, initial_weights: Weights, seed: int
) -> ExampleIndex:
    """Append synthetic examples, unless `examples` have about the initial label distribution."""
    corpus, old_vocabulary = examples.corpus, initial_weights.vocabulary
    vocabulary = corpus.vocabulary
    label_ids = vocabulary.lookup_label_ids(old_vocabulary.label_texts)
    old_counts = np.zeros(vocabulary.label_count, np.int64)
    old_counts[label_ids] = np.maximum(
        old_vocabulary.counts[old_vocabulary.word_count :] % GRAFT_COUNT, 1
    )
    if not _has_label_shift(old_counts, corpus.counts[corpus.label_ids]):
        return examples
    word_ids = np.arange(min(old_vocabulary.word_count, MAX_WORDS))
    word_ids = word_ids[
        word_ids != old_vocabulary.lookup_word_ids(StringArray.from_strings([END_OF_LINE]))
    ]
    word_token_count = old_vocabulary.token_count - 2 * old_counts.sum()  # less labels and `</s>`
    if not len(word_ids) or old_vocabulary.counts[word_ids].sum() < word_token_count / 2:
        warn(
            "the -continue model stores too few words to replay its labels, so the labels of "
            "-input will be predicted too often; add examples of the other labels"
        )
    if not len(word_ids):
        return examples
    classifier = Classifier(Embedder(initial_weights))
    lines = _sample_lines(classifier, word_ids, old_counts[label_ids], seed)
    logger.info(f"Replaying {len(lines):,} synthetic examples of the model's labels")
    labels = _predict_labels(classifier, lines)
    padded_ids = np.column_stack(
        [
            np.where(labels >= 0, vocabulary.word_count + label_ids[labels], -1),
            vocabulary.lookup_word_ids(old_vocabulary.word_texts)[lines],
            np.full(len(lines), corpus.end_of_line_id),
        ]
    )
    ids = padded_ids[padded_ids >= 0].astype(np.int32)
    offsets = len(corpus.ids) + np.append(0, (padded_ids >= 0).sum(axis=1).cumsum())
    return ExampleIndex(
        replace(
            corpus,
            ids=np.append(corpus.ids, ids),
            counts=corpus.counts + np.bincount(ids, minlength=len(corpus.counts)),
        ),
        np.append(examples.starts, offsets[:-1]),
        np.append(examples.ends, offsets[1:]),
        np.append(examples.label_counts, (labels >= 0).sum(axis=1, dtype=np.int32)),
        synthetic_count=len(lines),
    )
