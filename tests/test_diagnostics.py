"""Logging, warnings, progress and error messages."""

import logging
import sys
from types import SimpleNamespace

import pytest

import ftkit
from ftkit import progress
from ftkit.log import logger, use_verbosity

LINES = ["__label__a good film", "__label__b bad movie"]


@pytest.mark.parametrize(("verbose", "is_printed"), [(0, False), (1, True)])
def test_verbose_prints_without_logging_configuration(verbose, is_printed, capsys):
    ftkit.train_supervised(LINES, dim=2, verbose=verbose)
    assert ("Number of words" in capsys.readouterr().err) == is_printed


def test_host_logging_receives_messages_instead_of_stderr(caplog, capsys):
    with caplog.at_level(logging.INFO, "ftkit"):
        ftkit.train_supervised(LINES, dim=2)
    assert "Number of words" in caplog.text
    assert capsys.readouterr().err == ""


def test_verbose_0_logs_nothing(caplog):
    with caplog.at_level(logging.DEBUG, "ftkit"):
        ftkit.train_supervised(LINES, dim=2, verbose=0)
    assert caplog.records == []


def test_message_may_contain_a_percent_sign(capsys):
    with use_verbosity(1):
        logger.info("50% done")
    assert capsys.readouterr().err == "50% done\n"


def test_warning_is_attributed_to_the_caller():
    with pytest.warns(ftkit.FtkitWarning) as records:
        ftkit.train_supervised(LINES, dim=2, ws=3, verbose=0)
    assert records[0].filename == __file__


def test_failed_write_to_stderr_does_not_abort_training(monkeypatch):
    def write(text):
        raise BrokenPipeError

    monkeypatch.setattr(sys, "stderr", SimpleNamespace(write=write, closed=False, isatty=bool))
    assert ftkit.train_supervised(LINES, dim=2).dim == 2


def test_error_message_has_no_control_characters():
    assert str(ftkit.FtkitError("a\x1b[31m\x9b\rb")) == "a\ufffd[31m\ufffd\ufffdb"


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=0.0)
    monkeypatch.setattr(progress, "time", SimpleNamespace(monotonic=lambda: clock.now))
    return clock


def test_elapsed_time_is_positive_on_a_stopped_clock(clock):
    assert progress.Progress("Reading").seconds > 0


def test_progress_is_logged_once_per_interval(clock, capsys):
    with use_verbosity(2), progress.Progress("Training", total=100) as tracker:
        for clock.now, completed in (5, 1), (20, 20), (25, 30):
            tracker.update(completed, "loss 1")
    assert capsys.readouterr().err == "Training: 20.0% loss 1 ETA 1:20\n"
