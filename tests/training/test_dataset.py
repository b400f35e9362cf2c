import numpy as np
import pytest
from support import compute_topic_purity

import ftkit
from ftkit.options import make_options
from ftkit.text import corpus, sources
from ftkit.training import dense_weights
from ftkit.training.cpu import vectors
from ftkit.training.dataset import read_training_data

QUIET = dict(verbose=0, thread=1)
VECTOR_OPTIONS = dict(dim=16, bucket=5000, t=1, verbose=0)


def test_corpus_on_one_line_is_read_in_chunks(data_directory, tmp_path, monkeypatch):
    text = (data_directory / "corpus.txt").read_text().replace("\n", " ") * 16
    (tmp_path / "line").write_text(text)
    chunk_sizes, tokenize_chunk = [], corpus.CorpusBuilder._tokenize_chunk

    def record_size(builder, chunk):
        chunk_sizes.append(len(chunk.data))
        return tokenize_chunk(builder, chunk)

    monkeypatch.setattr(corpus.CorpusBuilder, "_tokenize_chunk", record_size)
    model = ftkit.train_unsupervised(tmp_path / "line", epoch=1, **VECTOR_OPTIONS)
    counts = dict(zip(*model.get_words(include_freq=True), strict=True))
    assert max(chunk_sizes) < len(text) / 2
    assert counts["apple"] == text.split().count("apple")
    assert compute_topic_purity(model) > 0.9


def test_examples_without_label_or_text_are_skipped():
    lines = ["__label__a x y", "unlabeled", "__label__b", "z __label__b"]
    with pytest.warns(ftkit.FtkitWarning, match="skipped 1 of 4 lines") as warnings:
        examples = read_training_data(lines, make_options("supervised")).examples
    assert len(warnings) == 2
    assert examples.as_text() == b"__label__a x y\nz __label__b\n"


def test_min_count_label_drops_rare_labels(data_directory):
    lines = [*(data_directory / "train.txt").read_text().splitlines(), "__label__once apple"]
    with pytest.warns(ftkit.FtkitWarning, match="-minCountLabel"):
        model = ftkit.train_supervised(lines, minCountLabel=2, epoch=1, **QUIET)
    assert "__label__once" not in model.labels


def test_pruning_token_types_keeps_all_labels(monkeypatch, data_directory):
    monkeypatch.setattr(corpus, "MAX_TOKEN_TYPES", 1000)
    lines = (data_directory / "train.txt").read_text().splitlines()
    lines += [f"__label__l{i} apple w{i} v{i}" for i in range(400)]
    with pytest.warns(ftkit.FtkitWarning, match="were dropped"):
        model = ftkit.train_supervised(lines, epoch=3, **QUIET)
    assert len(model.labels) == 404
    assert "w7" not in model
    assert model.test(data_directory / "test.txt")[1] > 0.9


def test_decimal_labels_emit_warning():
    lines = [f"__label__{i / 10} word" for i in range(10, 50)]
    with pytest.warns(ftkit.FtkitWarning, match="decimal numbers.* 40 unordered classes"):
        read_training_data(lines, make_options("supervised"))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("suffix", ["", ".0"])
def test_integer_labels_emit_no_warning(suffix):
    lines = [f"__label__{i}{suffix} word" for i in range(40)]
    assert len(read_training_data(lines, make_options("supervised")).examples) == 40


@pytest.mark.parametrize(("loss", "expected"), [("softmax", True), ("hs", False)])
def test_many_labels_suggest_hierarchical_softmax(loss, expected, capsys):
    lines = [f"__label__{i} w{i}" for i in range(2000)]
    ftkit.train_supervised(lines, loss=loss, dim=4, epoch=1, thread=1)
    assert ("-loss hs is much faster" in capsys.readouterr().err) == expected


@pytest.mark.filterwarnings("ignore:-wordNgrams")
def test_word_vectors_without_character_ngrams_have_no_buckets():
    model = ftkit.train_unsupervised(["a b c"] * 9, dim=4, maxn=0, wordNgrams=2, t=1, **QUIET)
    assert model.bucket == 0


def test_resume_keeps_the_words_and_buckets_of_a_version_1_run():
    """Version 1 stored every token, and always had 2,000,000 buckets."""
    lines = ["__label__a 4111111111111111", "__label__b other"]
    old_model = ftkit.train_supervised(lines, minCount=1, bucket=2_000_000, dim=4, **QUIET)
    options = make_options("supervised", dim=4)
    data = read_training_data(lines, options, checkpoint=old_model.weights)
    assert data.corpus.vocabulary.word_count == len(old_model.words)
    assert data.resolve_options(data.options).bucket == 2_000_000


@pytest.mark.filterwarnings("ignore:.*were dropped")
@pytest.mark.parametrize("max_token_types", [700, 10_000])
def test_corpus_is_independent_of_the_thread_count(max_token_types, monkeypatch):
    """With several threads, most words are looked up in snapshots, which pruning invalidates."""
    monkeypatch.setattr(corpus, "MAX_TOKEN_TYPES", max_token_types)
    monkeypatch.setattr(corpus, "CHUNK_IDS", 500)
    monkeypatch.setattr(sources, "CHUNK_BYTES", 400)
    rows = np.random.default_rng(0).zipf(1.2, (600, 10))
    lines = [" ".join(f"w{number}" for number in row) for row in rows]
    expected, actual = (
        read_training_data(lines, make_options("skipgram", thread=thread, minCount=2)).corpus
        for thread in (1, 4)
    )
    assert list(actual.tokens) == list(expected.tokens)
    np.testing.assert_array_equal(actual.counts, expected.counts)
    np.testing.assert_array_equal(actual.ids, expected.ids)
    np.testing.assert_array_equal(np.bincount(actual.ids), actual.counts)


def test_initialization_and_sync_are_independent_of_the_thread_count(data_directory, monkeypatch):
    def create_trainer(thread):
        options = make_options("skipgram", thread=thread, dim=20, bucket=5000, t=1)
        return read_training_data(data_directory / "corpus.txt", options).create_trainer(options)

    expected = create_trainer(1)
    monkeypatch.setattr(dense_weights, "CHUNK_TOKENS", 7)
    monkeypatch.setattr(vectors, "choose_thread_count", lambda *_: 4)
    actual = create_trainer(4)
    for trainer in expected, actual:  # pending updates
        cached_means = trainer.get_optimizer_arrays()["cached_means"]
        cached_means[:, :20] += np.random.default_rng(0).random((len(cached_means), 20))
        trainer.sync_weights()
    for name in "input_matrix", "row_offsets", "row_indices":
        np.testing.assert_array_equal(
            getattr(actual.weights, name), getattr(expected.weights, name)
        )
    assert len(expected.get_optimizer_arrays()["cached_means"]) > 3
    np.testing.assert_equal(actual.get_optimizer_arrays(), expected.get_optimizer_arrays())
