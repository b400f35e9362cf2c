"""The commands score and embed."""

import json
from typing import Any

import click

import ftkit
from ftkit.cli.output import format_size, format_table, write_stdout
from ftkit.cli.parsing import add_flags, define_command, json_flag, model_argument
from ftkit.log import use_verbosity
from ftkit.options.scoring import EmbeddingOptions, ScoringOptions
from ftkit.terminal import write_stderr

MAX_LISTED_LABELS = 10
BAR_WIDTH = 30
HELP_DEFAULTS = {"textField": "text", "pooling": "mean"}

inputs_argument = click.argument("inputs", nargs=-1, required=True, metavar="INPUT...")


def _format_summary(summary: dict[str, Any]) -> str:
    rows = [
        ("documents", f"{summary['documents']:,}", ""),
        ("text", format_size(summary["bytes"]), ""),
    ]
    for name in "shards", "skipped", "kept", "rejected", "malformed":
        if summary[name]:
            rows.append((name, f"{summary[name]:,}", ""))
    if counts := list(summary["labels"].items())[:MAX_LISTED_LABELS]:
        for index, count in enumerate(summary["histogram"]):
            counts.append((f"{index / 10:.1f} to {(index + 1) / 10:.1f}", count))
    for name, count in counts:
        rows.append((name, f"{count:,}", "#" * round(BAR_WIDTH * count / summary["documents"])))
    return format_table(rows)


def write_summary(text: str, output_directory: str | None) -> None:
    if output_directory:
        write_stdout(text)
    else:  # standard output carries the records
        write_stderr(text.rstrip("\n"))


def _run_pipeline(
    function: Any, model_path: str, inputs: tuple[str, ...], as_json: bool, **flags: Any
) -> None:
    with use_verbosity(2):
        summary = function(model_path, inputs, processes=True, **flags)
    text = json.dumps(summary) + "\n" if as_json else _format_summary(summary)
    write_summary(text, flags["output"])


@define_command("score", "ftkit score lid.176.ftz crawl/ -keep en -threshold 0.65 -output english/")
@model_argument
@inputs_argument
@add_flags(ScoringOptions, defaults=HELP_DEFAULTS)
@json_flag
def score(**flags: Any) -> None:
    """Add predictions to JSON Lines, CSV, TSV or Parquet shards, and filter them.

    Each INPUT is a file, a directory, a glob, or - for standard input. Without -output, the
    records go to standard output.
    """
    _run_pipeline(ftkit.score, **flags)


@define_command("embed", "ftkit embed model.bin crawl/ -output vectors/")
@model_argument
@inputs_argument
@add_flags(EmbeddingOptions, defaults=HELP_DEFAULTS)
@json_flag
def embed(**flags: Any) -> None:
    """Write the sentence vector of each record of JSON Lines, CSV, TSV or Parquet shards."""
    _run_pipeline(ftkit.embed, **flags)


COMMANDS = [score, embed]
