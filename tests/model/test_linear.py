"""Queries to a linear classifier: its matrices, top words, neighbors and prediction paths."""

import pickle
import tracemalloc

import numpy as np
import pytest
from support import get_topic

import ftkit
import ftkit.util
from ftkit.errors import ModelError, OptionError
from ftkit.model import embedder, explain, matrices
from ftkit.text.string_array import StringArray


@pytest.fixture
def small_table_model(data_directory):
    return ftkit.train_supervised(data_directory / "test.txt", bucket=20_000, thread=1, verbose=0)


def test_input_matrix_has_the_rows_of_a_word(small_table_model):
    _, rows = small_table_model.get_subwords("apple")
    actual = small_table_model.get_input_matrix()[rows].mean(axis=0)
    np.testing.assert_allclose(actual, small_table_model.get_word_vector("apple"), atol=1e-6)


@pytest.mark.parametrize("order", [[0, 1, 2, 3], [1, 2, 3, 0]])
def test_set_matrices_stores_their_product(small_table_model, order, texts):
    model, expected = small_table_model, small_table_model.embedder.embed_texts(texts)[:, order]
    model.set_matrices(model.get_input_matrix(), model.get_output_matrix()[order])
    np.testing.assert_allclose(model.embedder.embed_texts(texts), expected, atol=0.05)


def test_set_matrices_adds_a_row_to_an_unused_bucket(small_table_model):
    inputs = small_table_model.get_input_matrix()
    row = np.flatnonzero(~inputs.any(axis=1))[-1]
    inputs[row] = expected = [0.5, 0, -0.25, 0]
    small_table_model.set_matrices(inputs, np.eye(4))
    np.testing.assert_allclose(small_table_model.get_input_vector(row), expected, rtol=0.05)


def test_set_matrices_refuses_wrong_shapes(linear):
    with pytest.raises(ModelError, match="do not fit"):
        linear.set_matrices(np.ones((5, 4)), np.eye(4))


def test_an_oversized_matrix_is_refused(linear, monkeypatch):
    monkeypatch.setattr(matrices, "MAX_LINEAR_MATRIX_FLOATS", 1000)
    with pytest.raises(ModelError, match="sparse"):
        linear.get_input_matrix()


@pytest.mark.parametrize("dim", [2, 50])
def test_reduce_model_is_refused(linear, dim):
    with pytest.raises(OptionError, match="-architecture embedding"):
        ftkit.util.reduce_model(linear, dim)


def test_pickle_gives_the_same_probabilities(linear, texts):
    copy = pickle.loads(pickle.dumps(linear))
    np.testing.assert_array_equal(copy.predict_proba(texts), linear.predict_proba(texts))


def test_neighbors_share_the_topic(linear):
    assert {get_topic(word) for _, word in linear.get_nearest_neighbors("whale")} == {"sea"}


@pytest.mark.parametrize("count", [1, 7, 10**6])
def test_top_words_equal_a_full_sort(linear, count, monkeypatch):
    monkeypatch.setattr(explain, "MIN_CHUNK_WORDS", 8)
    sums, _ = explain.sum_word_features(linear.classifier, StringArray.from_strings(linear.words))
    for scores, top_words in zip(sums.T, linear.strongest_words(count).values(), strict=True):
        expected = np.sort(scores[scores > 0])[::-1][:count]
        np.testing.assert_allclose([score for _, score in top_words], expected, atol=1e-4)
        assert top_words[0][0] == linear.words[scores.argmax()]


def test_top_words_of_one_label(linear):
    expected = {"__label__sea": linear.strongest_words(3)["__label__sea"]}
    assert linear.strongest_words(3, "sea") == expected


def test_top_words_of_many_labels_need_no_dense_matrix():
    lines = [f"__label__{i} w{i} common" for i in range(5000)]
    model = ftkit.train_supervised(lines, maxn=0, epoch=1, verbose=0)
    model.strongest_words(1, "0")  # loads the kernel
    tracemalloc.start()
    top_words = model.strongest_words(1)
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert top_words["__label__4321"][0][0] == "w4321"
    assert peak_bytes < 10_000_000  # labels x words would take 100 MB


def test_explanation_sums_to_the_logit(linear):
    text = "Apple, apple and a whale"
    scores = np.array([linear.explain(text, label).score for label in linear.labels])
    expected = np.exp(scores) / np.exp(scores).sum()
    np.testing.assert_allclose(linear.predict_proba([text])[0], expected, atol=1e-4)


def test_uncached_prediction_equals_cached(linear, linear_path, texts, monkeypatch):
    expected = linear.predict_proba(texts)
    monkeypatch.setattr(embedder, "MAX_CACHED_LABELS", 0)
    np.testing.assert_allclose(
        ftkit.load_model(linear_path).predict_proba(texts), expected, atol=1e-5
    )


@pytest.mark.parametrize("mode", ["supervised", "skipgram"])
def test_pretrained_vectors_initialize_an_embedding_model(
    mode, linear, linear_path, data_directory
):
    options = dict(pretrainedVectors=str(linear_path), lr=1e-9, epoch=1, thread=1, verbose=0)
    model = ftkit.train_unsupervised(data_directory / "test.txt", mode, **options)
    actual, expected = (each.get_word_vector("apple") for each in (model, linear))
    np.testing.assert_allclose(actual, expected, atol=1e-4)


@pytest.mark.parametrize("loss", ["softmax", "ova"])
def test_prediction_kernel_applies_the_calibration(loss, data_directory, texts):
    model = ftkit.train_supervised(data_directory / "test.txt", loss=loss, thread=1, verbose=0)
    scores = model.embedder.embed_texts(texts)
    expected = model.weights.linear.calibration.compute_probabilities(scores)
    np.testing.assert_allclose(model.predict_proba(texts), expected, atol=1e-4)
