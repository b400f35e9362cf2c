import json

import pytest
from support import generate_examples

import ftkit


def format_label_sets(count, seed):
    pairs = zip(generate_examples(count, seed), generate_examples(count, seed + 1), strict=True)
    return "".join(f"__label__{a} __label__{b} {x} {y}\n" for (a, x), (b, y) in pairs)


TEST_TEXT = format_label_sets(50, seed=3)


@pytest.fixture(scope="module")
def model_path(tmp_path_factory):
    path = tmp_path_factory.mktemp("decisions") / "model.bin"
    lines = format_label_sets(600, seed=1).splitlines()
    ftkit.train_supervised(lines, thread=1, verbose=0).save_model(path)
    return path


def test_predict_prints_label_sets(cli, model_path):
    stdin = "apple pear plum cherry\nwhale wave reef tide violin chord melody choir\n"
    lines = cli.get_output("predict", model_path, "-", "auto", stdin=stdin).splitlines()
    expected = [["__label__fruit"], ["__label__music", "__label__sea"]]
    assert [sorted(line.split()) for line in lines] == expected


@pytest.mark.parametrize("command", ["predict", "predict-prob"])
@pytest.mark.parametrize(("flags", "expected"), [([], "\n"), (["-json"], "[]\n")])
def test_abstention_prints_no_label(cli, model_path, command, flags, expected):
    arguments = command, model_path, "-", "-minPrecision", 0.9, *flags
    assert cli.get_output(*arguments, stdin="quarterly dividend forecast\n") == expected


@pytest.mark.parametrize("command", ["test", "test-label"])
def test_min_precision_adds_coverage(cli, model_path, command):
    stdin = "__label__sea quarterly dividend\n__label__sea whale wave reef tide anchor shark\n"
    output = cli.get_output(command, model_path, "-", "-minPrecision", 0.9, stdin=stdin)
    assert output.splitlines()[-1].startswith("Coverage\t0.5")


@pytest.mark.parametrize("expected", ["P@auto\t", "Micro-F1\t", "Macro-F1\t", "-minPrecision 0.98"])
def test_report_has_f1_and_coverage_curve(cli, model_path, expected):
    assert expected in cli.get_output("test", model_path, "-", "auto", "-report", stdin=TEST_TEXT)


def test_json_report_equals_python_report(cli, model_path):
    arguments = "test", model_path, "-", "auto", "-minPrecision", 0.9, "-json"
    scores = ftkit.load_model(model_path).scores(TEST_TEXT.splitlines(), "auto", minPrecision=0.9)
    expected = {"k": "auto", "threshold": 0, "min_precision": 0.9} | scores.report()
    assert json.loads(cli.get_output(*arguments, stdin=TEST_TEXT)) == expected


def test_html_report_names_decision_options(cli, model_path, tmp_path):
    arguments = "test", model_path, "-", "auto", "-minPrecision", 0.9, "-html", "report.html"
    cli.get_output(*arguments, stdin=TEST_TEXT)
    command = 'FILE auto <span class="threshold-value"></span> -minPrecision 0.9<'
    assert command in (tmp_path / "report.html").read_text()


def test_unreachable_precision_is_an_error(cli, model_path):
    error = cli.get_error("predict", model_path, "-", "-minPrecision", 0.9999, stdin="apple\n")
    assert "-minPrecision 0.9999 cannot be reached" in error
