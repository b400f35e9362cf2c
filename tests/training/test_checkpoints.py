import signal
import subprocess
import threading
from dataclasses import replace

import numpy as np
import pytest
from support import build_command, expect_interrupt, format_labeled_lines, generate_examples

import ftkit
from ftkit import formats
from ftkit.errors import OptionError
from ftkit.model.buckets import Buckets
from ftkit.model.tables import EmbeddingTable
from ftkit.training.checkpoints import Checkpointer
from ftkit.training.cpu.hogwild import HogwildTrainer

LINES = format_labeled_lines(generate_examples(1200, seed=1)).splitlines()
NOISY_LINES = [
    f"__label__{topic if i % 3 else 'sea'} {text} n{i}"
    for i, (topic, text) in enumerate(generate_examples(600, seed=1))
]
EARLY_STOPPING = dict(lines=NOISY_LINES, validation=0.2, patience=20, epoch=40, optimizer="adagrad")


def train(lines=LINES, mode="supervised", **options):
    defaults = dict(dim=8, epoch=4, thread=1, verbose=0)
    defaults |= dict(lr=0.5) if mode == "supervised" else dict(t=1, bucket=2000)
    return ftkit.train_unsupervised(lines, mode, **defaults | options)


def train_interrupted(fraction=0.5, **options):
    """Train until a KeyboardInterrupt after `fraction` of the steps."""
    with expect_interrupt(HogwildTrainer, lambda trainer: int(fraction * trainer.step_count)):
        train(**options)


def assert_same_weights(actual, expected):
    np.testing.assert_array_equal(actual.get_input_matrix(), expected.get_input_matrix())
    np.testing.assert_array_equal(actual.get_output_matrix(), expected.get_output_matrix())


@pytest.fixture
def path(tmp_path):
    return tmp_path / "state"


@pytest.mark.parametrize("loss", ["ns", "hs", "softmax", "ova"])
@pytest.mark.parametrize(
    "options",
    [
        dict(optimizer="sgd"),
        dict(optimizer="adagrad", dropout=0.3, wordNgrams=2, bucket=2000),
        dict(mode="skipgram"),
        dict(mode="skipgram", maxn=0),
        dict(mode="cbow"),
    ],
    ids=str,
)
def test_resumed_run_equals_uninterrupted_run(options, loss, path):
    options = options | dict(loss=loss)
    for fraction in 0.3, 0.7:
        train_interrupted(fraction, checkpoint=path, resume=True, **options)
    assert_same_weights(train(checkpoint=path, resume=True, **options), train(**options))


def test_resume_skips_the_completed_steps(path, capsys):
    train_interrupted(checkpoint=path)
    train(checkpoint=path, resume=True, verbose=2)
    assert f"Resuming from {path} at 50.0%" in capsys.readouterr().err


def test_interrupt_during_thread_start_resumes_exactly(path, monkeypatch):
    start = threading.Thread.start

    def start_and_interrupt(thread):
        start(thread)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(threading.Thread, "start", start_and_interrupt)
        train(checkpoint=path)
    assert path.exists()
    assert_same_weights(train(checkpoint=path, resume=True), train())


def test_resume_accepts_another_thread_count(path):
    options = dict(mode="skipgram", checkpoint=path)
    train_interrupted(**options)
    assert np.isfinite(train(resume=True, thread=2, **options).get_input_matrix()).all()


def test_resume_rescales_the_position_to_another_step_size(path, monkeypatch, capsys):
    train_interrupted(checkpoint=path)
    monkeypatch.setattr("ftkit.training.cpu.classifier.MAX_CHUNK_FLOPS", 1)
    train_interrupted(0.5, checkpoint=path, resume=True)
    completed_steps, step_count, _ = ftkit.load_model(path).weights.checkpoint_state["place"]
    assert (completed_steps, step_count) == (150, 300)


def swap_labels(lines):
    labels, texts = zip(*(line.split(" ", 1) for line in lines), strict=True)
    order = [*range(20), *range(len(lines) - 1, 19, -1)]  # keeps the vocabulary and its counts
    return [f"{labels[i]} {text}" for i, text in zip(order, texts, strict=True)]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (dict(lines=swap_labels(LINES)), "a different -input text"),
        (dict(lines=LINES[:-2] + LINES[:-3:-1]), "a different -input text"),
        (dict(dim=9), "-dim 8, not 9"),
        (dict(validation=0.001), "a different -validation"),
    ],
)
def test_resume_rejects_a_different_run(change, cause, path):
    train_interrupted(checkpoint=path)
    with pytest.raises(OptionError, match=cause):
        train(checkpoint=path, resume=True, **change)


def test_resume_rejects_different_initial_weights(path, tmp_path):
    for seed in 1, 2:
        train(mode="cbow", seed=seed).save_model(tmp_path / f"{seed}.bin")
    train_interrupted(mode="cbow", checkpoint=path, continueFrom=tmp_path / "1.bin")
    with pytest.raises(OptionError, match="a different -continue"):
        train(mode="cbow", checkpoint=path, continueFrom=tmp_path / "2.bin", resume=True)


def test_resume_rejects_a_different_validation_file(path, tmp_path):
    options = dict(checkpoint=path, validation=tmp_path / "validation.txt", patience=9)
    options["validation"].write_text("\n".join(LINES[:50]))
    train_interrupted(**options)
    options["validation"].write_text("\n".join(LINES[50:100]))
    with pytest.raises(OptionError, match="a different -validation"):
        train(resume=True, **options)


@pytest.mark.parametrize("fraction", [0.025, 0.4, 0.41])
def test_resume_keeps_the_best_epoch(fraction, path):
    train_interrupted(fraction, checkpoint=path, **EARLY_STOPPING)
    resumed = train(checkpoint=path, resume=True, **EARLY_STOPPING)
    assert_same_weights(resumed, train(**EARLY_STOPPING))


@pytest.mark.parametrize("options", [dict(mode="skipgram"), EARLY_STOPPING], ids=["end", "early"])
def test_resuming_a_finished_run_returns_its_model(options, path, monkeypatch):
    monkeypatch.setattr(Checkpointer, "is_due", lambda _: True)
    expected = train(checkpoint=path, **options)
    monkeypatch.delattr(HogwildTrainer, "train_until")
    assert_same_weights(train(checkpoint=path, resume=True, **options), expected)


def test_unfinished_checkpoint_is_not_overwritten_without_resume(path):
    train_interrupted(checkpoint=path)
    content = path.read_bytes()
    with pytest.raises(OptionError, match=r"unfinished run, at 50\.0%; add -resume"):
        train(checkpoint=path)
    assert path.read_bytes() == content


@pytest.mark.parametrize("options", [{}, EARLY_STOPPING], ids=["end", "early"])
def test_finished_checkpoint_may_be_overwritten(options, path):
    train_interrupted(0.1, checkpoint=path, **options)
    train(checkpoint=path, resume=True, **options)
    train_interrupted(checkpoint=path, dim=5)
    assert ftkit.load_model(path).dim == 5


@pytest.mark.parametrize("resume", [False, True])
@pytest.mark.parametrize("format", ["ftkit", "fasttext", "text"])
def test_unrelated_file_is_not_overwritten(format, resume, path):
    if format == "text":
        path.write_text("notes")
    else:
        train().save_model(path, format)
    with pytest.raises(OptionError, match="is not a checkpoint"):
        train(checkpoint=path, resume=resume)


def test_empty_file_may_be_overwritten(path):
    path.touch()
    train_interrupted(checkpoint=path)
    assert ftkit.load_model(path).dim == 8


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_signal_leaves_a_checkpoint_and_the_old_model(signal_number, data_directory, tmp_path):
    (tmp_path / "model.bin").write_text("old")
    flags = (
        "-input",
        data_directory / "train.txt",
        "-dim",
        8,
        "-lr",
        0.1,
        "-epoch",
        10**6,
        "-thread",
        1,
    )
    command = build_command("supervised", *flags, "-checkpoint", "state", "-checkpointEvery", 0.01)
    with subprocess.Popen(command, stderr=subprocess.PIPE, cwd=tmp_path) as process:
        next(line for line in process.stderr if line.startswith(b"Saved the checkpoint"))
        process.send_signal(signal_number)
        assert b"Traceback" not in process.stderr.read()
    is_killed = signal_number == signal.SIGKILL
    assert process.returncode == (-signal_number if is_killed else 128 + signal_number)
    assert (tmp_path / "model.bin").read_text() == "old"
    assert (tmp_path / "state").exists()


@pytest.mark.parametrize("maxn", [0, 4])
def test_resume_ignores_word_ngrams_that_version_1_stored_for_word_vectors(maxn, path):
    train_interrupted(checkpoint=path, mode="skipgram", maxn=maxn, bucket=500)
    saved = formats.load_weights(path)
    options = replace(saved.options, wordNgrams=2, bucket=500)
    buckets = saved.buckets if maxn else Buckets(np.empty(0, np.int64))
    formats.save_weights(replace(saved, options=options, buckets=buckets), path)
    resumed = train(checkpoint=path, resume=True, mode="skipgram", maxn=maxn, bucket=500)
    assert_same_weights(resumed, train(mode="skipgram", maxn=maxn, bucket=500))


def test_bucket_without_a_saved_row_gets_zeros_and_an_initial_accumulator(path):
    options = dict(optimizer="adagrad", wordNgrams=2, bucket=2000)
    train_interrupted(checkpoint=path, **options)
    saved = formats.load_weights(path)
    word_count, accumulator = saved.vocabulary.word_count, saved.checkpoint_state["input_history"]
    reduced = replace(
        saved,
        ngram_rows=EmbeddingTable.from_matrix(saved.ngram_rows.values[1:]),
        buckets=Buckets(saved.buckets.get_bucket_ids(len(saved.ngram_rows))[1:]),
        checkpoint_state=saved.checkpoint_state
        | {"input_history": np.delete(accumulator, word_count)},
    )
    formats.save_weights(reduced, other_path := path.with_name("reduced"))
    train_interrupted(checkpoint=other_path, resume=True, **options)
    migrated = formats.load_weights(other_path)
    np.testing.assert_array_equal(migrated.ngram_rows.values[0], 0)
    np.testing.assert_array_equal(migrated.ngram_rows.values[1:], saved.ngram_rows.values[1:])
    is_changed = migrated.checkpoint_state["input_history"] != accumulator
    assert np.flatnonzero(is_changed).tolist() == [word_count]
