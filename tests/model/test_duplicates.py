import faiss
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ftkit
from ftkit.kernels.native import copy_padded
from ftkit.model import duplicates, text_index
from ftkit.model.duplicates import find_duplicates
from ftkit.model.index import normalize_rows
from ftkit.model.text_index import TextSearcher, should_approximate
from ftkit.options.search import DuplicateOptions, IndexOptions, QueryOptions

METHODS = ["exact", "approximate"]


def prepare(vectors):
    return copy_padded(normalize_rows(np.asarray(vectors, np.float32)))


def generate_clusters(count, center_count, noise, seed=0, dim=30):
    rng = np.random.default_rng(seed)
    centers = rng.normal(size=(center_count, dim))
    return prepare(rng.choice(centers, count) + noise * rng.normal(size=(count, dim)))


def find_greedily(vectors, threshold):
    """Return the mask of the duplicates, by comparing each row with every kept one."""
    cosines, is_kept = vectors @ vectors.T, np.zeros(len(vectors), bool)
    for row in range(len(vectors)):
        is_kept[row] = not (cosines[row, is_kept] >= threshold).any()
    return ~is_kept


def assert_valid_matches(vectors, result, threshold):
    (rows,) = np.nonzero(result.kept_indices >= 0)
    kept_rows = result.kept_indices[rows]
    assert (kept_rows < rows).all() and (result.kept_indices[kept_rows] < 0).all()
    cosines = (vectors[rows] * vectors[kept_rows]).sum(axis=1)
    np.testing.assert_allclose(result.cosines[rows], cosines, atol=1e-6)
    assert (cosines >= threshold - 1e-6).all()


@given(st.integers(0, 1000), st.integers(0, 60), st.integers(1, 20), st.sampled_from([0.5, 0.9]))
def test_exact_result_equals_greedy_reference(seed, count, block_rows, threshold):
    rng = np.random.default_rng(seed)
    distinct_vectors = np.vstack([np.zeros(3), rng.normal(size=(25, 3))])
    vectors = prepare(rng.choice(distinct_vectors, count))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(duplicates, "BLOCK_ROWS", block_rows)
        patch.setattr(duplicates, "TILE_ROWS", 4)
        result = find_duplicates(vectors, DuplicateOptions(threshold=threshold))
    assert_valid_matches(vectors, result, threshold)
    assert ((result.kept_indices >= 0) == find_greedily(vectors, threshold)).all()


def test_matches_do_not_chain():
    angles = np.radians([0, 20, 40, 60, 80])
    vectors = prepare(np.stack([np.cos(angles), np.sin(angles)], axis=1))
    result = find_duplicates(vectors, DuplicateOptions(threshold=0.9))
    assert result.kept_indices.tolist() == [-1, 0, -1, 2, -1]


def test_approximate_matches_are_valid_and_nearly_complete(monkeypatch):
    monkeypatch.setattr(duplicates, "BLOCK_ROWS", 256)
    vectors = generate_clusters(3000, 1500, noise=0.2)
    results = [
        find_duplicates(vectors, DuplicateOptions(threshold=0.9, method="approximate", thread=n))
        for n in (1, 2)
    ]
    assert results[0].method == "approximate"
    assert_valid_matches(vectors, results[0], 0.9)
    assert (results[0].kept_indices >= 0).sum() >= 0.99 * find_greedily(vectors, 0.9).sum()
    np.testing.assert_equal(*results)


@pytest.mark.parametrize("noise", [0, 0.01])
@pytest.mark.parametrize("method", METHODS)
def test_one_row_of_a_huge_cluster_is_indexed(monkeypatch, method, noise):
    add_rows, indexed_rows = text_index.ExactIndex.add_rows, []
    monkeypatch.setattr(
        text_index.ExactIndex,
        "add_rows",
        lambda index, rows: (indexed_rows.extend(rows), add_rows(index, rows)),
    )
    vectors = generate_clusters(10_000, 1, noise)
    vectors[1::4] = generate_clusters(2500, 1, noise=100)
    result = find_duplicates(vectors, DuplicateOptions(method=method))
    assert result.method == method and indexed_rows == [0, *range(1, 10_000, 4)]


def test_threshold_1_matches_vectors_that_differ_by_rounding():
    vectors = generate_clusters(100, 1, noise=1e-7)
    assert (find_duplicates(vectors, DuplicateOptions(threshold=1)).kept_indices[1:] == 0).all()


@pytest.mark.parametrize("method", METHODS)
def test_reference_rows_are_the_only_candidates(method):
    vectors = generate_clusters(2000, 1000, noise=0.1)
    vectors[[1800, 1900, 1901]] = vectors[[7, 1899, 1899]]
    result = find_duplicates(vectors, DuplicateOptions(threshold=0.95, method=method), 1500)
    cosines = vectors[1500:] @ vectors[:1500].T
    expected = np.where(cosines.max(axis=1) >= 0.95, cosines.argmax(axis=1), -1)
    assert result.method == method and result.kept_indices.tolist() == expected.tolist()


@pytest.mark.parametrize(("method", "min_recall"), [("exact", 1), ("approximate", 0.95)])
def test_search_returns_exact_cosines_without_zero_vectors(method, min_recall):
    vectors, queries = np.split(generate_clusters(3050, 40, noise=1), [3000])
    vectors[::7] = queries[0] = 0
    searcher = TextSearcher(vectors, IndexOptions(method=method))
    ids, cosines = searcher.search(queries, QueryOptions(k=5))
    assert (ids[0] == -1).all() and (ids[1:] % 7).all()
    expected = queries[1:] @ vectors.T
    np.testing.assert_allclose(cosines[1:], np.take_along_axis(expected, ids[1:], 1), atol=1e-6)
    assert (np.diff(cosines) <= 0).all()
    assert (cosines[1:] >= np.sort(expected)[:, -5:-4] - 1e-6).mean() >= min_recall


def test_faiss_thread_count_is_restored():
    faiss.omp_set_num_threads(thread_count := 3)
    options = DuplicateOptions(method="approximate", thread=1)
    find_duplicates(generate_clusters(1000, 1000, noise=1), options)
    assert faiss.omp_get_max_threads() == thread_count


@pytest.mark.parametrize(
    ("row_count", "query_count", "expected"),
    [(10**7, 1000, False), (10**4, 10**4, False), (10**6, 10**4, True)],
)
def test_auto_approximates_many_queries_of_a_large_corpus(row_count, query_count, expected):
    assert should_approximate(IndexOptions(), (row_count, 112), query_count) == expected


def test_missing_extra_falls_back_unless_requested(monkeypatch):
    monkeypatch.setattr(text_index, "find_spec", lambda name: None)
    with pytest.warns(ftkit.FtkitWarning, match=r"\[search\] extra"):
        assert not should_approximate(IndexOptions(), (10**6, 112), 10**6)
    with pytest.raises(ftkit.FtkitError, match=r"\[search\] extra"):
        should_approximate(IndexOptions(method="approximate"), (10**6, 112), 1)


def test_texts_in_memory(vectors):
    texts = ["ripe pear", "", "rusty nail", "Ripe pear!", "", " "]
    assert ftkit.find_duplicates(vectors, texts).kept_indices.tolist() == [-1, -1, -1, 0, -1, -1]
    result = ftkit.find_duplicates(vectors, iter(texts), against=["", "Rusty nail"])
    assert result.kept_indices.tolist() == [-1, -1, 1, -1, -1, -1]
    assert ftkit.find_duplicates(vectors, texts, against=[]).kept_indices.max() == -1
    assert len(ftkit.find_duplicates(vectors, []).kept_indices) == 0


def test_table_is_not_read_as_its_column_names(vectors):
    with pytest.raises(TypeError, match="select its text column"):
        ftkit.find_duplicates(vectors, pd.DataFrame({"text": ["pear", "pear"]}))


def test_classifier_needs_a_threshold_and_its_empty_texts_match_nothing(classifier):
    with pytest.raises(ftkit.FtkitError, match="no default -threshold is safe"):
        ftkit.find_duplicates(classifier, ["a"])
    result = ftkit.find_duplicates(classifier, ["", "pear", "", "pear"], threshold=0.99)
    assert result.kept_indices.tolist() == [-1, -1, -1, 1]
