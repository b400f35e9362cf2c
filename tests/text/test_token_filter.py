import base64
import random

import pytest
from support import format_labeled_lines, generate_examples

import ftkit
from ftkit.errors import FtkitError
from ftkit.text.token_filter import truncate_base64

OPTIONS = dict(dim=8, epoch=1, verbose=0, thread=1)
LINES = format_labeled_lines(generate_examples(100, seed=1)).splitlines()
ATTACHMENT = base64.b64encode(random.Random(0).randbytes(30_000)).decode()
SECRETS = [
    "4111111111111111",
    "555-12-3456",
    "ann@host.org",
    "correcthorsebatterystaple",
    "我的密码是",
]


@pytest.mark.parametrize("recipe", [{}, {"lr": 0.5}, {"minCount": 2}])
@pytest.mark.parametrize("count", [1, 2, 4])
def test_rare_long_tokens_are_not_saved(count, recipe, tmp_path):
    lines = LINES + [f"__label__sea {secret}" for secret in SECRETS] * count
    ftkit.train_supervised(lines, **recipe, **OPTIONS).save_model(tmp_path / "m", "fasttext")
    saved = (tmp_path / "m").read_bytes()
    assert [secret for secret in SECRETS if secret.encode() in saved] == []


def save_linear_model(lines, path):
    """Return the vocabulary of the saved default model, as one string without separators."""
    ftkit.train_supervised(lines, verbose=0, thread=1).save_model(path)
    return "".join(ftkit.load_model(path).words)


@pytest.mark.parametrize("count", [1, 2, 4])
def test_linear_vocabulary_does_not_spell_out_rare_tokens(count, tmp_path):
    lines = LINES + [f"__label__sea {secret}" for secret in [*SECRETS, "987-65-4321"]] * count
    saved = save_linear_model(lines, tmp_path / "m")
    pieces = [*SECRETS, "98765", "654321", "hostorg", "host.org", "的密码"]
    assert [piece for piece in pieces if piece in saved] == []


def test_linear_model_has_no_character_ngrams_of_a_singleton():
    def count_rows(lines):
        return len(ftkit.train_supervised(lines, wordNgrams=1, verbose=0).weights.ngram_rows)

    assert count_rows([*LINES, "__label__sea 9876543210"]) == count_rows([*LINES, "__label__sea 7"])


@pytest.mark.parametrize("count", [1, 2])
@pytest.mark.parametrize("kind", ["base64", "hex"])
def test_oversized_token_adds_little_to_a_linear_model(kind, count, tmp_path):
    data = random.Random(0).randbytes(750_000)
    token = base64.b64encode(data).decode() if kind == "base64" else data.hex()
    save_linear_model(LINES, tmp_path / "plain")
    with pytest.warns(ftkit.FtkitWarning, match="longer than 1,024 bytes"):
        save_linear_model(LINES + [f"__label__sea {token}"] * count, tmp_path / "attachment")
    assert (tmp_path / "attachment").stat().st_size < (tmp_path / "plain").stat().st_size + 30_000


@pytest.mark.parametrize("text", [b"", b"ACGT-" * 500, b"a1B/ " * 500, "的A1a/".encode() * 500])
def test_text_that_is_not_base64_is_not_truncated(text):
    assert truncate_base64(text) == (text, 0)


def test_explicit_min_count_1_stores_every_token():
    lines = [*LINES, "__label__sea " + " ".join(SECRETS)]
    assert set(SECRETS) <= set(ftkit.train_supervised(lines, minCount=1, **OPTIONS).words)


def test_ordinary_singletons_are_stored():
    words = ["unquestionably", "достопримечательный", "2016", "海洋", "हिन्दीभाषी"]
    lines = [*LINES, "__label__sea " + " ".join(words)]
    assert set(words) <= set(ftkit.train_supervised(lines, **OPTIONS).words)


def test_frequent_number_is_stored_but_repeated_document_is_not():
    document = "海" * 20
    model = ftkit.train_supervised(LINES + [f"__label__sea 0800123456 {document}"] * 5, **OPTIONS)
    assert {"0800123456", document} & set(model.words) == {"0800123456"}


def test_error_names_the_options_if_every_token_is_sensitive():
    with pytest.raises(FtkitError, match=r"-maxn 3.*-minCount 1"):
        ftkit.train_supervised(
            ["__label__a 这是第一句话", "__label__b 那是另一句话"], lr=0.5, **OPTIONS
        )


def test_oversized_token_does_not_change_the_defaults():
    expected = ftkit.train_supervised(LINES, **OPTIONS)
    with pytest.warns(ftkit.FtkitWarning, match="40,000 bytes"):
        model = ftkit.train_supervised([*LINES, f"__label__sea {ATTACHMENT}"], **OPTIONS)
    assert (model.maxn, model.words[:1], len(model.words)) == (0, ["</s>"], len(expected.words))


@pytest.mark.parametrize("train", [ftkit.train_supervised, ftkit.train_unsupervised])
def test_oversized_token_adds_a_bounded_number_of_rows(train):
    options = dict(minn=3, maxn=5, minCount=1, **OPTIONS)
    row_count = len(train(LINES, **options).weights.ngram_rows)
    with pytest.warns(ftkit.FtkitWarning, match="longer than 1,024 bytes"):
        model = train([*LINES, f"__label__sea {ATTACHMENT}"], **options)
    assert len(model.weights.ngram_rows) <= row_count + 3 * 1024


@pytest.mark.filterwarnings("error")
def test_long_documents_without_spaces_are_not_truncated():
    prefix = "的" * 500
    lines = [f"__label__{i % 2} {prefix}{'山海'[i % 2] * 50}{chr(0x4E00 + i)}" for i in range(40)]
    model = ftkit.train_supervised(lines, dim=8, verbose=0, thread=1)
    assert model.test(lines)[1] == 1


@pytest.mark.filterwarnings("ignore:tokens longer")
def test_truncated_token_does_not_enable_ngrams_in_a_small_corpus():
    lines = ["__label__a good film", "__label__b bad film"] * 10 + [f"__label__a {ATTACHMENT}"]
    assert ftkit.train_supervised(lines, **OPTIONS).maxn == 0
