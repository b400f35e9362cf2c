"""Text files of word vectors."""

import pytest

import ftkit
from ftkit.errors import ModelFileError


def parse_vectors(text):
    model = ftkit.Model.from_bytes(text.encode())
    return dict(zip(model.words, model.get_word_vectors(model.words).tolist(), strict=True))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "text",
    [
        "2 2\na 1 2\nb 3 -0.5\n",
        "\ufeff2 2\r\na 1 2 \r\n\r\nb\t3e0\t-.5",
        "a 1 2\nb 3 -0.5\na 9 9\n",
        "2 2\n  a 1 2\n" + " " * 100 + "\n\tb 3 -0.5\n",
    ],
)
def test_variants_give_the_same_vectors(text):
    assert parse_vectors(text) == {"a": [1, 2], "b": [3, -0.5]}


@pytest.mark.parametrize("word", ["\t", " ", ""])
def test_a_row_whose_word_is_white_space_is_skipped(word):
    with pytest.warns(ftkit.FtkitWarning, match="line 3"):
        vectors = parse_vectors(f"3 2\na 1 2\n{word} 3 4\nb 5 6\n")
    assert vectors == {"a": [1, 2], "b": [5, 6]}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("2 2\na 1 2\nnew york 1 2\n", "line 3"),
        ("2 2\na 1 2\n b 1\n", "line 3"),
        ("3 2\na 1 2\nb 1 2\n", "declares 3"),
        ("a 1 2\nb 1\n", "line 2"),
        ("a 1 2\nb nan 1\n", "line 2"),
        ("__label__a some text\n", "not a model"),
        ("", "empty"),
    ],
)
def test_an_invalid_file_is_refused(text, message):
    with pytest.raises(ModelFileError, match=message):
        parse_vectors(text)
