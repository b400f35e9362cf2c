"""Single lookups have fast paths, which must agree with the batch paths."""

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from support import compute_fnv_hash

import ftkit
from ftkit.api.cache import BoundedCache
from ftkit.model.buckets import list_character_buckets
from ftkit.text.string_array import StringArray, decode_text, split_tokens

WHITESPACE_EDGE_CASES = "ab é音 \0\t\n\v\f\r\x1c\x85\xa0\u2003\udc80</s>"


@pytest.fixture(scope="module", params=["sparse", "dense", "pruned", "precomposed"])
def model(request, classifier_path, vectors_path, tmp_path_factory):
    if request.param == "precomposed":
        return ftkit.load_model(vectors_path).shrink(0, vocab=50, size=500, precision="int8")
    model = ftkit.load_model(classifier_path)
    if request.param == "dense":
        model.save_model(path := tmp_path_factory.mktemp("dense") / "m.bin", "fasttext")
        return ftkit.load_model(path)
    if request.param == "pruned":
        model.quantize(cutoff=600, qnorm=True, verbose=0)
    return model


@given(st.text(WHITESPACE_EDGE_CASES) | st.text())
def test_split_tokens_equals_the_kernel_tokenizer(text):
    assert split_tokens(text) == list(
        map(decode_text, StringArray.from_strings([text]).find_tokens()[0])
    )


@given(word=st.text("ab é音\0<", max_size=12).map(str.strip))
@example(word="apple")
@example(word="é" * 3000)
def test_subword_rows_average_to_the_word_vector(model, word):
    names, rows = model.get_subwords(word)
    is_known = word in model
    delimited, minn, maxn = f"<{word}>", model.minn, model.maxn
    ngrams = [
        delimited[start : start + n]
        for start in range(len(delimited))
        for n in range(minn, min(maxn, len(delimited) - start) + 1)
    ]
    ngrams = [] if is_known and model.weights.precomposed_words else ngrams
    ngram_rows = {ngram: model.get_subword_id(ngram) for ngram in ngrams}
    assert names == [word] * is_known + [ngram for ngram in ngrams if ngram_rows[ngram] >= 0]
    assert rows.tolist() == [model.get_word_id(word)] * is_known + [
        ngram_rows[n] for n in names[is_known:]
    ]
    if ngrams and not model.weights.buckets.pruned:
        buckets = list_character_buckets(model.weights.hashing, StringArray.from_strings([word]))[
            1
        ].tolist()
        assert buckets == [compute_fnv_hash(ngram.encode()) % model.bucket for ngram in ngrams]
        assert buckets == [row - len(model.words) for row in rows[is_known:]]
    total = sum((model.get_input_vector(row) for row in rows), np.zeros(model.dim))
    np.testing.assert_allclose(total / max(len(rows), 1), model[word], atol=1e-5)


def test_single_input_rows_equal_the_matrix(model):
    expected = model.weights.read_input(np.arange(count := model.weights.input_row_count))
    np.testing.assert_array_equal([model.get_input_vector(i) for i in range(count)], expected)


def test_input_row_out_of_range_is_rejected(model):
    for row in -1, model.weights.input_row_count:
        with pytest.raises(ftkit.FtkitError, match="no row"):
            model.get_input_vector(row)


def test_batch_with_repeated_words_equals_single_lookups(model, texts):
    words = [*" ".join(texts).split(), "", "</s>"] * 200
    expected = {word: model.get_word_vector(word) for word in words}
    np.testing.assert_array_equal(model.get_word_vectors(words), [expected[word] for word in words])


def test_full_cache_is_cleared():
    cache = BoundedCache(str.upper, 2)
    assert [cache[word] for word in "abaca"] == list("ABACA")
    assert list(cache) == ["c", "a"]


def test_bytes_arguments_equal_str_arguments(classifier):
    assert classifier.get_word_id(b"apple") == classifier.get_word_id("apple") >= 0
    assert classifier.get_label_id(b"__label__sea") == classifier.get_label_id("__label__sea") >= 0
    assert classifier.get_line(b"__label__sea pear") == (["pear", "</s>"], ["__label__sea"])


def test_lookup_of_a_number_is_a_type_error(classifier):
    with pytest.raises(TypeError, match="str or bytes"):
        classifier.get_word_id(3)


def test_label_subset_keeps_the_probabilities(classifier):
    expected = classifier.predict_proba(["ripe pear"])[0, classifier.get_label_id("__label__sea")]
    labels, probabilities = classifier.predict("ripe pear", labels="sea")
    assert labels == ("__label__sea",)
    assert probabilities[0] == pytest.approx(expected)


def test_threshold_applies_to_a_label_subset(classifier):
    assert classifier.predict("ripe pear", threshold=0.9, labels=["sea"])[0] == ()
