from pathlib import Path

import numpy as np
import pytest

import ftkit

LINES = ["__label__Sea,1 Ｗhale's TIDE", "", "日本語\u2028Cafe\u0301!", "last\x85line"]
TRAINING_LINES = ["__label__Sea whale tide s", "__label__Food café 日 line"]


def test_steps_are_applied_to_text_but_not_to_labels(cli):
    output = cli.get_output("normalize", "-normalize", "all", stdin="\n".join(LINES))
    assert [line.split() for line in output.split("\n")[:-1]] == [
        ["__label__Sea,1", "whale", "'", "s", "tide"],
        [],
        ["日", "本", "語", "café", "!"],
        ["last", "line"],
    ]


def test_only_argument_is_the_input_file_when_steps_are_given(cli):
    Path("input.txt").write_text("#Label TEXT\n")
    output = cli.get_output("normalize", "input.txt", "-normalize", "lower", "-label", "#")
    assert output == "#Label text\n"


def test_filter_equals_the_models_own_normalization(cli):
    model = ftkit.train_supervised(TRAINING_LINES, normalize="all", dim=4, verbose=0)
    model.save_model("model.bin")
    output = cli.get_output("normalize", "model.bin", stdin="\n".join(LINES))
    cli.get_output("convert", "model.bin", "plain.bin", "-format", "fasttext", "-prenormalized")
    actual = ftkit.load_model("plain.bin").predict_proba(output.split("\n")[:-1])
    np.testing.assert_allclose(actual, model.predict_proba(LINES), atol=1e-6)


def test_model_without_steps_copies_the_text_with_a_warning(cli, classifier_path):
    result = cli.run("normalize", classifier_path, stdin="Some TEXT\n")
    assert result.stdout == "Some TEXT\n"
    assert "no -normalize steps" in result.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("model.bin input.txt -normalize all", "not both"),
        ("-encoding cp1252", "needs MODEL or -normalize"),
        ("model.bin -label #", "-label needs -normalize"),
    ],
)
def test_ambiguous_arguments_are_rejected(arguments, message, cli):
    assert message in cli.get_error("normalize", *arguments.split())
