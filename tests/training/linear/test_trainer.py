import numpy as np
import pytest
from support import expect_interrupt, format_labeled_lines, generate_examples

import ftkit
from ftkit.options import make_options
from ftkit.progress import Progress
from ftkit.training.dataset import read_training_data
from ftkit.training.linear import estimator, trainer
from ftkit.training.linear.trainer import LinearTrainer

EXAMPLES = generate_examples(400, seed=1)
LINES = format_labeled_lines(EXAMPLES).splitlines()
NOISY_LINES = [
    f"__label__{topic if i % 3 else 'sea'} {text}" for i, (topic, text) in enumerate(EXAMPLES)
]
OPTION_SETS = [
    {},
    {"loss": "ova"},
    {"maxn": 0},
    {"wordNgrams": 1},
    {"wordNgrams": 4},
    {"maxn": 0, "wordNgrams": 1},
    {"bucket": 0},
    {"bucket": 1000},
    {"minCount": 5},
    {"normalize": "none"},
]


def train(lines=LINES, **options):
    model = ftkit.train_supervised(lines, **dict(thread=1, verbose=0) | options)
    assert model.architecture == "linear"
    return model


@pytest.mark.parametrize("options", OPTION_SETS, ids=str)
def test_options_give_an_accurate_model(options, data_directory, tmp_path):
    train(**options).save_model(tmp_path / "model.bin")
    assert ftkit.load_model(tmp_path / "model.bin").test(data_directory / "test.txt")[1] > 0.95


@pytest.mark.parametrize("options", OPTION_SETS, ids=str)
def test_exported_model_gives_the_scores_of_training(options):
    lines = [*LINES, "__label__sea Whale whale WHALE! 12345678901234567890 море"]
    data = read_training_data(lines, make_options("supervised", thread=1, **options))
    linear_trainer = data.create_trainer(data.resolve_options(data.options))
    with Progress("", None) as progress:
        linear_trainer.train_until(linear_trainer.step_count, progress)
    expected = linear_trainer._estimators[0].compute_scores(np.arange(len(lines), dtype=np.int32))
    actual = ftkit.Model(weights=linear_trainer.export_weights()).embedder.embed_texts(lines)
    np.testing.assert_allclose(actual, expected, atol=0.04 * np.abs(expected).max())


@pytest.mark.parametrize("loss", ["softmax", "ova"])
def test_candidate_path_gives_an_accurate_model(loss, data_directory, monkeypatch):
    monkeypatch.setattr(estimator, "MAX_DENSE_LABELS", 0)
    assert train(loss=loss).test(data_directory / "test.txt")[1] > 0.97


def test_weight_budget_limits_the_model(data_directory, monkeypatch):
    monkeypatch.setattr(trainer, "MAX_WEIGHT_BUDGET", 2000)
    model = train()
    weight_count = len(model.weights.word_rows.values) + len(model.weights.ngram_rows.values)
    assert weight_count == pytest.approx(2000, rel=0.01)  # the threshold is rounded
    assert model.test(data_directory / "test.txt")[1] > 0.97


def test_one_thread_is_deterministic(texts):
    np.testing.assert_array_equal(train().predict_proba(texts), train().predict_proba(texts))


def test_several_threads_give_an_accurate_model(data_directory, monkeypatch):
    monkeypatch.setattr(trainer, "MIN_EXAMPLES_PER_THREAD", 10)
    monkeypatch.setattr(trainer, "get_cpu_count", lambda: 16)
    assert train(thread=16).test(data_directory / "test.txt")[1] > 0.97


@pytest.mark.filterwarnings("ignore::ftkit.FtkitWarning")
@pytest.mark.parametrize("loss", ["softmax", "ova"])
@pytest.mark.parametrize("count", [2, 3, 50])
def test_each_line_may_have_its_own_label(count, loss):
    lines = [f"__label__{i} w{i}" for i in range(count)]
    assert train(lines, loss=loss).test(lines)[1] == 1


def test_sorted_labels_give_the_same_accuracy(data_directory):
    expected = train().test(data_directory / "test.txt")[1]
    assert train(sorted(LINES)).test(data_directory / "test.txt")[1] == pytest.approx(
        expected, abs=0.01
    )


def get_imbalanced_lines(rare_count):
    rare, frequent = generate_examples(rare_count, 1, ["sea"]), generate_examples(900, 2, ["fruit"])
    return format_labeled_lines(rare + frequent).splitlines()


def get_rare_recall(model):
    return model.test(format_labeled_lines(generate_examples(200, 3, ["sea"])).splitlines())[1]


def test_rare_label_is_predicted():
    assert get_rare_recall(train(get_imbalanced_lines(20))) > 0.9


@pytest.mark.parametrize("loss", ["softmax", "ova"])
def test_balanced_weights_raise_the_probability_of_a_rare_label(loss):
    lines = [
        f"__label__{'rare' if i % 10 == 0 else 'frequent'} {e[1]}" for i, e in enumerate(EXAMPLES)
    ]
    texts = [text for _, text in generate_examples(200, seed=2)]
    unweighted, balanced = (
        train(lines, loss=loss, classWeight=weight).predict_proba(texts)[:, 1].mean()
        for weight in (None, "balanced")
    )
    assert unweighted == pytest.approx(0.1, abs=0.07)
    assert balanced > unweighted + 0.1


@pytest.mark.parametrize("text", ["", "qqq", "Ωμέγα θήτα"])
@pytest.mark.parametrize("frequent_count", [110, 300, 900])
def test_text_without_known_features_gives_about_the_prior(frequent_count, text):
    examples = generate_examples(100, 1, ["sea"]) + generate_examples(frequent_count, 2, ["fruit"])
    labels, probabilities = train(format_labeled_lines(examples).splitlines()).predict(text)
    assert labels == ("__label__fruit",)
    assert probabilities[0] == pytest.approx(frequent_count / len(examples), abs=0.03)


def test_probabilities_follow_the_label_noise():
    lines = format_labeled_lines(
        (topic if i % 4 else "sea", text)
        for i, (topic, text) in enumerate(generate_examples(2000, 1, ["sea", "fruit"]))
    ).splitlines()
    texts = [text for _, text in generate_examples(200, 2, ["fruit"])]
    model = train(lines)
    actual = model.predict_proba(texts)[:, model.labels.index("__label__fruit")].mean()
    assert actual == pytest.approx(0.75, abs=0.1)


def train_interrupted(last_step, **options):
    with expect_interrupt(LinearTrainer, lambda _: last_step):
        train(**options)


@pytest.mark.parametrize(
    "options",
    [{}, {"loss": "ova", "dropout": 0.3}, {"validation": 0.2, "patience": 3}, {"bucket": 0}],
    ids=str,
)
def test_resumed_run_equals_uninterrupted_run(options, texts, tmp_path, monkeypatch):
    monkeypatch.setattr(trainer, "TERMS_PER_STEP", 2500)
    options = options | dict(lines=NOISY_LINES)
    for last_step in 2, 5:
        train_interrupted(last_step, checkpoint=tmp_path / "state", resume=True, **options)
    resumed = train(checkpoint=tmp_path / "state", resume=True, **options)
    np.testing.assert_array_equal(
        resumed.predict_proba(texts), train(**options).predict_proba(texts)
    )


def test_checkpoint_is_a_usable_model(data_directory, tmp_path):
    train_interrupted(2, checkpoint=tmp_path / "state")
    assert ftkit.load_model(tmp_path / "state").test(data_directory / "test.txt")[1] > 0.95


def test_resume_rejects_different_text(tmp_path):
    train_interrupted(2, checkpoint=tmp_path / "state")
    with pytest.raises(ftkit.FtkitError, match="a different -input text"):
        train(LINES[::-1], checkpoint=tmp_path / "state", resume=True)
