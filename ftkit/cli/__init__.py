"""The command line: a thin layer over the Python API.

Each command imports its dependencies when it runs, so that `--help` does not import NumPy.
"""

import gc
import os
import signal
import sys
from collections.abc import Iterator, Mapping
from importlib import import_module
from types import FrameType
from typing import Any, NoReturn, cast

import click

from ftkit import __version__
from ftkit.errors import FtkitError
from ftkit.log import print_warnings, use_verbosity
from ftkit.terminal import is_stderr_terminal, write_stderr

GC_THRESHOLD = 50_000  # more objects than the imports allocate, few of which are garbage

# The commands in each module's `COMMANDS`, in the order of `--help`.
COMMAND_NAMES = {
    "train": ("supervised", "skipgram", "cbow"),
    "distill": ("distill",),
    "evaluate": ("test", "test-label", "eval"),
    "audit": ("audit",),
    "predict": ("predict", "predict-prob"),
    "explain": ("explain",),
    "vectors": ("print-word-vectors", "print-sentence-vectors", "print-ngrams", "nn", "analogies"),
    "inspect": ("info", "dump", "convert"),
    "normalize": ("normalize",),
    "compress": ("shrink", "quantize", "compare"),
    "score": ("score", "embed"),
    "search": ("search", "dedupe"),
    "plot": ("plot",),
    "serve": ("serve",),
    "compile": ("compile",),
}
_MODULE_NAMES = {name: module for module, names in COMMAND_NAMES.items() for name in names}


class _LazyCommands(Mapping[str, click.Command]):
    """Imports a command's module on first use, so start-up does not grow with the command count."""

    def __getitem__(self, name: str) -> click.Command:
        module = import_module(f"ftkit.cli.{_MODULE_NAMES[name]}")
        return next(command for command in module.COMMANDS if command.name == name)

    def __iter__(self) -> Iterator[str]:
        return iter(_MODULE_NAMES)

    def __len__(self) -> int:
        return len(_MODULE_NAMES)


class _Group(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)  # click would sort them

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        from ftkit.cli.summaries import SUMMARIES

        with formatter.section("Commands"):
            formatter.write_dl(
                (name, SUMMARIES.get(name) or self.commands[name].get_short_help_str())
                for name in self.commands
            )


ftkit = _Group(
    "ftkit",
    commands=cast(Any, _LazyCommands()),
    help="Word vectors and text classifiers, with fastText's commands, flags and files.",
    epilog="Example: ftkit supervised -input train.txt -output model",
    context_settings={"help_option_names": ["--help", "-help", "-h"], "max_content_width": 100},
)
click.version_option(__version__, "--version", "-version", message="ftkit %(version)s")(ftkit)


def _raise_interrupt(signal_number: int, _: FrameType | None) -> NoReturn:
    """Unwind as for Ctrl-C, which removes temporary files and saves a checkpoint."""
    raise KeyboardInterrupt(signal_number)


def _report_error(message: str, exit_status: int = 1) -> int:
    write_stderr(f"ftkit: {' '.join(message.splitlines())}")
    return exit_status


def run_cli(args: list[str] | None = None) -> int:
    """Run one command, report any expected error in one line, and return the exit status."""
    try:
        with use_verbosity(2 if is_stderr_terminal() else 1):
            ftkit.main(args, prog_name="ftkit", standalone_mode=False)
    except click.exceptions.NoArgsIsHelpError as error:
        write_stderr(error.format_message())
        return 1
    except click.ClickException as error:
        return _report_error(error.format_message())
    except click.Abort as error:
        signal_number = next(iter(getattr(error.__cause__, "args", ())), signal.SIGINT)
        return _report_error("interrupted", 128 + signal_number)
    except FtkitError as error:
        return _report_error(str(error))
    except OSError as error:
        subject = error.filename or "cannot write the output"
        return _report_error(f"{subject}: {error.strerror or error}")
    except MemoryError:
        return _report_error("out of memory; lower -dim or -bucket, or raise -minCount")
    return 0


def _discard_unwritable_output() -> None:
    """Python flushes both streams at exit, and changes the exit status to 120 if that fails."""
    for stream in filter(None, (sys.stdout, sys.stderr)):
        try:
            stream.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def main() -> NoReturn:
    # By default NumPy's idle BLAS threads spin at start-up, on the cores that ftkit needs.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")
    gc.set_threshold(GC_THRESHOLD)
    signal.signal(signal.SIGTERM, _raise_interrupt)
    print_warnings()
    exit_status = run_cli()
    _discard_unwritable_output()
    if "torch" not in sys.modules:  # its bindings would report the frozen objects as leaks
        gc.freeze()  # or finalization traverses every imported object several times
    sys.exit(exit_status)


def main_as_fasttext() -> NoReturn:
    """The entry point of the shim's `fasttext` command."""
    from ftkit.options.export import set_default_format

    set_default_format("fasttext")
    main()
