"""The commands shrink, quantize and compare."""

import os
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import ftkit
from ftkit.cli.output import format_size, write_json, write_table
from ftkit.cli.parsing import add_flags, define_command, json_flag, model_argument, value_flag
from ftkit.errors import OptionError
from ftkit.log import logger, use_verbosity, warn
from ftkit.options import QUANTIZE_OPTION_NAMES, ExportOptions, Options, make_options, parse_options
from ftkit.options.shrink import FASTTEXT_PRECISIONS, ShrinkOptions
from ftkit.overwrite import check_outputs

if TYPE_CHECKING:
    from ftkit.model.weights import Weights


def _write_report(paths: tuple[str, str], report: dict[str, Any], as_json: bool) -> None:
    from ftkit.compression.comparison import format_loss_rows
    from ftkit.formats import resolve_model_path

    sizes = [os.path.getsize(resolve_model_path(path)) for path in paths]
    if as_json:
        write_json({"bytes_before": sizes[0], "bytes_after": sizes[1]} | report)
    else:
        write_table([*zip(paths, map(format_size, sizes), strict=True), *format_loss_rows(report)])


def _get_default_output(model_path: str, options: ShrinkOptions) -> str:
    from ftkit.formats.locations import get_model_stem

    stem = get_model_stem(model_path)
    is_ftz = options.targets_fasttext and options.precision == "pq"
    return f"{stem}.small.ftz" if is_ftz else f"{stem}.small.bin"


def _resolve_for_output(options: ShrinkOptions, weights: Weights, output: str) -> ShrinkOptions:
    """Return `options` with the format and the precision that the name `output` implies."""
    from ftkit import formats

    format = formats.resolve_format(weights.options, options.format, output, options.prenormalized)
    precision = options.precision
    if format == "vec":
        raise OptionError(f"shrink writes a binary model; `ftkit convert` can write {output}")
    if format == "fasttext" and precision not in (None, *FASTTEXT_PRECISIONS):
        warn(f"{output} gets ftkit's format, which fastText cannot open: it has no {precision}")
        format = "ftkit"
    if not formats.allows_quantization(weights.options, format, output):
        if precision == "pq":
            raise OptionError(f"gensim needs a dense .bin; for -precision pq, rename {output} .ftz")
        precision = "float32"
    elif format == "fasttext" and output.lower().endswith(".ftz"):
        precision = precision or "pq"
    return replace(options, format=format, precision=precision)


@define_command("shrink", "ftkit shrink -budget 20MB cc.en.300.bin")
@model_argument
@value_flag("-output", "The new file.  [default: NAME.small.bin for NAME.bin]", metavar="FILE")
@add_flags(ShrinkOptions)
@json_flag
def run_shrink(model_path: str, output: str | None, as_json: bool, **flags: Any) -> None:
    """Write a smaller copy of MODEL, and report what it loses."""
    options = parse_options(ShrinkOptions, flags)
    output = output or _get_default_output(model_path, options)
    check_outputs([output], [model_path, *options.get_paths("input")])
    from ftkit import formats
    from ftkit.compression.shrink import measure_loss, read_validation, shrink_model

    weights = formats.load_weights(model_path)
    resolved = _resolve_for_output(options, weights, output)
    validation = read_validation(weights, options)
    with use_verbosity(2):
        small = shrink_model(weights, resolved, validation)
    report = measure_loss(weights, small, validation)
    # An implicit fastText format stays implicit, so that it can still fall back.
    format = options.format if resolved.targets_fasttext else resolved.format
    formats.save_weights(small, output, format, options.prenormalized)
    _write_report((model_path, output), {"output": output} | report, as_json)


def _resolve_quantize_paths(prefix: str) -> tuple[str, str]:
    """Return the model's location and the output path. `prefix` may also be the whole location."""
    from ftkit.formats.locations import HUB_PREFIX, get_model_stem

    is_location = prefix.startswith(HUB_PREFIX) or get_model_stem(prefix) != prefix
    if is_location and not os.path.exists(f"{prefix}.bin"):
        return prefix, f"{get_model_stem(prefix)}.ftz"
    paths = [f"{prefix}.bin", f"{prefix}.bin.gz"]
    return next(filter(os.path.exists, paths), paths[0]), f"{prefix}.ftz"


@define_command(
    "quantize", "ftkit quantize -output model -qnorm -cutoff 100000 -retrain -input train.txt"
)
@value_flag(
    "-output",
    "Read PREFIX.bin and write PREFIX.ftz.",
    default="model",
    show_default=True,
    metavar="PREFIX",
)
@value_flag("-input", "The training text, for -retrain.", multiple=True, metavar="FILE...")
@value_flag("-saveOutput", "", is_flag=True, hidden=True, expose_value=False)
@add_flags(Options, exclude=["model"], listed=QUANTIZE_OPTION_NAMES)
@add_flags(ExportOptions)
def run_quantize(output: str, input: tuple[str, ...], **flags: Any) -> None:
    """Quantize a model as fastText does. `shrink` usually makes a smaller and better one."""
    export = parse_options(ExportOptions, {n: flags.pop(n) for n in ("format", "prenormalized")})
    options = make_options("supervised", **flags)
    options.check_quantize()
    from ftkit import formats
    from ftkit.compression.quantize import quantize_model
    from ftkit.text.sources import expand_globs

    model_path, output_path = _resolve_quantize_paths(output)
    text_paths = list(map(Path, expand_globs(input) if options.retrain else input))
    check_outputs(
        [output_path, *options.get_paths("output")],
        [model_path, text_paths, *options.get_paths("input")],
    )
    with use_verbosity(options.verbose):
        weights = formats.load_weights(model_path)
        if export.format:  # an explicit format is refused before any work
            formats.resolve_format(
                weights.options, export.format, output_path, export.prenormalized
            )
        small = quantize_model(weights, options, text_paths or None)
        formats.save_weights(small, output_path, export.format, export.prenormalized)
        logger.info(f"Saved {output_path} ({format_size(os.path.getsize(output_path))})")


@define_command("compare", "ftkit compare model.bin model.small.bin")
@click.argument("original_path", metavar="A")
@click.argument("other_path", metavar="B")
@json_flag
def run_compare(original_path: str, other_path: str, as_json: bool) -> None:
    """Measure how closely the word vectors of model B follow those of model A."""
    _write_report((original_path, other_path), ftkit.compare(original_path, other_path), as_json)


COMMANDS = [run_shrink, run_quantize, run_compare]
