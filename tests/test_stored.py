"""Files written by released versions keep their behaviour. Never regenerate tests/stored.

These tests use only the command line and documented names, as the owners of such files do.
"""

import json
import pickle
import shutil
from pathlib import Path

import fsspec
import numpy as np
import pytest
from safetensors.numpy import load_file
from support import get_topic, run_command, run_ftkit

import ftkit

STORED = Path(__file__).parent / "stored"
VERSION_1 = STORED / "v1"
MODEL_ANSWERS = json.loads((STORED / "answers.json").read_text())
EXPECTED = json.loads((VERSION_1 / "expected.json").read_text())
TEXTS = EXPECTED["texts"]  # the last has upper case, digits and punctuation
VERSION_2 = STORED / "v2"
EXPECTED_2 = json.loads((VERSION_2 / "expected.json").read_text())


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, atol=1e-5)


def load_pickle(name):
    return pickle.loads((VERSION_1 / f"{name}.pickle").read_bytes())


@pytest.fixture
def working_directory(tmp_path, monkeypatch):
    """A writable copy of the version 1 samples, as the current directory."""
    directory = shutil.copytree(VERSION_1, tmp_path / "v1")
    monkeypatch.chdir(directory)
    return directory


@pytest.mark.parametrize("name", MODEL_ANSWERS)
def test_models_give_the_stored_answers(name):
    expected, model = MODEL_ANSWERS[name], ftkit.load_model(STORED / name)
    assert len(model.words) == expected["words"]
    assert {key: getattr(model, key) for key in expected["settings"]} == expected["settings"]
    assert_close(model.get_sentence_vector(expected["text"]), expected["vector"])
    if "labels" in expected:
        predictions = dict(zip(*model.predict(expected["text"], -1), strict=True))
        assert predictions == pytest.approx(expected["labels"], abs=1e-5)


@pytest.mark.parametrize("source", ["file", "pickle"])
def test_model_trained_with_normalize_gives_the_stored_answers(source):
    path = VERSION_1 / "normalized.bin"
    model = ftkit.load_model(path) if source == "file" else load_pickle("model")
    assert isinstance(model, ftkit.Model)
    assert model.labels == EXPECTED["model"]["labels"]
    assert_close(model.predict_proba(TEXTS), EXPECTED["model"]["probabilities"])


@pytest.mark.parametrize("name", EXPECTED_2["models"])
def test_linear_models_give_the_stored_answers(name):
    expected, model = EXPECTED_2["models"][name], ftkit.load_model(VERSION_2 / name)
    assert (model.labels, model.is_quantized()) == (expected["labels"], expected["is_quantized"])
    assert_close(model.predict_proba(EXPECTED_2["texts"]), expected["probabilities"])


def test_linear_checkpoint_resumes(tmp_path, capsys):
    expected, path = (
        EXPECTED_2["checkpoint"],
        shutil.copy(VERSION_2 / "linear.checkpoint", tmp_path),
    )
    model = ftkit.train_supervised(
        VERSION_2 / "train.txt", checkpoint=path, resume=True, thread=1, **expected["options"]
    )
    assert f"Resuming from {path} at 50.0%" in capsys.readouterr().err
    actual = model.predict_proba(EXPECTED_2["texts"])
    np.testing.assert_allclose(actual, expected["resumed_probabilities"], atol=0.02)


def resume_checkpoint(name):
    """Rerun the interrupted command with -resume, and return the finished model."""
    expected = EXPECTED["checkpoints"][name]
    assert_close(ftkit.load_model(name).get_sentence_vector(TEXTS[0]), expected["vector"])
    arguments = expected["arguments"].split()
    process = run_command(*arguments, "-output", "resumed", "-checkpoint", name, "-resume")
    stderr = process.stderr.decode()
    assert process.returncode == 0, stderr
    assert f"Resuming from {name} at {expected['progress']}" in stderr
    model = ftkit.load_model("resumed.bin")
    vector, version_1_vector = model.get_sentence_vector(TEXTS[0]), expected["resumed_vector"]
    assert not np.array_equal(vector, np.float32(expected["vector"]))
    assert np.linalg.norm(vector - version_1_vector) < 0.1 * np.linalg.norm(version_1_vector)
    return model


def test_classifier_checkpoint_resumes(working_directory):
    _, precision, _ = resume_checkpoint("classifier.checkpoint").test("test.txt")
    assert precision > 0.9


CONTINUE_OPTIONS = dict(
    continueFrom="normalized.bin", checkpoint="continued.checkpoint", resume=True, thread=1
)


def test_continued_checkpoint_resumes(working_directory, capsys):
    model = ftkit.train_supervised("more.txt", verbose=2, **CONTINUE_OPTIONS)
    assert "Resuming from continued.checkpoint at 39.8%" in capsys.readouterr().err
    assert model.test("test.txt")[1] > 0.9
    assert model.predict("cello harp")[0] == ("__label__music",)


def test_continued_checkpoint_is_migrated_whole(working_directory, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr("ftkit.training.cpu.hogwild.HogwildTrainer.train_until", interrupt)
    for _ in range(2):  # the second run resumes from the migrated file
        with pytest.raises(KeyboardInterrupt):
            ftkit.train_supervised("more.txt", **CONTINUE_OPTIONS)
    actual, expected = (
        load_file(directory / "continued.checkpoint") for directory in (Path(), VERSION_1)
    )
    assert "training.fingerprint" in actual
    for name in "words", "ngrams", "output", "training.input_history", "training.output_history":
        np.testing.assert_array_equal(actual[name], expected[name])


def test_continued_checkpoint_rejects_other_text(working_directory):
    lines = Path("more.txt").read_text().splitlines()[10:]
    with pytest.raises(ftkit.FtkitError, match="a different -input text"):
        ftkit.train_supervised(lines, **CONTINUE_OPTIONS)


def test_word_vector_checkpoint_resumes(working_directory):
    model = resume_checkpoint("vectors.checkpoint")
    matches = [
        get_topic(model.get_nearest_neighbors(word, k=1)[0][1]) == get_topic(word)
        for word in model.words
        if get_topic(word)
    ]
    assert np.mean(matches) > 0.9


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
def test_pickled_estimators_give_the_stored_answers():
    classifier, vectorizer = load_pickle("classifier"), load_pickle("vectorizer")
    assert classifier.predict(TEXTS).tolist() == EXPECTED["classifier"]["labels"]
    assert_close(classifier.predict_proba(TEXTS), EXPECTED["classifier"]["probabilities"])
    assert_close(vectorizer.transform(TEXTS), EXPECTED["vectorizer"])
    assert classifier.get_params()["dim"] == vectorizer.get_params()["dim"] == 8


def test_pickled_predict_batch_result_loads():
    ids, scores = load_pickle("ranked")
    assert ids.tolist() == EXPECTED["ranked"]["ids"]
    assert_close(scores, EXPECTED["ranked"]["scores"])


def test_pickled_explanation_loads():
    explanation, expected = load_pickle("explanation"), EXPECTED["explanation"]
    for name in "label", "probability", "score":
        assert getattr(explanation, name) == expected[name]
    assert [list(part) for part in explanation.parts] == expected["parts"]


def test_pickled_scores_give_the_stored_report():
    report = load_pickle("scores").report()
    assert {key: report[key] for key in EXPECTED["scores"]} == EXPECTED["scores"]


def test_pickled_meter_gives_the_stored_curve():
    assert_close(load_pickle("meter").precision_recall_curve("__label__fruit"), EXPECTED["meter"])


def test_pickled_error_loads():
    error = load_pickle("error")
    assert isinstance(error, ftkit.FtkitError)
    assert str(error) == EXPECTED["error"]


def test_score_skips_a_shard_that_has_a_receipt(working_directory):
    # The source path and the input key depend on the machine, so the sample stores them as null.
    source = str(Path("crawl/a.jsonl").resolve())
    receipt_path, output_path = Path("scored/.ftkit/a.jsonl.receipt"), Path("scored/a.jsonl")
    receipt = json.loads(receipt_path.read_text())
    receipt["source"], receipt["work"]["input"] = source, fsspec.filesystem("file").ukey(source)
    receipt_path.write_text(json.dumps(receipt))
    modification_time = output_path.stat().st_mtime_ns

    arguments = "score", "normalized.bin", "crawl", "-output", "scored", "-k", 2, "-json"
    summary, expected = json.loads(run_ftkit(*arguments)), EXPECTED["summary"] | {"skipped": 1}
    assert {key: summary[key] for key in expected} == expected
    assert output_path.stat().st_mtime_ns == modification_time
