import stat

import numpy as np
import pytest
from support import generate_examples, get_topic

import ftkit
from ftkit.cli import run_cli
from ftkit.distillation import teacher as teacher_module


@pytest.fixture
def distill(teacher, tmp_path):
    return lambda source, **options: ftkit.distill(
        source, "stub", **{"cache": tmp_path / "cache", "verbose": 0} | options
    )


def compute_cosine(model, first, second):
    return float(np.dot(*model.get_sentence_vectors([first, second])))


def test_similarities_follow_teacher_on_new_text(distill, teacher, corpus):
    texts = [text for _, text in generate_examples(60, seed=2)]
    actual, expected = distill(corpus).get_sentence_vectors(texts), teacher._embed_block(texts)
    expected = expected - expected.mean(axis=0)
    assert np.corrcoef((actual @ actual.T).ravel(), (expected @ expected.T).ravel())[0, 1] > 0.9


def test_words_that_teacher_ignores_get_small_norms(distill, corpus):
    common, topical = np.linalg.norm(distill(corpus).get_word_vectors(["very", "whale"]), axis=1)
    assert common < 0.2 * topical


def test_typo_is_nearest_to_its_topic(distill, corpus):
    model = distill(corpus)
    for typo, topic in ("orchrd", "fruit"), ("hamemr", "tools"), ("harbuor", "sea"):
        assert get_topic(model.get_nearest_neighbors(typo, 1)[0][1]) == topic


def test_numbers_are_distinct(distill, corpus):
    model = distill([f"{text} {index % 10}" for index, text in enumerate(corpus)])
    assert compute_cosine(model, "3", "7") < 0.8


def test_vocabulary_has_teachers_words_and_no_rare_identifiers(distill, corpus):
    words = distill([*corpus, *["__label__x card 4111111111111111"] * 2]).words
    assert {"card", "submarine"} <= set(words)
    assert not {"4111111111111111", "__label__x", "</s>", "two", "Apple"} & set(words)


def test_options_bound_model_and_teachers_work(distill, teacher, corpus):
    model = distill(corpus, dim=10, vocab=30, passages=100)
    assert (model.dim, len(model.words), len(teacher.embedded_texts)) == (10, 30, 130)


def test_interrupted_run_resumes_with_same_result(distill, teacher, corpus, monkeypatch, tmp_path):
    expected = distill(corpus, cache=tmp_path / "other").get_sentence_vectors(corpus)
    expected_texts, teacher.embedded_texts = teacher.embedded_texts, []
    embed_block = teacher._embed_block

    def embed_until_interrupt(texts):
        if len(teacher.embedded_texts) >= 500:
            raise KeyboardInterrupt
        return embed_block(texts)

    monkeypatch.setattr(teacher_module, "BLOCK_TEXTS", 100)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(teacher, "_embed_block", embed_until_interrupt)
        distill(corpus)
    np.testing.assert_array_equal(distill(corpus).get_sentence_vectors(corpus), expected)
    assert len(teacher.embedded_texts) <= len(expected_texts)  # none was computed again


def test_cache_is_private_and_has_no_text(distill, corpus, tmp_path):
    distill(corpus)
    (path,) = (tmp_path / "cache").iterdir()
    assert [stat.S_IMODE(each.stat().st_mode) for each in (path.parent, path)] == [0o700, 0o600]
    assert b"orchard" not in path.read_bytes()
    path.write_bytes(b"damaged" * 100)
    with pytest.raises(ftkit.FtkitError, match=r"cannot use the cache .*delete it"):
        distill(corpus)


@pytest.mark.parametrize(
    ("line_count", "options", "message"),
    [
        (0, {}, "has 0 distinct sentences"),
        (10, {}, "fewer than 50"),
        (600, {"dim": 33}, "exceeds the teacher's dimension, 32"),
        (600, {"minCount": 10_000}, "lower -minCount"),
    ],
)
def test_invalid_run_fails_before_teacher_runs(
    distill, teacher, corpus, line_count, options, message
):
    with pytest.raises(ftkit.FtkitError, match=message):
        distill(corpus[:line_count], **options)
    assert not teacher.embedded_texts


def test_command_writes_ordinary_model(teacher, corpus, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "rows.csv").write_text("\n".join(["body", *corpus]), "utf-16")
    flags = ["-teacher", "stub", "-input", "rows.csv", "-textField", "body", "-cache", "cache"]
    assert run_cli(["distill", *flags]) == 0
    full = ftkit.load_model("distilled.bin")
    for model in full, full.shrink(vocab=100, dim=16):
        assert model.pooling == "sum"
        assert compute_cosine(model, "A ripe PEAR!", "the juicy plum") > 0.5
        assert compute_cosine(model, "A ripe PEAR!", "the rusty nail") < 0.3
        assert not model.get_sentence_vector("").any()


def test_command_does_not_overwrite_input_or_teacher(teacher, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "teacher").mkdir()
    for name in "corpus.bin", "teacher/pytorch_model.bin":
        (tmp_path / name).write_text("text")
    for output in "corpus", "teacher/pytorch_model":
        assert run_cli(
            ["distill", "-teacher", "teacher", "-input", "corpus.bin", "-output", output]
        )
        assert "it is also an input" in capsys.readouterr().err
