"""Shrinking word vectors: pruning, rehashing, refitting and quantization."""

from collections import Counter, defaultdict

import numpy as np
import pytest
from support import compute_fnv_hash

import ftkit
from ftkit.compression import out_of_core
from ftkit.model import index


def compare_after_shrink(model, **options):
    report = ftkit.compare(model, model.shrink(verbose=0, **options))
    return {name: group["cosine"] for name, group in report.items() if group["words"]}


@pytest.mark.filterwarnings("ignore::ftkit.FtkitWarning")
@pytest.mark.parametrize("method", [None, "avg", "max", "select"])
@pytest.mark.parametrize("size", [1, 333, 1000, 50_000])
def test_kept_words_keep_their_vectors_exactly(method, size, vectors):
    small, words = vectors.shrink(vocab=50, size=size, method=method, verbose=0), vectors.words[:50]
    assert small.words == words
    assert len(small.weights.ngram_rows) <= size
    np.testing.assert_array_equal(small.get_word_vectors(words), vectors.get_word_vectors(words))


@pytest.mark.filterwarnings("ignore::ftkit.FtkitWarning")
@pytest.mark.parametrize("method", ["avg", "max"])
def test_rehashing_matches_numpy(method, vectors):
    row_counts = defaultdict(Counter)
    for word in vectors.words:
        for ngram, row in list(zip(*vectors.get_subwords(word), strict=True))[1:]:
            row_counts[compute_fnv_hash(ngram.encode()) % 333][row] += 1
    matrix, small = vectors.get_input_matrix(), vectors.shrink(size=333, method=method, verbose=0)
    for bucket, counts in row_counts.items():
        if method == "max":
            expected = matrix[min(counts, key=lambda row: (-counts[row], row))]
        else:
            expected = np.average(matrix[list(counts)], 0, list(counts.values()))
        actual = small.get_input_vector(len(small.words) + bucket)
        np.testing.assert_allclose(actual, expected, atol=1e-5)


def test_a_size_with_a_small_common_divisor_gets_a_suggestion(vectors):
    with pytest.warns(ftkit.FtkitWarning, match="1000 would lose less"):
        vectors.shrink(size=997, method="avg", verbose=0)


@pytest.mark.filterwarnings("error")
def test_a_budget_rehashes_to_a_divisor_of_the_bucket_count(vectors):
    small = vectors.shrink(budget="100kB", method="avg", format="fasttext", verbose=0)
    assert vectors.bucket % small.bucket == 0


def test_refitting_improves_the_dropped_words(vectors):
    refitted = compare_after_shrink(vectors, vocab=50, size=400)
    selected = compare_after_shrink(vectors, vocab=50, size=400, method="select")
    assert refitted["dropped"] > selected["dropped"]
    assert refitted["unseen"] >= selected["unseen"]


def test_selection_loses_less_than_rehashing(vectors):
    selected = compare_after_shrink(vectors, vocab=50, size=400, method="select")
    rehashed = compare_after_shrink(vectors, vocab=50, size=400, method="avg")
    assert selected["unseen"] > rehashed["unseen"]


@pytest.mark.parametrize(
    "options",
    [
        {"precision": "float16"},
        {"precision": "int8"},
        {"precision": "pq"},
        {"dim": 12},
        {"dim": 7, "precision": "pq"},
    ],
    ids=str,
)
def test_a_saved_model_approximates_the_original(options, vectors, tmp_path, monkeypatch):
    monkeypatch.setattr(out_of_core, "MAX_IN_MEMORY_BYTES", 1000)
    vectors.shrink(verbose=0, **options).save_model(tmp_path / "small")
    report = ftkit.compare(vectors, tmp_path / "small")
    assert min(report["kept"]["cosine"], report["unseen"]["cosine"]) > 0.95


@pytest.mark.parametrize("query_count", [1, 20])
@pytest.mark.parametrize(
    "options",
    [
        {"precision": "int8"},
        {"precision": "pq", "dim": 7},
        {"precision": "pq", "budget": "22kB"},
        {"precision": "pq", "format": "fasttext"},
    ],
    ids=str,
)
def test_a_quantized_search_matches_numpy(options, query_count, vectors, monkeypatch):
    monkeypatch.setattr(index, "CHUNK_FLOATS", 2000)
    monkeypatch.setattr(index, "TILE_FLOATS", 1500)
    small = vectors.shrink(verbose=0, **options)
    unit_vectors = index.normalize_rows(small.get_word_vectors(small.words))
    cosines = unit_vectors[:query_count] @ unit_vectors.T
    ids, scores = small.nearest(unit_vectors[:query_count], 5)
    np.testing.assert_allclose(scores, -np.sort(-cosines)[:, :5], atol=1e-5)
    np.testing.assert_allclose(scores, np.take_along_axis(cosines, ids, axis=1), atol=1e-5)
