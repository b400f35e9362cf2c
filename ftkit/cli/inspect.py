"""The commands info, dump and convert."""

from typing import TYPE_CHECKING, Any

import click

import ftkit
from ftkit.cli.output import format_size, write_json, write_stdout, write_table
from ftkit.cli.parsing import (
    NumberType,
    add_flags,
    boolean_flag,
    define_command,
    json_flag,
    model_argument,
    value_flag,
)
from ftkit.options import POOLINGS, ExportOptions, Options, raise_first_conflict
from ftkit.overwrite import check_outputs

if TYPE_CHECKING:
    from ftkit.model.weights import Weights
    from ftkit.text.vocabulary import Vocabulary

CHUNK_FLOATS = 1 << 17
FASTTEXT_SPELLINGS = {"ova": "one-vs-all", "skipgram": "sg", "supervised": "sup"}


@define_command("info", "ftkit info model.bin -verify")
@model_argument
@boolean_flag("-verify", "Verify the checksums of all weights, even in a large model.")
@json_flag
def print_info(model_path: str, verify: bool, as_json: bool) -> None:
    """Describe a model: its settings, its vocabulary and the size of each part."""
    from ftkit.formats.model_info import describe_model

    description = describe_model(model_path, verify)
    if as_json:
        return write_json(description)
    rows: list[tuple[str, Any]] = []
    for name, value in description.items():
        if isinstance(value, dict):
            format_value = format_size if name == "bytes" else str
            rows += [("", ""), (name, "")]
            rows += [(f"  {key}", format_value(item)) for key, item in value.items()]
        else:
            rows.append((name, " ".join(value) if isinstance(value, list) else value))
    write_table(rows)


def _dump_settings(options: Options) -> None:
    from ftkit.formats.fasttext import SETTINGS

    values = options.get_stored_settings() | {"t": f"{options.t:g}"}
    lines = (f"{name} {FASTTEXT_SPELLINGS.get(values[name], values[name])}\n" for name in SETTINGS)
    write_stdout("".join(lines))


def _dump_vocabulary(vocabulary: Vocabulary) -> None:
    entries = vocabulary.terminated_entries.split(b"\0")[:-1]
    entry_types = [b"word"] * vocabulary.word_count + [b"label"] * vocabulary.label_count
    rows = zip(entries, vocabulary.counts.tolist(), entry_types, strict=True)
    write_stdout(b"%d\n" % len(vocabulary) + b"".join(b"%s %d %s\n" % row for row in rows))


def _dump_matrix(weights: Weights, name: str) -> None:
    from ftkit.formats.text_output import SCORE_DIGITS, format_vector_lines
    from ftkit.model.matrices import DenseMatrix
    from ftkit.parallel import chunk_slices, stream_ordered

    matrix = DenseMatrix(weights, name)
    row_count, dim = matrix.row_count, matrix.dim

    def format_chunk(rows: slice) -> memoryview:
        return format_vector_lines(matrix.read_rows(rows), digits=SCORE_DIGITS, trailing=False)

    write_stdout(f"{row_count} {dim}\n")
    stream_ordered(format_chunk, chunk_slices(row_count, CHUNK_FLOATS // dim), write_stdout)


@define_command("dump", "ftkit dump model.bin args")
@model_argument
@click.argument("part", type=click.Choice(["args", "dict", "input", "output"]))
def dump_model(model_path: str, part: str) -> None:
    """Print a model's settings, its vocabulary or a matrix, as fastText does."""
    weights = ftkit.load_model(model_path).weights
    if part == "args":
        return _dump_settings(weights.options)
    if part == "dict":
        return _dump_vocabulary(weights.vocabulary)
    _dump_matrix(weights, part)


@define_command("convert", "ftkit convert model.bin model.fasttext.bin -format fasttext")
@click.argument("input_path", metavar="IN")
@click.argument("output_path", metavar="OUT")
@value_flag(
    "-format",
    "Format of OUT. By default ftkit's, unless OUT ends in .ftz or .vec.",
    type=click.Choice(["ftkit", "fasttext", "vec", "projector"]),
    metavar="ftkit|fasttext|vec|projector",
)
@value_flag(
    "-limit",
    "For -format projector, write only this many of the most frequent words.",
    type=NumberType(int, minimum=1),
)
@value_flag(
    "-pooling",
    "Store this as the default pooling of OUT; none removes the stored one.",
    type=click.Choice([*POOLINGS, "none"]),
    metavar="|".join([*POOLINGS, "none"]),
)
@add_flags(ExportOptions, exclude=["format"])
def convert_model(
    input_path: str,
    output_path: str,
    format: str | None,
    limit: int | None,
    pooling: str | None,
    prenormalized: bool | None,
) -> None:
    """Write a model in another format.

    With -format projector, OUT is a directory for TensorBoard's embedding projector.
    """
    is_projector = format == "projector"
    raise_first_conflict(
        (limit is not None and not is_projector, "-limit needs -format projector"),
        (pooling and is_projector, "-format projector has word vectors only, and no -pooling"),
    )
    if is_projector:
        return ftkit.load_model(input_path).save_projector(output_path, limit)
    check_outputs([output_path], [input_path])
    model = ftkit.load_model(input_path)
    if pooling:
        model.set_pooling(None if pooling == "none" else pooling)
    model.save_model(output_path, format, prenormalized=bool(prenormalized))


COMMANDS = [print_info, dump_model, convert_model]
