"""Attribute a classifier's score to features. The score is linear, with one term for each."""

from collections import defaultdict
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ftkit.kernels import knn
from ftkit.kernels.linear.terms import SparseRows
from ftkit.kernels.linear.word_scores import list_word_scores
from ftkit.kernels.native import copy_padded, round_up_to_lanes
from ftkit.model.classifier import Classifier
from ftkit.model.index import search_inner_product
from ftkit.model.pooling import compute_term_weights, sum_by_term
from ftkit.model.regressor import Regressor
from ftkit.model.weights import Weights
from ftkit.text.string_array import StringArray
from ftkit.text.vocabulary import decode_entries

MIN_CHUNK_WORDS, MAX_CHUNK_WORDS = 256, 1 << 14


class Part(NamedTuple):
    """A word, with its character n-grams, or a word n-gram."""

    text: str
    first: int  # the index of its first word in the text
    words: int  # its word count
    push: float  # its contribution to the score


@dataclass(frozen=True)
class Explanation:
    """The parts' contributions sum to `score`: the label's logit or, under `hs`, the sum of the
    margins on its path through the tree. For regression, `label` names the target, `score` is the
    predicted value, and `probability` is None."""

    label: str
    probability: float | None
    score: float
    parts: list[Part]


def sum_word_features(
    model: Classifier | Regressor, words: StringArray, thread_count: int | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Return the sum of each word's rows, and its feature count."""
    weights = model.embedder.weights
    is_known = weights.vocabulary.lookup_word_ids(words) >= 0
    feature_counts = weights.features.extract_subwords(words).feature_counts + is_known
    means = model.embedder.embed_raw_words(words, thread_count=thread_count)
    return means * feature_counts[:, None], feature_counts


def compute_term_scores(
    model: Classifier | Regressor, text: str | bytes, label_weights: np.ndarray
) -> tuple[list[str], list[tuple[int, int]], np.ndarray]:
    """Return the tokens, and each term's (first token, token count) and contribution to a score.

    The contributions are linear in `label_weights`, and exclude the bias.
    """
    embedder, weights = model.embedder, model.embedder.weights
    tokens = StringArray.from_strings(names := embedder.tokenize_text(text))
    features = weights.features.extract(tokens, weights.vocabulary.lookup_word_ids(tokens))
    if weights.linear:
        raw_scores = embedder.embed_single(text, is_word=False)
        factors = weights.linear.calibration.get_factors(raw_scores)
        label_weights = (label_weights * factors).astype(np.float32)
    scores = sum_by_term(weights, features, lambda table, rows: table.dot(rows, label_weights))
    scores *= compute_term_weights(weights, features)
    return names, features.spans, scores


def _sum_by_span(names: list[str], spans: list[tuple[int, int]], scores: np.ndarray) -> list[Part]:
    contributions: dict[tuple[int, int], float] = defaultdict(float)
    for span, score in zip(spans, scores.tolist(), strict=True):
        contributions[span] += score
    return [
        Part(" ".join(names[first : first + count]), first, count, contribution)
        for (first, count), contribution in contributions.items()
    ]


def explain_value(regressor: Regressor, text: str | bytes) -> Explanation:
    """Explain a predicted value, in the target's units. The intercept is attributed to `</s>`."""
    names, spans, scores = compute_term_scores(regressor, text, np.ones(1, np.float32))
    scores *= regressor.slope
    scores[len(names) - 1] += regressor.intercept
    value = regressor.predict([text]).item()
    return Explanation(regressor.target_name, None, value, _sum_by_span(names, spans, scores))


def find_extreme_words(regressor: Regressor, count: int) -> dict[str, list[tuple[str, float]]]:
    """Return the `count` words that raise the value most, and those that lower it most."""
    regressor.embedder.weights.verify_checksums()
    words = regressor.embedder.weights.vocabulary.word_texts
    scores = regressor.slope * sum_word_features(regressor, words)[0][:, 0].astype(float)
    order = np.argsort(-scores)
    extremes = {"high": order[scores[order] > 0], "low": order[scores[order] < 0][::-1]}
    return {
        name: list(zip(decode_entries(words[ids[:count]]), scores[ids].tolist(), strict=False))
        for name, ids in extremes.items()
    }


def explain_prediction(
    classifier: Classifier, text: str | bytes, label: str | None = None
) -> Explanation:
    """Explain the score of `label`, or of the most probable label."""
    weights, probabilities = classifier.embedder.weights, classifier.predict_probabilities([text])
    label_ids = probabilities.argmax(1) if label is None else classifier.resolve_label_ids([label])
    (label_weights,) = classifier.get_label_weights(label_ids)
    names, spans, scores = compute_term_scores(classifier, text, label_weights)
    if weights.linear:  # the bias is attributed to `</s>`
        raw_scores = classifier.embedder.embed_single(text, is_word=False)
        scores[len(names) - 1] += weights.linear.calibration.get_biases(raw_scores)[label_ids[0]]
    parts = _sum_by_span(names, spans, scores)
    label_name, probability = classifier.label_names[label_ids[0]], probabilities[0, label_ids[0]]
    return Explanation(label_name, float(probability), float(scores.sum()), parts)


def _rank_sparse_words(
    weights: Weights, label_ids: np.ndarray, count: int
) -> list[tuple[np.ndarray, np.ndarray]]:
    """Return the ids and scores of each label's top `count` words, among those that score over 0.

    A label's threshold rises to its `count`th score so far, so that few candidates are sorted.
    """
    tables = weights.word_rows.kernel_view, weights.ngram_rows.kernel_view
    word_sizes, ngram_sizes = (np.diff(table.sparse_offsets) for table in tables)
    thresholds = np.full(weights.dim, np.inf, np.float32)
    thresholds[label_ids] = 0
    labels, ids, scores = np.empty(0, np.int32), np.empty(0, np.int32), np.empty(0, np.float32)
    words, start = weights.vocabulary.word_texts, 0
    score_buffer = np.zeros(round_up_to_lanes(len(thresholds)), np.float32)
    while start < len(words):  # chunks double, since ever fewer words pass the thresholds
        stop = min(start + min(start + MIN_CHUNK_WORDS, MAX_CHUNK_WORDS), len(words))
        word_ids = np.arange(start, stop, dtype=np.int32)
        offsets, rows, _ = weights.features.extract_subwords(words[start:stop])
        capacity = word_sizes[word_ids].sum() + ngram_sizes[rows].sum()
        capacity = min(capacity, len(word_ids) * len(label_ids))
        subwords = SparseRows(offsets=offsets, columns=rows, values=np.empty(0, np.float32))
        out = SparseRows(
            offsets=np.zeros_like(offsets),
            columns=np.empty(capacity, np.int32),
            values=np.empty(capacity, np.float32),
        )
        list_word_scores(*tables, word_ids, subwords, thresholds, score_buffer, out)
        labels = np.append(labels, out.columns[: out.offsets[-1]])
        ids = np.append(ids, word_ids.repeat(np.diff(out.offsets)))
        scores = np.append(scores, out.values[: out.offsets[-1]])
        # A positive float's bits have the order of its value.
        order = np.argsort((labels.astype(np.int64) << 32) - scores.view(np.int32), kind="stable")
        ranks = np.arange(len(order)) - labels[order].searchsorted(labels[order])
        last = order[ranks == count - 1]
        thresholds[labels[last]] = scores[last]
        labels, ids, scores = (array[order[ranks < count]] for array in (labels, ids, scores))
        start = stop
    bounds = labels.searchsorted(np.column_stack([label_ids, label_ids + 1])).tolist()
    return [(ids[first:stop], scores[first:stop]) for first, stop in bounds]


def find_top_words(
    classifier: Classifier, count: int, label: str | None = None
) -> dict[str, list[tuple[str, float]]]:
    """Return the `count` highest-weighted words of `label`, or of every label."""
    classifier.embedder.weights.verify_checksums()
    words = classifier.embedder.weights.vocabulary.word_texts
    label_ids = (
        np.arange(classifier.label_count)
        if label is None
        else classifier.resolve_label_ids([label])
    )

    def scan_chunk(workspace: knn.SearchWorkspace, chunk: slice) -> None:
        sums, _ = sum_word_features(classifier, words[chunk], thread_count=1)
        knn.update_top_k(workspace, copy_padded(sums), chunk.start)

    k = max(min(count, len(words)), 1)
    if classifier.embedder.weights.linear:
        ranked = _rank_sparse_words(classifier.embedder.weights, label_ids, k)
    else:
        queries = classifier.get_label_weights(label_ids)
        ranked = list(zip(*search_inner_product(queries, k, len(words), scan_chunk), strict=True))
    return {
        classifier.label_names[label_id]: list(
            zip(decode_entries(words[ids[ids >= 0]]), scores.tolist(), strict=False)
        )[:count]
        for label_id, (ids, scores) in zip(label_ids, ranked, strict=True)
    }
