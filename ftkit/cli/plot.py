"""The command plot."""

from typing import Any

import click

import ftkit
from ftkit.cli.parsing import add_flags, define_command, model_argument, value_flag
from ftkit.options import parse_options
from ftkit.options.plot import PlotOptions
from ftkit.overwrite import check_outputs


@define_command("plot", "ftkit plot vectors.bin reviews.csv -labelField topic -output plot.html")
@model_argument
@click.argument("inputs", nargs=-1, metavar="[INPUT...]")
@value_flag("-output", "The HTML file.", default="plot.html", show_default=True, metavar="FILE")
@add_flags(PlotOptions, defaults={"textField": "text", "pooling": "sif"})
def write_plot(model_path: str, inputs: tuple[str, ...], output: str, **flags: Any) -> None:
    """Draw words, or a sample of records, on an interactive HTML page.

    Each INPUT is a file, a directory, a glob, or - for standard input, with lines of text or
    records. Without one, the page has the -query words and their neighbors, or else the most
    frequent words.
    """
    from ftkit.atomic import atomic_write
    from ftkit.log import logger
    from ftkit.pipelines.discovery import find_shards
    from ftkit.plotting.page import render_plot

    options = parse_options(PlotOptions, flags)
    shards = find_shards(inputs, ())[0] if inputs else []
    check_outputs([output], [model_path, *(shard.url for shard in shards)])
    page = render_plot(ftkit.load_model(model_path).embedder, options, shards)
    with atomic_write(output) as file:
        file.write(page.encode())
    logger.info(f"Saved {output}")


COMMANDS = [write_plot]
