import json
import sys

import pytest
from support import format_labeled_lines, generate_examples

import ftkit


@pytest.fixture
def lines():
    return format_labeled_lines(generate_examples(300, seed=1))


def test_json_equals_python_result(cli, data_directory):
    paths = data_directory / "train.txt", data_directory / "test.txt"
    output = cli.get_output("audit", "-input", paths[0], "-test", paths[1], "-json")
    assert json.loads(output) == ftkit.audit(paths[0], test=paths[1], verbose=0)


def test_tables_show_each_kind_of_finding(cli, lines, tmp_path):
    (tmp_path / "test.txt").write_text("__label__x Same text\n")
    extra = "__label__x same text\n__label__y same text\n"
    output = cli.get_output("audit", "-input", "-", "-test", "test.txt", stdin=extra + lines)
    rows = [" ".join(line.split()) for line in output.splitlines()]
    assert rows[:3] == ["N 302", "Duplicates 1", "Folds 5"]
    assert rows[-15:] == [
        "Duplicate texts with conflicting labels: 1",
        "row label rows text",
        "standard input:1 __label__x 1 same text",
        "standard input:2 __label__y 1 same text",
        "",
        "Overlapping label pairs: 0",
        "",
        "Labels with too few texts to check: 2",
        "row label texts text",
        "standard input:1 __label__x 1 same text",
        "standard input:2 __label__y 1 same text",
        "",
        "Test rows whose text is in the training input: 1",
        "row label same as text",
        "test.txt:1 __label__x standard input:1 Same text",
    ]


def test_top_limits_the_tables(cli, lines):
    extra = "__label__x first\n__label__y second\n"
    output = cli.get_output("audit", "-input", "-", "-top", 1, stdin=extra + lines)
    assert "to check: 2; the first 1 follow (-top)" in output
    assert "second" not in output


def test_terminal_gets_no_control_characters(cli, tmp_path, monkeypatch):
    (tmp_path / "rows.csv").write_text('id,label,text\n"\x1b[1\n",\x1b[2,\x1b[3 a\n2,b,c\n')
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    flags = ["-textField", "text", "-labelField", "label", "-idField", "id"]
    output = cli.get_output("audit", "-input", "rows.csv", *flags)
    expected = ["rows.csv:2", "\ufffd[1", "__label__\ufffd[2", "1", "\ufffd[3", "a"]
    assert expected in map(str.split, output.splitlines())
