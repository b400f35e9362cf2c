import pytest
from shards import write_lines

import ftkit
from ftkit.errors import OptionError


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"keep": "sea", "threshold": 65}, "threshold must be at most 1, not 65"),
        ({"keep": "sea", "threshold": -1}, "threshold must be at least 0, not -1"),
        ({"keepTop": 0.5, "output": "top"}, "needs -keep or -label"),
        ({"threshold": 0.5}, "threshold needs -keep"),
        ({"rejected": "rest"}, "rejected needs -keep"),
        ({"keep": "sea", "rejected": "./out/"}, "must be different directories"),
        ({"output": "a.jsonl"}, "it is a file, not a directory"),
        ({"keep": "see"}, "no label 'see'"),
        ({"thread": -1}, "thread must be at least 1, not -1"),
        ({"k": 0}, "k must be 1 or more"),
        ({"textField": []}, r"textField needs one or more field names, not \[\]"),
        ({"engine": "spark"}, "engine must be one of"),
        ({"address": "localhost:1"}, "address needs -engine ray"),
    ],
)
def test_invalid_value_is_an_error(score, options, message):
    with pytest.raises(OptionError, match=message):
        score(write_lines("a.jsonl"), **options)


def test_empty_input_list_is_an_error(score):
    with pytest.raises(OptionError, match=r"inputs must be .* not \[\]"):
        score([])


def test_misspelled_keyword_gets_a_suggestion(score):
    with pytest.raises(TypeError, match="did you mean threshold"):
        score("a.jsonl", treshold=0.5)


@pytest.mark.parametrize("name", ["keep", "rejected", "k", "label"])
def test_embed_rejects_the_options_of_score(vectors_path, name):
    with pytest.raises(TypeError, match=f"'{name}'"):
        ftkit.embed(vectors_path, "a.jsonl", output="out", **{name: "1"})
