import hashlib
import os
import signal

import numpy as np
import pytest
from support import (
    compute_topic_purity,
    format_labeled_lines,
    generate_examples,
    run_expecting_error,
    run_ftkit,
)

import ftkit
from ftkit.kernels import task_queue
from ftkit.training import steps
from ftkit.training.cpu import deterministic, hogwild
from ftkit.training.cpu.hogwild import HogwildTrainer
from ftkit.training.linear import estimator, trainer

EXAMPLES = generate_examples(1500, seed=1)
# A third of the labels are wrong, so that most examples keep updating their rows.
LINES = [f"__label__{t if i % 3 else 'sea'} {text} n{i}" for i, (t, text) in enumerate(EXAMPLES)]
TEXTS = [f"{text} rare{i % 250}" for i, (_, text) in enumerate(EXAMPLES)]
VECTORS = dict(dim=20, epoch=3, t=1, bucket=2000)
EMBEDDING = dict(dim=20, epoch=3, wordNgrams=2, bucket=2000)
CONFIGURATIONS = [
    *(
        dict(loss=loss, **options)
        for loss in ("ns", "hs", "softmax", "ova")
        for options in (
            dict(model="skipgram", **VECTORS),
            dict(model="cbow", **VECTORS),
            dict(lr=0.5, **EMBEDDING),
            dict(dropout=0.3, maxn=3, **EMBEDDING),
        )
    ),
    dict(model="skipgram", maxn=0, **VECTORS),
    dict(epoch=2, dropout=0.3),
    dict(epoch=2, loss="ova"),
    dict(epoch=2, optimizer="linear", bucket=2000),
]


@pytest.fixture(autouse=True)
def shard_counts(monkeypatch):
    """Shard the small inputs, allow more threads than cores, and record the shard counts."""
    for module in steps, hogwild, trainer:
        monkeypatch.setattr(module, "get_cpu_count", lambda: 8)
    monkeypatch.setattr(deterministic, "MIN_STEP_COUNT", 10)
    monkeypatch.setattr(deterministic, "CHUNK_TOKENS", 200)
    monkeypatch.setattr(deterministic, "MIN_EXAMPLES_PER_THREAD", 100)
    monkeypatch.setattr(estimator, "MIN_SHARDED_EXAMPLES", 1300)  # the folds stay unsharded
    monkeypatch.setattr(estimator, "EXAMPLES_PER_SHARD", 150)
    counts, init_scheduler = [], steps.StepScheduler.__init__

    def record_shard_count(scheduler, shard_count, *arguments):
        counts.append(shard_count)
        init_scheduler(scheduler, shard_count, *arguments)

    monkeypatch.setattr(steps.StepScheduler, "__init__", record_shard_count)
    return counts


def train_model(lines=None, **options):
    options = dict(deterministic=True, verbose=0) | options
    if "model" in options:
        return ftkit.train_unsupervised(lines or TEXTS, **options)
    return ftkit.train_supervised(lines or LINES, **options)


@pytest.fixture
def hash_model(tmp_path):
    def hash_saved_model(model):
        model.save_model(path := tmp_path / "hashed.bin")
        return hashlib.sha256(path.read_bytes()).hexdigest()

    return hash_saved_model


@pytest.mark.parametrize("options", CONFIGURATIONS, ids=str)
def test_every_thread_count_gives_the_same_bytes(options, hash_model, shard_counts):
    digests = {hash_model(train_model(thread=count, **options)) for count in (1, 2, 3, 8)}
    assert len(digests) == 1
    is_serial = "model" in options and options.get("loss") == "ova"
    assert [count >= 8 for count in shard_counts] == ([] if is_serial else [True] * 4)


def test_the_seed_changes_the_model():
    first, second = (train_model(seed=seed, **CONFIGURATIONS[0]) for seed in (1, 2))
    assert not np.array_equal(first.get_output_matrix(), second.get_output_matrix())


def test_a_linear_model_without_dense_rows_is_deterministic(hash_model, monkeypatch):
    monkeypatch.setattr(estimator, "MAX_DENSE_LABELS", 2)
    first, second = (train_model(epoch=2, thread=count) for count in (1, 3))
    assert hash_model(first) == hash_model(second)
    assert first.predict("violin chord melody")[0] == ("__label__music",)


@pytest.mark.parametrize("options", [CONFIGURATIONS[0], CONFIGURATIONS[3], dict(epoch=2)], ids=str)
def test_continuation_is_deterministic(options, hash_model, tmp_path):
    is_vectors = "model" in options
    train_model(**options).save_model(path := tmp_path / "initial.bin")
    lines = [f"{line} new new" for line in (TEXTS if is_vectors else LINES)]
    options = dict(continueFrom=path, epoch=3) | (dict(model="skipgram") if is_vectors else {})
    assert len({hash_model(train_model(lines, thread=count, **options)) for count in (1, 3)}) == 1


def test_quantize_retrains_deterministically(hash_model, data_directory, shard_counts):
    digests = set()
    for thread_count in 1, 3:
        model = train_model(deterministic=False, thread=1, lr=0.5, **EMBEDDING)
        options = dict(cutoff=500, retrain=True, epoch=3, thread=thread_count, deterministic=True)
        model.quantize(str(data_directory / "train.txt"), verbose=0, **options)
        digests.add(hash_model(model))
    assert (len(digests), len(shard_counts)) == (1, 2)


@pytest.mark.parametrize("options", [*CONFIGURATIONS[:8], EMBEDDING | dict(dim=64)], ids=str)
def test_a_run_resumes_on_another_thread_count(options, hash_model, tmp_path):
    train_until, checkpoint = HogwildTrainer.train_until, tmp_path / "state"

    def train_until_interrupt(trainer, step, *arguments):
        train_until(trainer, step // 2, *arguments)
        raise KeyboardInterrupt

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(HogwildTrainer, "train_until", train_until_interrupt)
        with pytest.raises(KeyboardInterrupt):
            train_model(checkpoint=checkpoint, thread=3, **options)
    resumed = train_model(checkpoint=checkpoint, resume=True, thread=2, **options)
    assert hash_model(resumed) == hash_model(train_model(thread=1, **options))


def test_stopping_at_arbitrary_times_changes_nothing(hash_model, tmp_path, monkeypatch):
    options = dict(model="cbow", **VECTORS | dict(epoch=20))
    expected = hash_model(train_model(thread=1, **options))
    monkeypatch.setattr(hogwild, "POLL_SECONDS", 1e-3)
    checkpoint = tmp_path / "state"
    model = train_model(thread=3, checkpoint=checkpoint, checkpointEvery=1e-6, **options)
    assert checkpoint.exists()
    assert hash_model(model) == expected


def test_an_interrupt_completes_the_linear_step(hash_model, tmp_path):
    train_examples, call_count = estimator.LinearEstimator.train, 0

    def train_and_interrupt(*arguments):
        nonlocal call_count
        train_examples(*arguments)
        if (call_count := call_count + 1) == 2:  # of the 5 folds in the first step
            os.kill(os.getpid(), signal.SIGINT)

    options = dict(checkpoint=tmp_path / "state", thread=1, epoch=2)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(estimator.LinearEstimator, "train", train_and_interrupt)
        with pytest.raises(KeyboardInterrupt):
            train_model(**options)
    assert hash_model(train_model(resume=True, **options)) == hash_model(train_model(epoch=2))


@pytest.mark.parametrize("model", ["skipgram", "cbow"])
def test_vectors_learn_the_topics(model, data_directory):
    vectors = train_model(data_directory / "corpus.txt", model=model, dim=24, t=1, bucket=20_000)
    assert compute_topic_purity(vectors) > 0.95


@pytest.mark.parametrize("options", [dict(lr=0.5, epoch=10), dict(dim=20, epoch=10), {}], ids=str)
def test_classifiers_learn_the_topics(options, data_directory):
    model = train_model(format_labeled_lines(EXAMPLES).splitlines(), **options)
    assert model.test(data_directory / "test.txt")[1] > 0.97


def test_a_failed_thread_stops_the_others():
    scheduler = steps.StepScheduler(4, ftkit.options.make_options("cbow"))
    scheduler.set_step_range(0, 5)
    with pytest.raises(ZeroDivisionError):
        scheduler.run_thread(lambda: 1 / 0)
    assert scheduler.task_queues[1].counters[task_queue.IS_FINISHED]


def test_the_command_writes_the_same_files(data_directory, tmp_path):
    for count in 1, 2:
        paths = "-input", data_directory / "corpus.txt", "-output", tmp_path / str(count)
        flags = "-dim", 8, "-epoch", 70, "-t", 1e-3, "-bucket", 1000  # long enough for 2 shards
        run_ftkit("cbow", *paths, *flags, "-deterministic", "-thread", count)
    for suffix in "bin", "vec":
        assert (tmp_path / f"1.{suffix}").read_bytes() == (tmp_path / f"2.{suffix}").read_bytes()


def test_autotune_is_refused(data_directory, tmp_path):
    paths = "-input", data_directory / "train.txt", "-output", tmp_path / "model"
    flags = "-deterministic", "-autotune-validation", data_directory / "test.txt"
    assert "time limit" in run_expecting_error("supervised", *paths, *flags)
