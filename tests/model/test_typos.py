import numpy as np
import pytest
from support import run_ftkit

from ftkit.model.character_model import CharacterLanguageModel


@pytest.mark.parametrize(
    ("typo", "expected"),
    [("hmamer", "hammer"), ("wrkshop", "workshop"), ("мрое", "море"), ("ancxor", "anchor")],
)
def test_nearest_neighbor_of_a_typo_is_the_correct_spelling(typo, expected, vectors):
    assert vectors.get_nearest_neighbors(typo, 1, typos=True)[0][1] == expected


@pytest.mark.parametrize("word", ["apple", "nowhere-near"])
def test_known_word_or_word_without_a_close_spelling_is_unchanged(word, vectors):
    np.testing.assert_array_equal(vectors.get_word_vector(word, typos=True), vectors[word])


def test_sentence_vector_corrects_typos(vectors):
    actual = vectors.get_sentence_vectors(["a hmamer", ""], typos=True)
    np.testing.assert_allclose(actual, vectors.get_sentence_vectors(["a hammer", ""]), atol=0.01)


def test_nn_accepts_typos(vectors_path):
    assert run_ftkit("nn", vectors_path, 1, "-typos", "-query", "hmamer").startswith("hammer ")


def test_character_model_prefers_plausible_spellings(vectors):
    compute_log_probability = CharacterLanguageModel(vectors.words).compute_log_probability
    assert compute_log_probability("hammerer") > compute_log_probability("hamqmer") + 3


def test_character_model_scores_invalid_utf8(vectors):
    assert CharacterLanguageModel(vectors.words).compute_log_probability("\udcff") < 0
