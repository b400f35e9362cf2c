"""The feature extractor against the fused query kernel, and the attributions built on it."""

from functools import partial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import format_labeled_lines, generate_examples

import ftkit
from ftkit.model.explain import sum_word_features
from ftkit.model.pooling import compute_term_weights, sum_by_term
from ftkit.text.string_array import StringArray

WORDS = ["apple", "pears", "море", "unknown", "x" * 40, "__label__sea", "</s>"]


@pytest.fixture(scope="module", params=["dense", "pruned", "linear"])
def model(request, classifier_path):
    if request.param == "linear":
        lines = format_labeled_lines(generate_examples(300, seed=1)).splitlines()
        return ftkit.train_supervised(lines, wordNgrams=3, verbose=0)
    model = ftkit.load_model(classifier_path)
    if request.param == "pruned":
        model.quantize(cutoff=600, verbose=0)
    return model


@given(words=st.lists(st.sampled_from(WORDS), max_size=80))
def test_extracted_features_sum_to_the_text_vector(model, words):
    weights, text = model.weights, " ".join(words)
    tokens = StringArray.from_strings(model.embedder.tokenize_text(text))
    features = weights.features.extract(tokens, weights.vocabulary.lookup_word_ids(tokens))
    expected = [
        compute_term_weights(weights, features)
        @ sum_by_term(weights, features, partial(read_column, column))
        for column in range(4)
    ]
    np.testing.assert_allclose(model.get_sentence_vector(text)[:4], expected, atol=2e-5)


def read_column(column, table, rows):
    return table.read_rows(rows)[:, column]


@pytest.mark.parametrize("count", [1, 7, 10**6])
def test_top_words_equal_a_full_sort(classifier, count):
    sums, _ = sum_word_features(classifier.classifier, StringArray.from_strings(classifier.words))
    all_scores = classifier.get_output_matrix() @ sums.T
    for scores, top_words in zip(
        all_scores, classifier.strongest_words(count).values(), strict=True
    ):
        expected = np.sort(scores)[::-1][:count]
        np.testing.assert_allclose([score for _, score in top_words], expected, atol=1e-3)
        assert top_words[0][0] == classifier.words[scores.argmax()]


def test_top_words_of_one_label(classifier):
    expected = {"__label__sea": classifier.strongest_words(3)["__label__sea"]}
    assert classifier.strongest_words(3, "sea") == expected
