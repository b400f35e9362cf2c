import os
import subprocess
import sys
from importlib import import_module
from pkgutil import iter_modules

import pytest
from support import run_ftkit

import ftkit
from ftkit.cli import ftkit as command_group


def list_imported_modules(*args):
    code = f"import sys, ftkit.cli; ftkit.cli.run_cli({list(args)}); print(*sys.modules)"
    return subprocess.check_output([sys.executable, "-c", code], text=True).splitlines()[-1].split()


def test_help_does_not_import_numpy():
    assert "numpy" not in list_imported_modules("--help")


def test_help_does_not_import_commands():
    assert "ftkit.cli.parsing" not in list_imported_modules("--help"), "update cli/summaries.py"


def test_command_does_not_import_other_commands():
    assert "ftkit.cli.train" not in list_imported_modules("predict", "--help")


def test_every_defined_command_is_registered():
    modules = (import_module(f"ftkit.cli.{m.name}") for m in iter_modules(ftkit.cli.__path__))
    defined_names = {each.name for module in modules for each in getattr(module, "COMMANDS", [])}
    assert defined_names == set(command_group.commands)


def test_unknown_command_gets_a_suggestion(cli):
    assert "'predict'" in cli.get_error("pridict")


def test_version(cli):
    assert cli.get_output("--version") == f"ftkit {ftkit.__version__}\n"


@pytest.mark.parametrize("name", command_group.commands)
def test_help_has_an_example(name, cli):
    example = cli.get_output(name, "--help").partition("Example:")[2]
    assert f"ftkit {name} " in example


def test_command_list_shows_whole_sentences(cli):
    listing = " ".join(cli.get_output("--help").split())
    for name, command in command_group.commands.items():
        first_sentence = " ".join(command.help.split()).partition(". ")[0]
        assert f"{name} {first_sentence}" in listing


def test_command_without_arguments_prints_usage_and_fails(cli):
    result = cli.run("nn")
    assert result.exit_status == 1
    assert result.stderr.startswith("Usage: ftkit nn")


def test_help_lists_only_the_flags_of_the_mode(cli):
    assert "-wordNgrams N" in cli.get_output("supervised", "--help")
    assert "-wordNgrams N" not in cli.get_output("skipgram", "--help")


def test_shell_completion():
    variables = {
        "_FTKIT_COMPLETE": "bash_complete",
        "COMP_WORDS": "ftkit supervised -wordN",
        "COMP_CWORD": "2",
    }
    assert run_ftkit(env=os.environ | variables) == "plain,-wordNgrams\n"


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("-threads 4", "did you mean -thread?"),
        ("--mincount 4", "did you mean -minCount?"),
        ("-epoch ten", "-epoch needs an integer, not 'ten'"),
        ("-lr 0,5", "-lr needs a number"),
        ("-lr -0.1", "-lr must be more than 0"),
        ("-lr nan", "-lr needs a number"),
        *(
            (f"{flag} 0", f"{flag} must be at least 1")
            for flag in ("-dim", "-epoch", "-ws", "-thread", "-dsub")
        ),
        ("-bucket 3000000000", "-bucket must be at most"),
        ("-bucket 0 -wordNgrams 2", "-bucket must be positive"),
        ("-minn 5 -maxn 3", "-minn 5 is more than -maxn 3"),
        ("-dim 3 -saveOutput true", "-saveOutput takes no value"),
        ("-saveOutput=false", "-saveOutput takes no value"),
        ("-loss best", "hs, ns, softmax, ova"),
        ("-normalize upper", "'upper'"),
        ("-encoding klingon", "-encoding klingon"),
        ("-dim", "-dim needs a value"),
    ],
)
def test_invalid_flag_is_named(flags, message, cli, data_directory):
    assert message in cli.get_error(
        "supervised", "-input", data_directory / "train.txt", *flags.split()
    )


@pytest.mark.parametrize(
    ("flags", "name", "expected"),
    [
        ("-bucket 2e3 --wordNgrams=2", "bucket", 2000),
        ("-dim 9 -dim 3", "dim", 3),
        ("-loss one-vs-all", "loss", "ova"),
        ("-seed -1", "seed", -1),
    ],
)
def test_flag_spellings(flags, name, expected, cli, data_directory):
    cli.get_output("supervised", "-input", data_directory / "test.txt", "-epoch", 1, *flags.split())
    assert getattr(ftkit.load_model("model.bin"), name) == expected


def test_warning_is_one_line_even_with_verbose_0(cli, data_directory):
    flags = "-wordNgrams", 2, "-dim", 2, "-epoch", 1, "-maxn", 0, "-verbose", 0
    result = cli.run("skipgram", "-input", data_directory / "test.txt", *flags)
    assert result.exit_status == 0
    assert result.stderr == "Warning: -wordNgrams is for classifiers; skipgram ignores it\n"


def test_quantize_warns_of_a_flag_that_it_ignores(cli, classifier):
    classifier.save_model("model.bin")
    result = cli.run("quantize", "-output", "model", "-cutoff", 50, "-dim", 5, "-verbose", 0)
    assert result.exit_status == 0
    assert result.stderr == "Warning: -dim is for training; quantize ignores it without -retrain\n"
