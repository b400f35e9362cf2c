import random

import numpy as np
import pytest
from support import format_labeled_lines, generate_examples

import ftkit
from ftkit.options import make_options
from ftkit.progress import Progress
from ftkit.training.dataset import read_training_data

QUIET = dict(verbose=0, thread=1)


@pytest.mark.parametrize("thread_count", [1, 2])
def test_an_epoch_trains_on_every_example(thread_count):
    lines = [f"__label__{i % 2} only{i}" for i in range(5001)]
    initial, trained = (
        ftkit.train_supervised(lines, lr=lr, epoch=1, dim=4, thread=thread_count, verbose=0)
        for lr in (1e-30, 0.5)
    )
    is_updated = (initial.get_input_matrix() != trained.get_input_matrix()).any(axis=1)
    assert np.count_nonzero(~is_updated) <= 2  # each thread's first step has zero output rows


@pytest.mark.parametrize(
    "options",
    [{}, {"lr": 0.5}, {"lr": 2, "optimizer": "adagrad"}, {"minCount": 30, "maxn": 3, "minn": 3}],
)
@pytest.mark.parametrize("loss", ["softmax", "hs", "ns", "ova"])
def test_classifier_learns_from_lines_sorted_by_label(loss, options, data_directory):
    lines = sorted((data_directory / "train.txt").read_text().splitlines())
    model = ftkit.train_supervised(lines, loss=loss, dim=10, epoch=8, **options, **QUIET)
    assert model.test(data_directory / "test.txt")[1] > 0.97
    assert model.predict("ripe apple pear")[1][0] > 0.8


def test_one_vs_all_gives_independent_probabilities():
    pairs = zip(generate_examples(1500, 1), generate_examples(1500, 2), strict=True)
    lines = [f"__label__{a} __label__{b} {text_a} {text_b}" for (a, text_a), (b, text_b) in pairs]
    model = ftkit.train_supervised(lines, loss="ova", dim=10, **QUIET)
    labels, _ = model.predict("apple pear plum whale wave tide", -1, 0.7)
    assert set(labels) == {"__label__fruit", "__label__sea"}


@pytest.mark.parametrize("options", [{}, dict(lr=0.5, epoch=12)])
@pytest.mark.parametrize("loss", ["ns", "hs", "softmax", "ova"])
def test_every_loss_learns_a_thousand_labels(loss, options):
    rng = random.Random(0)

    def generate_line(label):
        words = " ".join(f"w{2 * label + rng.randrange(3)}" for _ in range(3))
        return f"__label__{label} {words} c{rng.randrange(100)} c{rng.randrange(100)}"

    train, test = ([generate_line(i % 1000) for i in range(count)] for count in (6000, 1000))
    model = ftkit.train_supervised(train, loss=loss, dim=32, **options, **QUIET)
    assert model.test(test)[1] > 0.65


def generate_imbalanced_lines(seed):
    rng = np.random.default_rng(seed)
    return [
        f"__label__{label} " + " ".join(f"w{n}" for n in rng.normal(4 * label, 8, 6).astype(int))
        for label in (rng.random(4000) < 0.05) * 1
    ]


def test_balanced_weights_raise_the_recall_of_a_rare_label():
    train, test = generate_imbalanced_lines(1), generate_imbalanced_lines(2)
    unweighted, balanced = (
        ftkit.train_supervised(train, classWeight=weight, dim=8, epoch=5, **QUIET).test_label(test)
        for weight in ("none", "balanced")
    )
    assert balanced["__label__1"]["recall"] > unweighted["__label__1"]["recall"] + 0.3


def test_balanced_one_vs_all_raises_rare_recall_and_keeps_frequent_recall():
    def generate_lines(seed):
        rng = np.random.default_rng(seed)
        labels = rng.choice(8, 4000, p=[0.65] + [0.05] * 7)
        return [
            f"__label__{label} "
            + " ".join(f"w{label if rng.random() < 0.15 else rng.integers(8)}" for _ in range(8))
            for label in labels
        ]

    def measure_recalls(class_weight):
        options = dict(loss="ova", lr=0.2, dim=8, classWeight=class_weight, **QUIET)
        model = ftkit.train_supervised(generate_lines(1), **options)
        scores = model.test_label(generate_lines(2), -1, 0.5)
        return np.array([scores[f"__label__{label}"]["recall"] for label in range(8)])

    unweighted, balanced = measure_recalls("none"), measure_recalls("balanced")
    assert balanced[0] > unweighted[0] - 0.03
    assert balanced[1:].mean() > unweighted[1:].mean() + 0.1


def pad_lines(path):
    return [line + " <pad>" * (64 - len(line.split())) for line in path.read_text().splitlines()]


@pytest.mark.parametrize("options", [{}, {"loss": "hs"}, {"wordNgrams": 2, "epoch": 10}])
def test_sgd_learns_from_padded_lines(options, data_directory):
    model = ftkit.train_supervised(
        pad_lines(data_directory / "train.txt"), lr=1, dim=16, **options, **QUIET
    )
    assert model.test(pad_lines(data_directory / "test.txt"))[1] > 0.95


def test_linear_model_learns_from_padded_lines(data_directory):
    model = ftkit.train_supervised(pad_lines(data_directory / "train.txt"), **QUIET)
    assert model.architecture == "linear"
    assert model.test(pad_lines(data_directory / "test.txt"))[1] > 0.95


def create_trainer(lines, **options):
    data = read_training_data(lines, make_options("supervised", **options))
    return data.create_trainer(data.resolve_options(data.options))


def test_ordinary_text_has_no_step_scales(data_directory):
    assert len(create_trainer(data_directory / "train.txt", lr=1).dataset.row_step_scales) == 0


def test_step_scale_caps_the_coupling_of_the_end_of_line_in_one_word_lines():
    trainer = create_trainer([f"__label__{i % 2} w{i}" for i in range(2000)], lr=1)
    scales = trainer.dataset.row_step_scales
    assert np.flatnonzero(scales < 1).tolist() == [trainer.corpus.end_of_line_id]
    assert scales.min() == pytest.approx(0.25 / (16 * 0.5 * (0.5 - 0.2)), rel=0.15)


@pytest.mark.parametrize("options", [{}, {"lr": 0.5}, {"lr": 0.5, "loss": "hs", "maxn": 3}])
def test_many_threads_subsample_only_frequent_rows(options, data_directory, monkeypatch):
    monkeypatch.setattr("ftkit.training.cpu.hogwild.get_cpu_count", lambda: 64)
    lines = format_labeled_lines(generate_examples(20_000, seed=6)).splitlines()
    trainer = create_trainer(lines, epoch=40, dim=16, **options)
    trainer.train_until(trainer.step_count, Progress("Training"))
    model = ftkit.Model(weights=trainer.export_weights())
    thresholds = trainer.dataset.update_thresholds
    assert len(trainer.workers) == 20
    assert thresholds[model.get_word_id("</s>")] < 20
    assert thresholds[len(model.words) - 1] == 255
    assert model.test(data_directory / "test.txt")[1] > 0.98


def test_update_threshold_is_the_probability_of_updating_a_row():
    lines = [f"__label__{i % 2} only{i}" for i in range(4000)]
    trainer = create_trainer(lines, lr=1e-3, epoch=1, dim=4, thread=1)
    matrix = trainer.weights.input_matrix
    trainer.dataset.update_thresholds = np.full(len(matrix), 51, np.uint8)
    initial_matrix = matrix.copy()
    trainer.train_until(trainer.step_count, Progress("Training"))
    assert (matrix != initial_matrix).any(axis=1).mean() == pytest.approx(51 / 255, abs=0.02)
