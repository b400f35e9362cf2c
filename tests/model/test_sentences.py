import pickle
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ftkit
from ftkit.model.sentences import SAMPLE_WORDS, SIF_SMOOTHING
from ftkit.text.string_array import StringArray


def scale_to_unit(vector):
    return vector / (np.linalg.norm(vector) or 1)


def compute_reference_sif(model, words, counts):
    frequencies = dict(zip(model.words, counts / counts.sum(), strict=True))

    def weigh_word(word):
        return SIF_SMOOTHING / (SIF_SMOOTHING + frequencies.get(word, 0)) * model[word]

    common = scale_to_unit(sum(frequencies[w] * weigh_word(w) for w in model.words[:SAMPLE_WORDS]))
    total = sum(map(weigh_word, words), np.zeros(model.dim))
    return scale_to_unit(total - total @ common * common)


@pytest.fixture
def load_vec(tmp_path):
    def load(words):
        matrix = np.random.default_rng(0).normal(size=(len(words), 8))
        rows = (" ".join([word, *map(str, row)]) for word, row in zip(words, matrix, strict=True))
        (tmp_path / "v.vec").write_text("\n".join(rows) + "\n")
        return ftkit.load_model(tmp_path / "v.vec")

    return load


@pytest.mark.parametrize("is_shrunk", [False, True])
def test_sif_matches_reference(vectors, texts, is_shrunk):
    if is_shrunk:
        vectors = vectors.shrink(vocab=50, precision="int8")
    texts = [*texts[:-2], "zzz " + "x" * 40, " ".join(texts[:40])]
    counts = vectors.get_words(include_freq=True)[1]
    expected = [compute_reference_sif(vectors, text.split(), counts) for text in texts]
    actual = vectors.get_sentence_vectors(texts, pooling="sif")
    np.testing.assert_allclose(actual, expected, atol=1e-5)


def test_sif_estimates_frequencies_of_vec_file_from_rank(load_vec):
    model = load_vec(["the", "a", "cat", "dog"])
    expected = compute_reference_sif(model, ["the", "dog"], 1 / np.arange(1, 5))
    actual = model.get_sentence_vector("the unknown dog", pooling="sif")
    np.testing.assert_allclose(actual, expected, atol=1e-5)


@pytest.mark.parametrize(
    ("vocabulary", "text", "words"),
    [
        ("the cat dog été", "“The CAT,” (dog)… ÉTÉ!", "the cat dog été"),
        ("The the cat Cat", "The Cat.", "The Cat"),
        ("e mail e-mail cat", "(e-mail), cat/mail\N{NO-BREAK SPACE}e", "e-mail cat mail e"),
        ("c c++ ? cat", "c++ ? !!", "c++ ?"),
        ("label cat dog", "__label__dog cat </s>", "cat"),
    ],
)
def test_sif_adapts_text_to_vocabulary(load_vec, vocabulary, text, words):
    model = load_vec(vocabulary.split())
    expected = compute_reference_sif(model, words.split(), 1 / np.arange(1, len(model.words) + 1))
    np.testing.assert_allclose(model.get_sentence_vector(text, pooling="sif"), expected, atol=1e-5)


@pytest.mark.parametrize("pooling", ["sif", "sum"])
def test_vector_is_independent_of_batch(vectors, pooling):
    pieces = st.sampled_from(["apple", "Whale", " ", ",", "’", "É", "\udcff", "</s>", "x" * 30])

    @given(st.lists(st.lists(pieces, max_size=80).map("".join), min_size=1, max_size=5))
    def check_batch(texts):
        batch = vectors.get_sentence_vectors(texts, pooling=pooling)
        singles = [vectors.get_sentence_vector(text, pooling=pooling) for text in texts]
        np.testing.assert_array_equal(batch, singles)
        assert set(np.linalg.norm(batch, axis=1).round(4)) <= {0, 1}

    check_batch()
    assert not vectors.get_sentence_vectors(["", " \t"], pooling=pooling).any()


def test_sum_adds_word_vectors_and_word_ngram_rows(vectors, texts):
    options = replace(vectors.weights.options, wordNgrams=2)
    model = ftkit.Model(weights=replace(vectors.weights, options=options, pooling="sum"))
    extractor = replace(model.weights, options=replace(options, model="supervised")).features
    for words in (text.split() for text in [*texts[:5], " ".join(texts[:40] * 20)]):
        tokens = StringArray.from_strings(words)
        offsets, rows, _ = extractor.extract(tokens, np.full(len(words), -1)).ngrams
        bigram_sum = model.weights.ngram_rows.read_rows(rows[offsets[len(words)] :]).sum(axis=0)
        expected = scale_to_unit(model.get_word_vectors(words).sum(axis=0) + bigram_sum)
        np.testing.assert_allclose(model.get_sentence_vector(" ".join(words)), expected, atol=1e-4)


def test_sum_of_int8_rows_matches_word_vectors(vectors, texts):
    model = vectors.shrink(vocab=150, precision="int8")
    texts = [*texts, " ".join(texts), *("pear " * count + "nail" for count in (62, 63, 64))]
    expected = np.array([model.get_word_vectors(text.split()).sum(axis=0) for text in texts])
    expected /= np.linalg.norm(expected, axis=1, keepdims=True).clip(1e-9)
    for suffix in "", " </s> __label__x":
        actual = model.get_sentence_vectors([text + suffix for text in texts], pooling="sum")
        np.testing.assert_allclose(actual, expected, atol=1e-5)


def test_stored_pooling_survives_saving_pickling_and_shrinking(vectors, texts, tmp_path):
    expected = vectors.get_sentence_vectors(texts, pooling="sif")
    vectors.get_sentence_vector("apple")  # fills the cache that `set_pooling` invalidates
    vectors.set_pooling("sif")
    vectors.save_model(tmp_path / "m.bin")
    for model in vectors, ftkit.load_model(tmp_path / "m.bin"), pickle.loads(pickle.dumps(vectors)):
        np.testing.assert_array_equal(model.get_sentence_vectors(texts), expected)
        np.testing.assert_array_equal(model.get_sentence_vector(texts[0]), expected[0])
    assert vectors.shrink(precision="int8").pooling == "sif"


def test_continued_model_keeps_pooling(vectors, data_directory, tmp_path):
    vectors.set_pooling("sif")
    vectors.save_model(tmp_path / "m.bin")
    options = dict(continueFrom=tmp_path / "m.bin", epoch=1, verbose=0)
    assert ftkit.train_unsupervised(data_directory / "corpus.txt", **options).pooling == "sif"


@pytest.mark.parametrize("format", ["fasttext", "vec"])
def test_format_without_pooling_is_refused(vectors, format, tmp_path):
    vectors.set_pooling("sum")
    with pytest.raises(ftkit.FtkitError, match="pooling, sum"):
        vectors.save_model(tmp_path / "m", format)


def test_invalid_pooling_is_an_error(vectors, classifier):
    with pytest.raises(ftkit.FtkitError, match="one of mean, sif, sum, not 'max'"):
        vectors.get_sentence_vector("apple", pooling="max")
    with pytest.raises(ftkit.FtkitError, match="-typos needs -pooling mean"):
        vectors.get_sentence_vectors(["apple"], typos=True, pooling="sif")
    with pytest.raises(ftkit.FtkitError, match="-pooling sif is for word vectors"):
        classifier.get_sentence_vectors(["apple"], pooling="sif")
    assert classifier.get_sentence_embedder(default="sif").pooling == "mean"
