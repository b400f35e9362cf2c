import json
from pathlib import Path

import pytest


def test_analogies_as_json(cli, vectors, vectors_path):
    output = cli.get_output("analogies", vectors_path, 3, "-query", "apples apple whale", "-json")
    assert json.loads(output)["neighbors"] == [
        {"word": word, "score": pytest.approx(score, abs=1e-6)}
        for score, word in vectors.get_analogies("apples", "apple", "whale", 3)
    ]


def test_analogies_print_fasttexts_prompts(cli, vectors, vectors_path):
    prompt = "Query triplet (A - B + C)? "
    neighbors = vectors.get_analogies("apples", "apple", "whale", 3)
    lines = "".join(f"{word} {score:g}\n" for score, word in neighbors)
    output = cli.get_output("analogies", vectors_path, 3, stdin="apples apple\nwhale")
    assert output == f"Loading model {vectors_path}\n{prompt}{lines}{prompt}"


def test_incomplete_analogy_is_an_error(cli, vectors_path):
    assert "the last has 1" in cli.get_error("analogies", vectors_path, stdin="a of the a")


def test_tsv_escapes_spreadsheet_formulas(cli, vectors_path):
    output = cli.get_output("nn", vectors_path, 2, "-tsv", stdin="apple =whale")
    queries = [line.split("\t")[0] for line in output.splitlines()]
    assert queries == ["apple", "apple", "'=whale", "'=whale"]


def test_word_without_vector_has_no_neighbors(cli):
    Path("v.vec").write_text("a 1 0\nb 1 1\nc -1 0\n")
    result = cli.run("nn", "v.vec", stdin="zzz a\n")
    assert result.stdout == "Query word? Query word? b 0.707107\nc -1\nQuery word? "
    assert "unknown word: zzz" in result.stderr


@pytest.mark.parametrize(
    ("command", "expected"),
    [("print-word-vectors", "a 1 0 \nb 0 2 \n"), ("print-sentence-vectors", "0.5 0.5 \n")],
)
def test_print_commands(command, expected, cli):
    Path("v.vec").write_text("a 1 0\nb 0 2\n")
    assert cli.get_output(command, "v.vec", stdin="a b\n") == expected
