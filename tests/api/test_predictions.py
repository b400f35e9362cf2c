from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import precision_recall_curve
from support import compute_fnv_hash, format_labeled_lines, generate_examples

import ftkit

TOKENS = st.sampled_from(["apple", "the", "</s>", "__label__x", "\n", "q" * 24, "q" * 25])


def compute_reference_vector(model, text):
    """The mean of the rows of the words, their character n-grams, and the word bigrams."""
    tokens = text.replace("\0", " ").encode().split()
    words = [token for token in tokens if token != b"</s>" and not token.startswith(b"__label__")]
    words.append(b"</s>")
    row_ids = [row_id for word in words for row_id in model.get_subwords(word)[1]]
    hashes = [(compute_fnv_hash(word) ^ 2**31) - 2**31 for word in words]  # sign-extended
    buckets = [(a * 116049371 + b) % 2**64 % model.bucket for a, b in pairwise(hashes)]
    row_ids += [len(model.words) + bucket for bucket in buckets]
    return model.get_input_matrix()[row_ids].mean(axis=0, dtype=float)


@given(st.lists(TOKENS | st.text(max_size=9), max_size=70).map(" ".join))
def test_predictions_match_numpy(classifier_path, text):
    model = ftkit.load_model(classifier_path)
    hidden = compute_reference_vector(model, text)
    np.testing.assert_allclose(model.get_sentence_vector(text), hidden, atol=1e-5)
    exponentials = np.exp(model.get_output_matrix() @ hidden)
    expected = exponentials / exponentials.sum()
    np.testing.assert_allclose(model.predict_proba([text, text]), [expected] * 2, atol=1e-5)


@pytest.mark.parametrize("text", ["apple the whale " * 5000, "apple" * 3000], ids=["text", "token"])
def test_very_long_input_matches_numpy(text, classifier):
    expected = compute_reference_vector(classifier, text)
    np.testing.assert_allclose(classifier.get_sentence_vector(text), expected, atol=2e-3)


def test_one_text_gives_fasttexts_types(classifier):
    labels, probabilities = classifier.predict("ripe\napple")
    assert labels == ("__label__fruit",)
    assert probabilities.dtype == np.float64


def test_several_texts_give_fasttexts_types(classifier):
    labels, probabilities = classifier.predict(["ripe apple", "whale"], on_unicode_error="strict")
    assert labels == [["__label__fruit"], ["__label__sea"]]
    assert [row.dtype for row in probabilities] == [np.float32] * 2


def test_native_predict_gives_probability_label_pairs(classifier):
    labels, probabilities = classifier.predict("ripe apple", 2)
    expected = list(zip(probabilities, labels, strict=True))
    assert classifier.f.predict("ripe apple\n", 2, 0.0, "strict") == expected


def test_threshold_removes_labels(classifier):
    assert classifier.predict("apple whale", -1, 1)[0] == ()
    assert classifier.predict(["apple"], -1, 0.5)[0] == [["__label__fruit"]]


def test_negative_threshold_keeps_every_label(classifier):
    assert len(classifier.predict("apple", -1, -1)[0]) == 4


def test_empty_batch(classifier):
    assert classifier.predict([]) == ([], [])


def test_lone_surrogate_is_accepted(classifier):
    assert classifier.predict("apple \ud83d")[0] == ("__label__fruit",)


def test_labels_restrict_the_prediction(classifier):
    assert classifier.predict("apple", labels=["sea"])[0] == ("__label__sea",)


@pytest.mark.parametrize("text", [None, ["a", None], [3.5]])
def test_non_text_raises_type_error(text, classifier):
    with pytest.raises(TypeError):
        classifier.predict(text)


@pytest.mark.parametrize("k", [1, 4])
def test_ties_are_ordered_by_label_frequency(k, classifier):
    classifier.set_matrices(classifier.get_input_matrix(), np.zeros((4, 20)))
    assert classifier.predict("apple", k)[0] == tuple(classifier.labels[:k])


def test_batch_matches_single_calls(classifier, texts):
    batch = texts * 300
    ids, scores = classifier.predict_batch(np.array(batch), k=2)
    expected = list(map(classifier.predict, batch))
    assert [classifier.labels[i] for i in ids[:, 0]] == [labels[0] for labels, _ in expected]
    assert scores[:, 0].tolist() == [probabilities[0] for _, probabilities in expected]


def test_meter_matches_scikit_learn(classifier):
    examples = [
        (topic if index % 3 else "sea", text)
        for index, (topic, text) in enumerate(generate_examples(200, 8))
    ]
    label = "__label__sea"
    meter = classifier.get_meter(format_labeled_lines(examples).splitlines())
    probabilities = classifier.predict_proba([text for _, text in examples])
    scores = probabilities[:, classifier.get_label_id(label)]
    precision, recall, _ = precision_recall_curve([topic == "sea" for topic, _ in examples], scores)
    assert meter.precision_at_recall(0.7, label) == pytest.approx(precision[recall >= 0.7].max())
    assert meter.recall_at_precision(0.8, label) == pytest.approx(recall[precision >= 0.8].max())
    np.testing.assert_array_equal(meter.score_vs_true(label)[0], np.sort(scores))
    assert meter.precision_recall_curve()[1].max() == 1
