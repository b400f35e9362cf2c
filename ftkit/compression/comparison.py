"""Measure how closely a compressed model follows the original, without any data."""

import math
from typing import Any

import numpy as np

from ftkit.compression.out_of_core import sample_indices
from ftkit.errors import ModelError
from ftkit.evaluation.regression import RegressionScores
from ftkit.model.classifier import Classifier
from ftkit.model.embedder import Embedder
from ftkit.model.index import normalize_rows
from ftkit.model.regressor import Regressor
from ftkit.model.weights import Weights
from ftkit.parallel import chunk_slices, map_ordered
from ftkit.tasks import REGRESSION
from ftkit.text.string_array import StringArray
from ftkit.text.vocabulary import END_OF_LINE, Vocabulary, decode_entries

MAX_COMPARED_WORDS = 100_000
OOV_WORD_COUNT = 10_000
MAX_SOURCE_WORDS = 300_000  # synthetic words derive from this many of the most frequent words
REPORT_SEED, FIT_SEED, PLANNING_SEED = 1, 2, 3  # the reported words are not the fitted ones
CHUNK_FLOATS = 1 << 19
MAX_COMPARED_FLOATS = 1 << 27  # for each group of words; a linear classifier's dim can be huge
MAX_ALIGNED_DIM = 4096
SYNTHETIC_TEXT_COUNT = 2000
MAX_TEXT_SOURCE_WORDS = 20_000
TEXT_LENGTH_RANGE = (2, 200)
WORD_GROUP_NAMES = {"kept": "kept words", "dropped": "dropped words", "unseen": "unseen words"}


def generate_oov_words(vocabulary: Vocabulary, count: int, seed: int) -> StringArray:
    """Return up to `count` out-of-vocabulary words. Half are one edit away from a known word. Half
    join a known prefix to a known suffix, as inflections and compounds do."""
    words = decode_entries(vocabulary.word_texts[:MAX_SOURCE_WORDS])
    words = [word for word in words if 1 < len(word) < 40 and word != "</s>"] or ["ab"]
    rng = np.random.default_rng(seed)
    word_ids = rng.integers(len(words), size=(2, count)).tolist()
    fractions = rng.random((2, count)).tolist()
    generated = []
    for i, (word_id, other_id, fraction, other_fraction) in enumerate(
        zip(*word_ids, *fractions, strict=True)
    ):
        word, other = words[word_id], words[other_id]
        index, other_index = int(fraction * len(word)), int(other_fraction * len(other))
        if i % 2:
            generated.append(word[: (len(word) + index + 2) // 2] + other[other_index:])
        else:  # a deletion, a substitution or an insertion
            edits = "", other[other_index], other[other_index] + word[index]
            generated.append(word[:index] + edits[i % 3] + word[index + 1 :])
    candidates = StringArray.from_strings(dict.fromkeys(generated))
    return candidates[vocabulary.table.lookup_ids(candidates) < 0]


def _fit_procrustes(old: Embedder, new: Embedder, words: StringArray) -> np.ndarray | None:
    """If the dimensions differ, return the orthogonal map that best aligns `new` with `old`."""
    if old.dim == new.dim:
        return None
    words = words[sample_indices(len(words), 20_000)]
    old_vectors, new_vectors = (normalize_rows(e.embed_raw_words(words)) for e in (old, new))
    left, _, right = np.linalg.svd(new_vectors.T @ old_vectors, full_matrices=False)
    return left @ right


def compute_mean_cosine(
    old: Embedder, new: Embedder, words: StringArray, alignment: np.ndarray | None = None
) -> float:
    """Return the mean over the words whose old vector is not zero, or NaN if there is none."""

    def compute_cosines(chunk: slice) -> np.ndarray:
        old_vectors = normalize_rows(old.embed_raw_words(words[chunk], thread_count=1))
        new_vectors = normalize_rows(new.embed_raw_words(words[chunk], thread_count=1))
        new_vectors = new_vectors if alignment is None else new_vectors @ alignment
        return np.einsum("ij,ij->i", old_vectors, new_vectors)[old_vectors.any(axis=1)]

    chunks = map_ordered(compute_cosines, chunk_slices(len(words), CHUNK_FLOATS // old.dim))
    cosines = np.concatenate([np.empty(0), *chunks])
    return float(cosines.mean()) if len(cosines) else math.nan


def compare_vectors(old: Weights, new: Weights) -> dict[str, Any]:
    """Return mean cosines for the shared words, the most frequent dropped ones, and OOV words."""
    if old.dim != new.dim and max(old.dim, new.dim) > MAX_ALIGNED_DIM:
        raise ModelError(f"cannot align vectors of dim {old.dim} with vectors of dim {new.dim}")
    old.verify_checksums()
    new.verify_checksums()
    words, embedders = old.vocabulary.word_texts, (Embedder(old), Embedder(new))
    is_shared = new.vocabulary.lookup_word_ids(words) >= 0
    max_count = min(MAX_COMPARED_WORDS, MAX_COMPARED_FLOATS // old.dim)
    groups = {
        "kept": words[is_shared][sample_indices(int(is_shared.sum()), max_count)],
        "dropped": words[~is_shared][:max_count],
        "unseen": generate_oov_words(old.vocabulary, min(OOV_WORD_COUNT, max_count), REPORT_SEED),
    }
    alignment = _fit_procrustes(*embedders, groups["kept"] if is_shared.any() else words)
    return {
        name: {"cosine": compute_mean_cosine(*embedders, group, alignment), "words": len(group)}
        for name, group in groups.items()
    }


def generate_texts(weights: Weights) -> list[bytes]:
    """Return synthetic texts of the training data's mean length. Each has a label, drawn by its
    frequency, and mixes words that alone predict that label with arbitrary words. A regression
    model has one label, so all its words are arbitrary."""
    vocabulary, rng = weights.vocabulary, np.random.default_rng(REPORT_SEED)
    word_count = min(MAX_TEXT_SOURCE_WORDS, MAX_COMPARED_FLOATS // max(vocabulary.label_count, 1))
    words = list(vocabulary.word_texts[:word_count]) or [END_OF_LINE]
    frequencies = vocabulary.counts[: len(words)] * [word != END_OF_LINE for word in words] + 1e-9
    label_counts = vocabulary.counts[vocabulary.word_count :] + 1.0
    length = int(np.clip(vocabulary.token_count / label_counts.sum() - 2, *TEXT_LENGTH_RANGE))
    word_labels = np.zeros(len(words), np.int32)
    if weights.options.task is not REGRESSION:
        word_labels = Classifier(Embedder(weights)).predict(words).ids[:, 0]
    label_counts *= np.isin(np.arange(len(label_counts)), word_labels)
    if not label_counts.any():  # no word has a feature
        return words
    texts = []
    text_counts = rng.multinomial(SYNTHETIC_TEXT_COUNT, label_counts / label_counts.sum())
    for label in np.flatnonzero(text_counts):
        topic = frequencies * (word_labels == label)
        probabilities = (topic / topic.sum() + frequencies / frequencies.sum()) / 2
        word_ids = rng.choice(len(words), (text_counts[label], length), p=probabilities)
        texts += [b" ".join(words[i] for i in row) for row in word_ids.tolist()]
    return texts


def compare_predictions(old: Weights, new: Weights) -> dict[str, Any]:
    """Return the fraction of synthetic texts for which two classifiers have the same top label,
    or the correlation of two regression models' values."""
    texts = generate_texts(old)
    if old.options.task is REGRESSION:
        values = (Regressor(Embedder(weights)).predict(texts) for weights in (new, old))
        pearson = RegressionScores.from_values(*values).pearson
        return {"correlation": {"pearson": pearson, "lines": len(texts)}}
    classifiers = Classifier(Embedder(old)), Classifier(Embedder(new))
    old_labels, new_labels = (classifier.predict(texts).ids for classifier in classifiers)
    return {
        "agreement": {"fraction": float((old_labels == new_labels).mean()), "lines": len(texts)}
    }


def format_loss_rows(report: dict[str, Any]) -> list[tuple[str, str]]:
    """Return a description and a formatted value for each measure in `report`."""
    rows = [
        (f"cosine, {report[key]['words']:,} {name}", report[key]["cosine"])
        for key, name in WORD_GROUP_NAMES.items()
        if key in report and report[key]["words"]
    ]
    if agreement := report.get("agreement"):
        rows.append((f"same label, {agreement['lines']:,} synthetic lines", agreement["fraction"]))
    if correlation := report.get("correlation"):
        rows.append((f"Pearson, {correlation['lines']:,} synthetic lines", correlation["pearson"]))
    for key, name in ("accuracy", "P@1"), ("rmse", "RMSE"):
        if f"{key}_after" in report:
            rows += [(f"{name} {time}", report[f"{key}_{time}"]) for time in ("before", "after")]
    return [(description, f"{value:.4f}") for description, value in rows]
