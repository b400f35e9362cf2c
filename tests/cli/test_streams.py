"""Behavior that depends on real pipes and terminals."""

import os
import pty
import subprocess
import sys
from pathlib import Path

import pytest
from support import build_command

import ftkit

PIPE = subprocess.PIPE


@pytest.mark.parametrize(
    ("arguments", "query", "line_count"),
    [
        ("predict -", "a", 1),
        ("print-word-vectors", "a", 1),
        ("print-sentence-vectors", "a b", 1),
        ("normalize", "a b", 1),
        ("nn", "apple", 10),
        ("analogies -tsv", "a of\nthe", 10),
    ],
)
def test_each_line_is_answered_before_the_next_is_sent(
    arguments, query, line_count, classifier_path
):
    name, *rest = arguments.split()
    command = build_command(name, classifier_path, *rest)
    with subprocess.Popen(command, stdin=PIPE, stdout=PIPE) as process:
        for _ in range(4):
            process.stdin.write(f"{query}\n".encode())
            process.stdin.flush()
            assert all(process.stdout.readline().endswith(b"\n") for _ in range(line_count))
    assert process.returncode == 0


def test_closed_stdout_pipe_fails_without_a_message(vectors_path, data_directory):
    command = build_command("print-word-vectors", vectors_path)
    with (
        open(data_directory / "corpus.txt") as stdin,
        subprocess.Popen(command, stdin=stdin, stdout=PIPE, stderr=PIPE) as process,
    ):
        process.stdout.readline()
        process.stdout.close()
        assert process.stderr.read() == b""
    assert process.returncode == 1


def test_training_succeeds_when_stderr_cannot_be_written(data_directory, tmp_path):
    read_end, write_end = os.pipe()
    os.close(read_end)
    command = build_command(
        "supervised", "-input", data_directory / "test.txt", "-ws", 3, "-dim", 2
    )
    variables = os.environ | {"PYTHONUNBUFFERED": ""}  # so that unwritten text remains at exit
    process = subprocess.run(command, stderr=write_end, cwd=tmp_path, env=variables)
    os.close(write_end)
    assert process.returncode == 0
    assert ftkit.load_model(tmp_path / "model.bin").dim == 2


@pytest.fixture
def run_on_terminal(cli, monkeypatch):
    """Run a command with a pseudo-terminal as stdout and stderr, and return what it receives."""

    def run(*args):
        primary, secondary = pty.openpty()
        with open(secondary, "w") as terminal, monkeypatch.context() as patch:
            patch.setattr(sys, "stdout", terminal)
            patch.setattr(sys, "stderr", terminal)
            cli.run(*(str(arg).format(terminal=os.ttyname(secondary)) for arg in args))
            print(end="\0", flush=True)
            received = b""
            while not received.endswith(b"\0"):
                received += os.read(primary, 4096)
        os.close(primary)
        return received.decode()

    return run


@pytest.fixture
def escape_model(cli):
    lines = ["__label__\x1b[31mred good \x1b[32m\x9bgreen", "__label__b bad movie"]
    ftkit.train_supervised(lines, dim=2, epoch=50, maxn=0, verbose=0).save_model("model.bin")
    Path("test.txt").write_text("__label__\x1b[33mgold good\n")
    Path("test.jsonl").write_text('{"text": "good \x9b"}\n')


@pytest.mark.parametrize(
    "command",
    [
        "nn model.bin -query good",
        "nn model.bin -query good -json",
        "predict model.bin test.txt 2",
        "predict model.bin test.txt -labels missing",
        "test model.bin test.txt",
        "test model.bin test.txt -report",
        "test-label model.bin test.txt",
        "dump model.bin dict",
        "info model.bin",
        "explain model.bin -top 3",
        "normalize -normalize lower test.txt",
        "supervised -input test.txt -output new",
        "score model.bin test.jsonl",
    ],
)
def test_terminal_receives_no_control_characters(command, escape_model, run_on_terminal):
    received = run_on_terminal(*command.split())
    assert "\ufffd" in received
    assert not {"\x1b", "\x9b"} & set(received)


def test_pipe_receives_exact_bytes(cli, escape_model):
    assert "__label__\x1b[31mred" in cli.get_output("predict", "model.bin", "test.txt", 2)


def test_terminal_is_rejected_as_an_output_file(escape_model, run_on_terminal):
    received = run_on_terminal("convert", "model.bin", "{terminal}", "-format", "vec")
    assert "it is a terminal" in received


def test_explain_uses_color_but_does_not_interpret_the_text(
    classifier_path, run_on_terminal, monkeypatch
):
    monkeypatch.setenv("TERM", "xterm-256color")
    monkeypatch.delenv("NO_COLOR", raising=False)
    received = run_on_terminal("explain", classifier_path, "-text", "apple [bold] \x1b]0;x")
    assert "\x1b[" in received
    assert "[bold]" in received
    assert "\x1b]" not in received


def test_terminal_gets_a_progress_bar(data_directory, run_on_terminal, monkeypatch):
    monkeypatch.setattr("ftkit.progress.BAR_DELAY_SECONDS", 0)
    received = run_on_terminal(
        "supervised", "-input", data_directory / "test.txt", "-dim", 2, "-epoch", 1
    )
    assert "\rReading" in received
