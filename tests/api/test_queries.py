import numpy as np
import pytest
from support import compute_fnv_hash

import ftkit

MATRIX = np.random.default_rng(0).normal(size=(9000, 33)).round(3)
UNIT_VECTORS = MATRIX / np.linalg.norm(MATRIX, axis=1, keepdims=True)


@pytest.fixture(scope="module")
def random_vectors(tmp_path_factory):
    path = tmp_path_factory.mktemp("vectors") / "random.vec"
    path.write_text("".join(f"w{i} {' '.join(map(str, row))}\n" for i, row in enumerate(MATRIX)))
    return ftkit.load_model(path)


@pytest.mark.parametrize("k", [5, 20_000])
def test_nearest_matches_numpy(k, random_vectors):
    expected = -np.sort(-UNIT_VECTORS[:37] @ UNIT_VECTORS.T)[:, :k]
    np.testing.assert_allclose(random_vectors.nearest(MATRIX[:37], k).scores, expected, atol=1e-5)


def test_neighbors_of_a_word_exclude_it(random_vectors):
    expected = [f"w{i}" for i in np.argsort(-UNIT_VECTORS @ UNIT_VECTORS[3])[1:5]]
    assert [word for _, word in random_vectors.get_nearest_neighbors("w3", 4)] == expected


def test_neighbors_of_a_vector_include_its_word(random_vectors):
    assert random_vectors.get_nearest_neighbors(MATRIX[3], 1) == [(pytest.approx(1), "w3")]


def test_sentence_vector_batch_matches_single_calls(vectors, texts):
    expected = list(map(vectors.get_sentence_vector, texts * 300))
    np.testing.assert_array_equal(vectors.get_sentence_vectors(iter(texts * 300)), expected)


def test_word_vector_batch_matches_single_calls(vectors, texts):
    expected = [vectors[text] for text in texts * 300]
    np.testing.assert_array_equal(vectors.get_word_vectors(texts * 300), expected)


def test_words_are_sorted_by_frequency(vectors):
    words, counts = vectors.get_words(include_freq=True)
    assert words == vectors.words
    assert (np.diff(counts) <= 0).all()


def test_labels_of_word_vectors_are_the_words(vectors):
    assert vectors.labels == vectors.words


def test_word_ids(vectors):
    assert vectors.get_word_id(vectors.words[5]) == 5
    assert vectors.get_word_id("zzz") == -1
    assert "apple" in vectors


def test_label_ids(classifier):
    assert classifier.get_label_id(classifier.labels[2]) == 2
    assert classifier.get_label_id("apple") == -1


def test_subword_ids_follow_the_fnv_hash(vectors):
    subwords, row_ids = vectors.get_subwords("apple")
    expected = len(vectors.words) + compute_fnv_hash(b"<ap") % 20_000
    assert subwords[:2] == ["apple", "<ap"]
    assert row_ids[1] == vectors.get_subword_id("<ap") == expected


def test_input_matrix_has_a_row_for_each_word_and_bucket(vectors):
    assert vectors.get_input_matrix().shape == (len(vectors.words) + 20_000, 24)


def test_word_vector_is_the_mean_of_its_input_rows(vectors):
    rows = list(map(vectors.get_input_vector, vectors.get_subwords("apple")[1]))
    np.testing.assert_allclose(np.mean(rows, axis=0), vectors["apple"], atol=1e-6)


def test_get_line_separates_words_and_known_labels(classifier):
    words, labels = classifier.get_line("__label__sea a __label__no b")
    assert (words, labels) == (["a", "b", "</s>"], ["__label__sea"])


def test_get_line_accepts_a_list(classifier):
    assert classifier.get_line(["a"]) == ([["a", "</s>"]], [[]])


def test_word_without_ngrams_does_not_change_a_sentence_vector(data_directory):
    model = ftkit.train_unsupervised(
        data_directory / "corpus.txt", minn=6, maxn=6, dim=4, epoch=1, verbose=0
    )
    assert not model["qz"].any()
    expected = model.get_sentence_vector("apple")
    np.testing.assert_array_equal(model.get_sentence_vector("apple qz"), expected)


def test_reduce_model_keeps_most_neighbors(vectors):
    neighbors_before = {word for _, word in vectors.get_nearest_neighbors("apple", 30)}
    assert ftkit.util.reduce_model(vectors, 12) is vectors
    assert vectors["apple"].shape == (12,)
    neighbors_after = {word for _, word in vectors.get_nearest_neighbors("apple", 30)}
    assert len(neighbors_before & neighbors_after) > 20


def test_find_nearest_neighbor_skips_banned_rows():
    matrix = np.array([[2, 2], [1, 1], [0, 0.0]])
    assert ftkit.util.find_nearest_neighbor(np.ones(2), matrix, {0}) == 1
