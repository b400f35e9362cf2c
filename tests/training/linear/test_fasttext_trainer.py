import random
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
from support import (
    TOPICS,
    format_labeled_lines,
    generate_examples,
    needs_fasttext,
    parse_predictions,
    run_fasttext,
)

import ftkit
from ftkit.api.functions import train_model
from ftkit.compression.shrink import shrink_model
from ftkit.errors import OptionError
from ftkit.formats import compute_size
from ftkit.options import ExportOptions, make_options
from ftkit.options.shrink import ShrinkOptions
from ftkit.training.early_stopping import compute_validation_score, read_held_out
from ftkit.training.linear import fasttext_trainer
from ftkit.training.linear.calibration import fit_affine
from ftkit.training.linear.trainer import LinearTrainer

EXAMPLES = generate_examples(400, seed=1)
LINES = format_labeled_lines(EXAMPLES).splitlines()
MULTI_LABEL_LINES = [f"{a} {b}" for a, b in pairwise(LINES)]


def train(lines=LINES, **values):
    options = make_options("supervised", thread=1, verbose=0, **values)
    return train_model(lines, replace(options, export=ExportOptions(format="fasttext")))


@pytest.fixture(scope="module")
def model_path(tmp_path_factory):
    train().save_model(path := tmp_path_factory.mktemp("exported") / "model.bin", "fasttext")
    return path


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ({}, "linear"),
        ({"epoch": 2, "wordNgrams": 3, "loss": "ova"}, "linear"),
        ({"bucket": 0}, "linear"),
        ({"lr": 0.5}, "sgd"),
        ({"dim": 8}, "adagrad"),
        ({"loss": "hs"}, "adagrad"),
        ({"optimizer": "adagrad"}, "adagrad"),
    ],
)
def test_options_select_the_optimizer_and_hold(values, expected):
    options = train(**values).weights.options
    assert options.optimizer == expected
    assert {name: getattr(options, name) for name in values} == values


@pytest.mark.parametrize("values", [{"dim": 8}, {"loss": "hs"}])
def test_explicit_optimizer_rejects_conflicting_options(values):
    with pytest.raises(OptionError, match="is for -optimizer sgd or adagrad"):
        train(optimizer="linear", **values)


def test_too_large_a_model_is_trained_with_adagrad(monkeypatch):
    monkeypatch.setattr(fasttext_trainer, "MAX_UNLIMITED_LABELS", 3)
    monkeypatch.setattr(fasttext_trainer, "MAX_FLOATS", 1000)
    assert train().weights.options.optimizer == "adagrad"


@needs_fasttext
@pytest.mark.parametrize(("lines", "loss"), [(LINES, "softmax"), (MULTI_LABEL_LINES, "ova")])
def test_fasttext_predicts_the_same_probabilities(lines, loss, texts, tmp_path):
    (model := train(lines)).save_model(tmp_path / "model.bin", "fasttext")
    assert model.loss == loss
    stdin = "".join(f"{text}\n" for text in texts)
    output = run_fasttext("predict-prob", tmp_path / "model.bin", "-", -1, stdin=stdin)
    actual = zip(*model.predict(texts, k=-1), strict=True)
    for expected, row in zip(parse_predictions(output), actual, strict=True):
        # fastText reads the sigmoid from a table.
        assert dict(zip(*row, strict=True)) == pytest.approx(expected, abs=0.01)


def test_logits_are_the_trained_scores_up_to_a_factor(monkeypatch):
    """Without repeated terms, fastText's features are exactly those of training."""
    texts = [" ".join(dict.fromkeys(text.split())) for _, text in EXAMPLES]
    lines = [f"__label__{topic} {text}" for (topic, _), text in zip(EXAMPLES, texts, strict=True)]
    export_weights, scores = fasttext_trainer.FastTextTrainer.export_weights, []

    def record_scores(trainer):
        scores.extend(trainer._estimators[0].compute_scores(np.arange(len(lines), dtype=np.int32)))
        return export_weights(trainer)

    monkeypatch.setattr(fasttext_trainer.FastTextTrainer, "export_weights", record_scores)
    model = train(lines, bucket=1_000_003)
    vectors = np.array([model.get_sentence_vector(text) for text in texts])
    factor = np.abs(vectors).sum() / np.abs(scores).sum()
    np.testing.assert_allclose(vectors / factor, scores, atol=1e-3 * np.abs(scores).max())


def test_confidence_approximates_accuracy_under_label_noise():
    rng = random.Random(0)
    examples = [
        (rng.choice(list(TOPICS)) if rng.random() < 0.4 else topic, text)
        for topic, text in generate_examples(3000, seed=2)
    ]
    lines = format_labeled_lines(examples).splitlines()
    model = train(lines[:1500])
    confidence = np.mean(model.predict(lines[1500:])[1])
    assert confidence == pytest.approx(model.test(lines[1500:])[1], abs=0.1)


@pytest.mark.parametrize("is_softmax", [True, False])
def test_affine_fit_recovers_the_true_logits(is_softmax):
    rng = np.random.default_rng(0)
    scores = rng.normal(0, 0.01, (5000, 8)).astype(np.float32)
    expected = 200, 0 if is_softmax else -3
    logits = expected[0] * scores + expected[1]
    if is_softmax:
        targets = np.eye(8)[(logits + rng.gumbel(size=logits.shape)).argmax(axis=1)]
    else:
        targets = logits + rng.logistic(size=logits.shape) > 0
    actual = fit_affine(scores, targets.astype(np.float32), np.ones(5000, np.float32), is_softmax)
    assert actual == pytest.approx(expected, rel=0.07)


def test_unspaced_chinese_gets_short_character_ngrams():
    lines = [f"__label__{i % 2} {'山海'[i % 2]}的{chr(0x4E00 + i)}" for i in range(40)]
    model = train(lines)
    assert (model.minn, model.maxn) == (1, 2)
    assert model.predict("大海")[0] == ("__label__1",)


def test_continue_learns_a_new_label_and_keeps_the_others(data_directory, tmp_path):
    old_lines = [line for line in LINES if not line.startswith("__label__sea")]
    train(old_lines).save_model(tmp_path / "old.bin", "fasttext")
    model = train(sorted({*LINES} - {*old_lines}), continueFrom=tmp_path / "old.bin")
    assert model.test(data_directory / "test.txt")[1] > 0.9


def test_continue_on_few_lines_keeps_a_multi_label_models_probabilities(tmp_path):
    (model := train(MULTI_LABEL_LINES[:380])).save_model(tmp_path / "old.bin", "fasttext")
    continued = train(MULTI_LABEL_LINES[380:], continueFrom=tmp_path / "old.bin")
    texts = [line.partition(" ")[2] for line in LINES]
    columns = [continued.labels.index(label) for label in model.labels]
    assert np.allclose(continued.get_output_matrix()[columns], model.get_output_matrix())
    assert np.allclose(
        continued.predict_proba(texts)[:, columns], model.predict_proba(texts), atol=0.02
    )


@needs_fasttext
def test_quantized_model_keeps_its_accuracy_in_fasttext(model_path, data_directory, tmp_path):
    model = ftkit.load_model(model_path)
    model.quantize(
        input=data_directory / "train.txt", cutoff=500, retrain=True, thread=1, verbose=0
    )
    model.save_model(tmp_path / "model.ftz", "fasttext")
    assert (
        float(run_fasttext("test", tmp_path / "model.ftz", data_directory / "test.txt").split()[3])
        > 0.95
    )


def test_pretrained_vectors_set_the_dim(vectors_path, data_directory):
    model = train(pretrainedVectors=vectors_path)
    assert model.dim == 24
    assert model.test(data_directory / "test.txt")[1] > 0.95


def test_resumed_run_equals_an_uninterrupted_one(model_path, monkeypatch, tmp_path):
    train_until, path = LinearTrainer.train_until, tmp_path / "checkpoint"

    def interrupt(trainer, step, *arguments):
        train_until(trainer, step // 2, *arguments)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(LinearTrainer, "train_until", interrupt)
        train(checkpoint=path)
    actual = train(checkpoint=path, resume=True).get_input_matrix()
    np.testing.assert_array_equal(actual, ftkit.load_model(model_path).get_input_matrix())


def test_checkpoint_of_adagrad_resumes_with_adagrad(tmp_path):
    path = tmp_path / "checkpoint"
    expected = train(optimizer="adagrad", checkpoint=path, checkpointEvery=1e-9)
    actual = train(checkpoint=path, resume=True)
    np.testing.assert_array_equal(actual.get_input_matrix(), expected.get_input_matrix())


def test_shrink_lowers_the_dim_if_the_output_matrix_exceeds_the_budget():
    lines = [f"__label__{i} word{i}" for i in range(200)] * 3
    request = ShrinkOptions(budget=250_000, format="fasttext")
    small = shrink_model(train(lines).weights, request)
    assert small.dim < 100
    assert compute_size(small, "fasttext") <= 250_000
    assert compute_validation_score(small, read_held_out(lines, small.options)) > 0.7
