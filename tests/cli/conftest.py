import io
import sys
import warnings
from dataclasses import dataclass

import pytest

from ftkit.cli import run_cli
from ftkit.log import print_warnings


@dataclass
class Result:
    exit_status: int
    stdout: str
    stderr: str


class CommandRunner:
    """Runs commands in this process, which is much faster than starting another."""

    def __init__(self, capture, monkeypatch):
        self._capture, self._monkeypatch = capture, monkeypatch

    def run(self, *args, stdin=b""):
        """`stdin` is text, bytes, or an open file."""
        stdin = stdin.encode() if isinstance(stdin, str) else stdin
        if isinstance(stdin, bytes):
            stdin = io.TextIOWrapper(io.BufferedReader(io.BytesIO(stdin)))
        self._monkeypatch.setattr(sys, "stdin", stdin)
        self._capture.readouterr()
        with warnings.catch_warnings():
            print_warnings()
            exit_status = run_cli(list(map(str, args)))
        streams = (data.decode(errors="surrogateescape") for data in self._capture.readouterr())
        return Result(exit_status, *streams)

    def get_output(self, *args, stdin=b""):
        result = self.run(*args, stdin=stdin)
        assert result.exit_status == 0, result.stderr
        return result.stdout

    def get_error(self, *args, stdin=b""):
        """Return the one line with which the command fails."""
        result = self.run(*args, stdin=stdin)
        assert result.exit_status == 1
        (error,) = (line for line in result.stderr.splitlines() if line.startswith("ftkit: "))
        return error


@pytest.fixture
def cli(capsysbinary, monkeypatch, tmp_path):
    """A command runner whose working directory is `tmp_path`."""
    monkeypatch.chdir(tmp_path)
    return CommandRunner(capsysbinary, monkeypatch)
