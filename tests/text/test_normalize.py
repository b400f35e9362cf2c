import re
import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import generate_examples

import ftkit
from ftkit.text.normalize import CJK, Normalizer
from ftkit.text.string_array import StringArray

UNICODE_EDGE_CASES = (
    "aE Σσ.!éÅ\u0301\u0323\u0345\u1100\u1161\u11a8ｶﾞか\u3099日ﬁﷺ㍿İǆ\xa0\u200b😀क्ष़ো\u09be¨"
)


def normalize_reference(text):
    def separate_character(character):
        if character.isspace() or character in "\u200b\u180e\ufeff":
            return " "
        is_token = unicodedata.category(character)[0] in "PS" or re.match(CJK, character)
        return f" {character} " if is_token else character

    folded = unicodedata.normalize("NFKC", text).lower()
    return "".join(map(separate_character, folded)).encode().split()


@given(st.lists(st.text(UNICODE_EDGE_CASES, max_size=12) | st.text(max_size=12), max_size=8))
def test_normalization_matches_unicodedata(texts):
    normalizer = Normalizer("nfkc,lower,spaces,punctuation,cjk", "__label__")
    actual = normalizer.normalize_batch(StringArray.from_strings(texts))
    assert [text.split() for text in actual] == list(map(normalize_reference, texts))


@pytest.mark.parametrize(
    ("step", "expected"),
    [
        ("lower", "é,ａ\xa0日本"),
        ("nfkc", "É,A 日本"),
        ("spaces", "É,Ａ 日本"),
        ("punctuation", "É , Ａ\xa0日本"),
        ("cjk", "É,Ａ\xa0 日 本"),
    ],
)
def test_each_step_preserves_labels_and_invalid_bytes(step, expected):
    data = "__label__É,日 É,Ａ\xa0日本 ".encode() + b"\xff\xc3"
    actual = Normalizer(step, "__label__").normalize_chunk(data)
    assert actual.split() == [*f"__label__É,日 {expected}".encode().split(), b"\xff\xc3"]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    path = tmp_path_factory.mktemp("normalize") / "model.bin"
    examples = generate_examples(120, seed=5)
    lines = [f"__label__{label.upper()} {text.title()}!" for label, text in examples]
    ftkit.train_supervised(lines, normalize="all", dim=4, thread=1, verbose=0).save_model(path)
    return ftkit.load_model(path)


def test_training_normalizes_words_but_not_labels(model):
    assert {"apple", "!", "__label__SEA"} <= {*model.words, *model.labels}


def test_word_lookup_is_normalized(model):
    assert "APPLE" in model
    assert model["CAFE\u0301"].tolist() == model["café"].tolist()


def test_end_of_line_token_is_not_normalized(model):
    assert model["</s>"].any()


def test_prediction_is_normalized(model):
    expected = model.predict("ripe apple !")[1]
    assert model.predict("Ripe ＡPPLE!")[1] == expected
    assert model.predict(["RIPE apple!"])[1][0] == expected
