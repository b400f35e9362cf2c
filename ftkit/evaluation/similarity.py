"""Evaluation of word vectors on word-similarity, sentence-similarity and analogy data sets."""

import math
from collections import defaultdict
from typing import Any

import numpy as np

from ftkit.atomic import StrPath
from ftkit.errors import InputError
from ftkit.evaluation.datasets import Analogies, WordPair, read_dataset
from ftkit.model.embedder import Embedder
from ftkit.model.index import normalize_rows
from ftkit.model.neighbors import NeighborIndex
from ftkit.model.sentences import SentenceEmbedder, resolve_pooling
from ftkit.model.typos import TypoCorrector
from ftkit.text.sources import expand_globs
from ftkit.text.string_array import StringArray

MIN_SENTENCE_WORDS = 3
MIN_SENTENCE_BYTES = 36  # for scripts without spaces: 12 Chinese characters


def compute_ranks(values: np.ndarray) -> np.ndarray:
    """Return 1-based ranks; tied values get the mean of their ranks."""
    _, inverse, counts = np.unique(values, return_inverse=True, return_counts=True)
    return (counts.cumsum() - (counts - 1) / 2)[inverse]


def compute_spearman(x: np.ndarray, y: np.ndarray) -> float:
    """Return the Pearson correlation of the ranks, or NaN if either input is constant."""
    x, y = compute_ranks(x), compute_ranks(y)
    return float(np.corrcoef(x, y)[0, 1]) if x.std() and y.std() else math.nan


def _are_sentences(texts: StringArray) -> bool:
    word_counts = np.bincount(texts.find_tokens()[1], minlength=len(texts))
    is_sentence = (word_counts >= MIN_SENTENCE_WORDS) | (texts.lengths >= MIN_SENTENCE_BYTES)
    return bool(is_sentence.mean() > 0.5)


def _evaluate_pairs(
    embedder: Embedder, pairs: list[WordPair], typos: bool, pooling: str | None, path: str
) -> dict[str, Any]:
    texts = StringArray.from_strings(text for pair in pairs for text in (pair.first, pair.second))
    if pooling is not None or _are_sentences(texts):
        pooling = resolve_pooling(embedder.weights, pooling, "sif")
        sentence_embedder = SentenceEmbedder(embedder, pooling)
        if typos:
            sentence_embedder.check_typos()
        vectors = (TypoCorrector(embedder) if typos else sentence_embedder).embed_texts(texts)
        is_unknown = ~vectors.any(axis=1)
    else:
        vectors = (TypoCorrector(embedder) if typos else embedder).embed_words(texts)
        is_unknown = embedder.lookup_word_ids(texts) < 0
    vectors = normalize_rows(vectors)
    if not vectors.any(axis=1).reshape(-1, 2).all(axis=1).any():
        raise InputError(f"the model has no vectors for any of the {len(pairs):,} pairs in {path}")
    cosines = (vectors[0::2] * vectors[1::2]).sum(axis=1)
    return {
        "spearman": compute_spearman(cosines, np.array([pair.score for pair in pairs])),
        "pairs": len(pairs),
        "unknown": int(is_unknown.reshape(-1, 2).any(axis=1).sum()),
        **({"pooling": pooling} if pooling else {}),
    }


def _evaluate_analogies(
    embedder: Embedder, sections: Analogies, limit: int, path: str
) -> dict[str, Any]:
    """`a b c d` is correct if d is the nearest neighbor of b - a + c among the first `limit` words.

    A question that contains any other word is skipped.
    """
    index = NeighborIndex(embedder, limit)
    counts: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(3, int))
    for section, questions in sections.items():
        ids = embedder.lookup_word_ids([word for row in questions for word in row]).reshape(-1, 4)
        ids = ids[((ids >= 0) & (ids < limit)).all(axis=1)]
        triplets = embedder.weights.vocabulary.word_texts[ids[:, [1, 0, 2]].ravel()]
        predicted = index.search_analogies(triplets, 1, embedder.embed_words(triplets))
        correct_count = (predicted.ids[:, 0] == ids[:, 3]).sum()
        for group in {section, "syntactic" if section.startswith("gram") else "semantic", "all"}:
            counts[group] += correct_count, len(ids), len(questions) - len(ids)
    if not counts["all"][1]:
        raise InputError(
            f"each of the {counts['all'][2]:,} analogies in {path} has a word that is not among "
            f"the model's {limit:,} most frequent (-limit)"
        )
    results = {}
    for group in filter(counts.__contains__, [*sections, "semantic", "syntactic", "all"]):
        correct, asked, skipped = counts[group].tolist()
        accuracy = correct / asked if asked else math.nan
        results[group] = {"accuracy": accuracy, "asked": asked, "skipped": skipped}
    return {"sections": results}


def evaluate_vectors(
    embedder: Embedder, path: StrPath, limit: int, typos: bool, pooling: str | None = None
) -> dict[str, Any]:
    """Return Spearman's correlation for a file of pairs, or the accuracy for analogies."""
    first_path, *other_paths = expand_globs([path])
    if other_paths:
        raise InputError(f"{path} matches {len(other_paths) + 1} files; evaluate one at a time")
    dataset = read_dataset(first_path)
    if isinstance(dataset, list):
        return _evaluate_pairs(embedder, dataset, typos, pooling, first_path)
    return _evaluate_analogies(embedder, dataset, limit, first_path)
