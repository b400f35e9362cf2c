import random
import re

import numpy as np
import pytest
from support import compute_topic_purity

import ftkit
from ftkit.options import make_options
from ftkit.progress import Progress
from ftkit.training.dataset import read_training_data

OPTIONS = dict(dim=16, bucket=5000, t=1, verbose=0)


@pytest.mark.parametrize("maxn", [0, 6])
@pytest.mark.parametrize("loss", ["ns", "hs", "softmax", "ova"])
@pytest.mark.parametrize("mode", ["skipgram", "cbow"])
def test_word_vectors_learn_topics(mode, loss, maxn, data_directory):
    model = ftkit.train_unsupervised(
        data_directory / "corpus.txt", mode, loss=loss, maxn=maxn, **OPTIONS
    )
    assert compute_topic_purity(model) > 0.95


@pytest.mark.parametrize(
    "options", [dict(ws=1, neg=1), dict(ws=20, neg=30), dict(dim=150), dict(thread=64)]
)
@pytest.mark.parametrize("mode", ["skipgram", "cbow"])
def test_word_vectors_learn_topics_with_extreme_options(mode, options, data_directory):
    model = ftkit.train_unsupervised(data_directory / "corpus.txt", mode, **OPTIONS | options)
    assert compute_topic_purity(model) > 0.9


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("loss", ["ns", "hs"])
@pytest.mark.parametrize("mode", ["skipgram", "cbow"])
def test_repeated_tokens_do_not_cause_divergence(mode, loss, data_directory):
    rng = random.Random(0)
    lines = (data_directory / "corpus.txt").read_text().splitlines()
    for index in range(0, len(lines), 20):
        separator = rng.choice("-=") * rng.randint(20, 80)
        lines[index] += f" {separator} " + f"{rng.randrange(300)} " * 40 + separator
    model = ftkit.train_unsupervised(lines, mode, loss=loss, **OPTIONS)
    assert compute_topic_purity(model) > 0.9
    assert np.abs(model.get_input_matrix()).max() < 50


@pytest.mark.parametrize(("ws", "loss", "margin"), [(5, "hs", 0), (9, "hs", 4), (5, "ns", 5)])
def test_omitted_skipgram_pairs_leave_the_expected_weights_unchanged(ws, loss, margin):
    lines = [" ".join(f"w{i}" for i in range(200))] * 5
    data = read_training_data(lines, make_options("skipgram", ws=ws, loss=loss, **OPTIONS))
    batch, chunk = data.create_trainer(data.resolve_options(data.options)).workers[0]
    assert (batch.size, chunk.context_margin) == (16, margin)
    for distance in [*range(-ws, 0), *range(1, ws + 1)]:
        kept_fraction = np.mean([-margin <= lane + distance < 16 + margin for lane in range(16)])
        weight = chunk.context_weights[16 + ws - distance]
        assert weight * kept_fraction == pytest.approx((ws + 1 - abs(distance)) / ws)


def test_context_windows_stop_at_line_ends():
    lines = [f"a{i % 9} b{i % 7}" if i % 2 else f"c{i % 9} d{i % 7}" for i in range(4000)]
    model = ftkit.train_unsupervised(iter(lines), maxn=0, **OPTIONS)
    logits = model.get_output_matrix() @ model["a1"]
    assert logits[model.get_word_id("b1")] > logits[model.get_word_id("d1")] + 3


@pytest.fixture(scope="module")
def untrained_model(data_directory):
    return ftkit.train_unsupervised(
        data_directory / "corpus.txt", dim=8, epoch=1, lr=1e-9, t=1, verbose=0
    )


def test_only_used_buckets_have_a_row(untrained_model):
    model = untrained_model
    used_rows = {row for word in model.words for row in model.get_subwords(word)[1][1:]}
    assert len(model.weights.ngram_rows) == len(used_rows)


@pytest.mark.parametrize("table", ["word_rows", "ngram_rows"])
def test_every_input_row_is_initialized(table, untrained_model):
    assert getattr(untrained_model.weights, table).read_rows().any(axis=1).all()


@pytest.mark.parametrize("mode", ["skipgram", "cbow"])
def test_tiny_vocabulary_warns_about_subsampling_and_reports_a_finite_loss(mode, capsys):
    with pytest.warns(ftkit.FtkitWarning, match=r"-t 0\.0001 keeps only 2\.3%"):
        ftkit.train_unsupervised(["a b c d"] * 200, mode, dim=4, maxn=0, epoch=50)
    assert re.search(r"average loss of \d", capsys.readouterr().err)


@pytest.fixture(scope="module")
def finished_trainer(data_directory):
    options = make_options("skipgram", dim=8, bucket=2000, epoch=1, t=1e-3, thread=1)
    training_data = read_training_data(data_directory / "corpus.txt", options)
    trainer = training_data.create_trainer(options)
    trainer.train_until(trainer.step_count, Progress("Training"))
    return trainer


def test_subsampling_keeps_the_expected_number_of_tokens(finished_trainer):
    counts = finished_trainer.corpus.counts
    ratios = 1e-3 * counts.sum() / counts
    expected = (counts * np.minimum(np.sqrt(ratios) + ratios, 1)).sum()
    assert finished_trainer.workers[0][0].step_count == pytest.approx(expected, rel=0.03)


def test_finished_run_has_no_pending_updates(finished_trainer):
    arrays = finished_trainer.get_state().arrays
    assert arrays["cached_means"].any()
    np.testing.assert_allclose(arrays["cached_means"], arrays["synced_means"], atol=1e-6)
