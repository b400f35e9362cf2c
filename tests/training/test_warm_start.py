import numpy as np
import pytest
from support import (
    compute_topic_purity,
    format_labeled_lines,
    generate_examples,
    generate_overlapping_lines,
    run_fasttext,
)

import ftkit
from ftkit.errors import FtkitError
from ftkit.text import corpus

QUIET = dict(verbose=0, thread=1)
NEGLIGIBLE_TRAINING = dict(lr=1e-9, epoch=1, **QUIET)
VECTOR_OPTIONS = dict(dim=16, bucket=5000, t=1, verbose=0)
LOSSES = ["softmax", "hs", "ova", "ns"]


def generate_lines(count, seed, *topics):
    return format_labeled_lines(generate_examples(count, seed, topics)).splitlines()


def generate_intent_lines(count, seed, label_ids=range(30)):
    return generate_overlapping_lines(count, seed, label_ids, label_count=30)


@pytest.fixture
def train_and_save(tmp_path):
    def train(lines, format="ftkit", **values):
        ftkit.train_supervised(lines, **values, **QUIET).save_model(tmp_path / "old", format)
        return tmp_path / "old"

    return train


@pytest.mark.parametrize("name", ["with_header.vec", "without_header.txt", "model.bin"])
def test_pretrained_word_vectors_are_copied(name, vectors, tmp_path):
    vectors.save_model(tmp_path / "model.bin")
    vectors.save_model(tmp_path / "with_header.vec")
    rows = (tmp_path / "with_header.vec").read_text().split("\n", 1)[1]
    (tmp_path / "without_header.txt").write_text(rows)
    lines = ["__label__a apple", "__label__b whale"]
    model = ftkit.train_supervised(lines, pretrainedVectors=tmp_path / name, **NEGLIGIBLE_TRAINING)
    np.testing.assert_allclose(model["violin"], vectors["violin"], atol=1e-4)


def test_pretrained_ngram_rows_are_copied(vectors, vectors_path, data_directory):
    model = ftkit.train_unsupervised(
        data_directory / "train.txt", pretrainedVectors=vectors_path, t=1, **NEGLIGIBLE_TRAINING
    )
    np.testing.assert_allclose(model["applesauce"], vectors["applesauce"], atol=1e-5)


def test_conflicting_dim_is_rejected(vectors_path, data_directory):
    with pytest.raises(FtkitError, match="-dim 24"):
        ftkit.train_supervised(data_directory / "train.txt", pretrainedVectors=vectors_path, dim=7)


@pytest.mark.parametrize("loss", LOSSES)
def test_few_correct_examples_keep_the_accuracy(loss, train_and_save):
    lines, test_lines = generate_intent_lines(3000, seed=1), generate_intent_lines(10_000, seed=2)
    path = train_and_save(lines, loss=loss, dim=32, epoch=10)
    model = ftkit.train_supervised(lines[:50], continueFrom=path, **QUIET)
    assert model.test(test_lines)[1] > ftkit.load_model(path).test(test_lines)[1] - 0.005


def test_corrected_examples_are_learned(train_and_save):
    path = train_and_save(generate_intent_lines(3000, seed=1), dim=32, epoch=10)
    old_model = ftkit.load_model(path)
    lines = generate_intent_lines(200, seed=2)
    errors = [line for line in lines if old_model.predict(line)[0][0] != line.split()[0]]
    assert ftkit.train_supervised(errors, continueFrom=path, **QUIET).test(errors)[1] > 0.25


@pytest.mark.parametrize("format", ["ftkit", "fasttext"])
@pytest.mark.parametrize("loss", LOSSES)
def test_new_label_is_learned_and_old_labels_are_kept(loss, format, train_and_save, data_directory):
    path = train_and_save(
        generate_lines(1500, 1, "fruit", "tools", "sea"), format, loss=loss, dim=16
    )
    model = ftkit.train_supervised(generate_lines(400, 2, "music"), continueFrom=path, **QUIET)
    assert len(model.labels) == 4
    assert (
        min(scores["recall"] for scores in model.test_label(data_directory / "test.txt").values())
        > 0.9
    )


@pytest.mark.parametrize("is_new_label", [True, False])
def test_examples_of_one_label_do_not_cause_overprediction(is_new_label, train_and_save):
    old_lines = generate_intent_lines(3000, seed=1, label_ids=range(is_new_label, 30))
    new_lines = generate_intent_lines(100, seed=2, label_ids=[0])
    path = train_and_save(old_lines, dim=32, epoch=10)
    models = [
        ftkit.train_supervised(new_lines, continueFrom=path, **QUIET),
        ftkit.train_supervised(old_lines + new_lines, dim=32, epoch=10, **QUIET),
    ]
    test_lines = generate_intent_lines(6000, seed=3)
    actual, expected = (model.test_label(test_lines)["__label__0"] for model in models)
    assert actual["precision"] > expected["precision"] - 0.15
    assert actual["recall"] > expected["recall"] - 0.15


def test_successive_new_labels_keep_the_huffman_tree(train_and_save):
    """Without training, the old labels' probabilities are all multiplied by one factor."""
    lines = generate_intent_lines(500, seed=1)
    path = train_and_save(lines, loss="hs", dim=8, epoch=1)
    old_model = ftkit.load_model(path)
    expected = old_model.predict_proba(lines[:20])
    for new_lines in ["__label__x k1"], ["__label__y k2", "__label__z k3", lines[0]]:
        model = ftkit.train_supervised(new_lines, continueFrom=path, **NEGLIGIBLE_TRAINING)
        model.save_model(path)
    actual = model.predict_proba(lines[:20])[:, [model.labels.index(x) for x in old_model.labels]]
    np.testing.assert_allclose(actual / actual.sum(axis=1, keepdims=True), expected, rtol=0.01)


def test_fasttext_rebuilds_the_grafted_tree(train_and_save, tmp_path):
    path = train_and_save(generate_intent_lines(500, 1, range(2, 30)), loss="hs", dim=8, epoch=5)
    model = ftkit.train_supervised(generate_intent_lines(40, 2, [0, 1]), continueFrom=path, **QUIET)
    model.save_model(tmp_path / "new.bin", "fasttext")
    lines = generate_intent_lines(100, seed=3)
    output = run_fasttext("predict", tmp_path / "new.bin", "-", stdin="\n".join(lines) + "\n")
    assert output.split() == [labels[0] for labels in model.predict(lines)[0]]


def test_graft_beyond_the_count_limit_is_rejected(train_and_save, monkeypatch):
    path = train_and_save(generate_intent_lines(100, seed=1), loss="hs", dim=8, epoch=1)
    monkeypatch.setattr(corpus, "MAX_TREE_COUNT", 2 * corpus.GRAFT_COUNT)
    with pytest.raises(FtkitError, match="cannot add more labels"):
        ftkit.train_supervised(["__label__x k1"], continueFrom=path, **QUIET)


def test_validation_holds_out_real_examples_only(train_and_save, capsys):
    path = train_and_save(generate_lines(500, 1, "fruit", "tools"), dim=8, epoch=5)
    ftkit.train_supervised(generate_lines(50, 2, "sea"), continueFrom=path, validation=0.2)
    log = capsys.readouterr().err
    assert "Holding out 10 " in log
    assert "Replaying 50" in log


def test_replay_allocates_no_word_ngram_rows(train_and_save):
    path = train_and_save(generate_lines(500, 1, "fruit", "tools"), dim=8, epoch=5, wordNgrams=2)
    model = ftkit.train_supervised(["__label__sea whale shark"], continueFrom=path, **QUIET)
    assert len(model.weights.ngram_rows) == len(ftkit.load_model(path).weights.ngram_rows) + 2


def test_replay_without_stored_words_emits_warning(train_and_save):
    path = train_and_save(["__label__a 这是第一句话", "__label__b 那是另一句话"], dim=8)
    with pytest.warns(ftkit.FtkitWarning, match="too few words"):
        ftkit.train_supervised(["__label__c 还有第三句话"], continueFrom=path, **QUIET)


@pytest.mark.parametrize("loss", ["ns", "hs"])
@pytest.mark.parametrize("mode", ["skipgram", "cbow"])
def test_word_vectors_learn_new_words_and_keep_the_old(mode, loss, tmp_path):
    old_texts, new_texts = (
        [text for _, text in generate_examples(3000, 1, topics)]
        for topics in (("fruit", "tools"), ("sea", "music"))
    )
    old_model = ftkit.train_unsupervised(old_texts, mode, loss=loss, **VECTOR_OPTIONS)
    old_model.save_model(tmp_path / "old")
    model = ftkit.train_unsupervised(new_texts, mode, continueFrom=tmp_path / "old", verbose=0)
    assert {"whale", "apple"} <= set(model.words)
    assert model.dim == 16
    # Seeds give 0.89 to 1. If either half were untrained, it would be below 0.75.
    assert compute_topic_purity(model) > 0.85


def test_replay_uses_the_true_counts_of_grafted_labels(train_and_save, capsys):
    path = train_and_save(generate_lines(500, 1, "fruit", "tools"), loss="hs", dim=8, epoch=5)
    ftkit.train_supervised(generate_lines(50, 2, "sea"), continueFrom=path, **QUIET).save_model(
        path
    )
    ftkit.train_supervised(generate_lines(50, 3, "music"), continueFrom=path, epoch=1)
    assert "Replaying 550 " in capsys.readouterr().err


def test_replay_keeps_every_label_of_a_multi_label_model(train_and_save):
    lines = [f"__label__plant {line}" for line in generate_lines(300, 1, "fruit")]
    path = train_and_save(lines + generate_lines(300, 2, "tools"), loss="ova", dim=8, epoch=5)
    model = ftkit.train_supervised(generate_lines(300, 3, "sea"), continueFrom=path, **QUIET)
    texts = [text for _, text in generate_examples(50, 4, ("fruit",))]
    columns = [model.labels.index(label) for label in ("__label__plant", "__label__fruit")]
    assert model.predict_proba(texts)[:, columns].mean(axis=0).min() > 0.8
