"""The commands search and dedupe."""

import json
from collections.abc import Iterator
from itertools import batched
from typing import TYPE_CHECKING, Any

import ftkit
from ftkit.cli.output import format_table, write_stdout
from ftkit.cli.parsing import (
    add_flags,
    define_command,
    json_flag,
    model_argument,
    output_style_flags,
    value_flag,
)
from ftkit.cli.score import inputs_argument, write_summary
from ftkit.log import use_verbosity, warn
from ftkit.options.search import (
    ENGINE_OPTIONS,
    OUTPUT_OPTIONS,
    DedupeOptions,
    QueryOptions,
    ReadingOptions,
    SearchOptions,
)
from ftkit.options.spec import parse_options, raise_first_conflict
from ftkit.terminal import escape_spreadsheet_cell

if TYPE_CHECKING:
    from ftkit.model.embedder import Strings

HELP_DEFAULTS = {"textField": "text", "pooling": "sif"}
MAX_SHOWN_CHARACTERS = 200
QUERIES_PER_WRITE = 256


def _format_line(text: str | None) -> str:
    return " ".join((text or "").split())


def _format_answer(answer: dict[str, Any], style: str | None) -> bytes:
    from ftkit.formats.text_output import format_json
    from ftkit.text.string_array import encode_text

    if style == "json":
        return format_json(answer, default=str) + b"\n"
    query, lines = _format_line(answer["query"]), []
    for result in answer["results"]:
        file, text = _format_line(result["file"]), _format_line(result["text"])
        if style == "tsv":
            cells = [escape_spreadsheet_cell(encode_text(cell)) for cell in (query, file, text)]
            numbers = result["cosine"], result["row"]
            lines.append(
                b"%s\t%g\t%s\t%d\t%s\n" % (cells[0], numbers[0], cells[1], numbers[1], cells[2])
            )
        else:
            location = f"{file}:{result['row']}"
            line = f"{result['cosine']:7.3f}  {location}  {text[:MAX_SHOWN_CHARACTERS]}"
            lines.append(encode_text(line.rstrip() + "\n"))
    return b"".join(lines if style else [encode_text(query + "\n"), *lines])


def _read_stdin_batches(encoding: str) -> Iterator[Strings]:
    """Yield the lines of standard input as they arrive."""
    from ftkit.options import Options
    from ftkit.text.readers import read_lines
    from ftkit.text.string_array import StringArray

    for chunk in read_lines("-", Options(encoding=encoding)):
        yield StringArray.from_terminated_bytes(chunk.data)


@define_command("search", "ftkit search model.bin vectors/ -query 'reset my password' -k 5")
@model_argument
@inputs_argument
@value_flag("-query", "Answer this instead of standard input; may be repeated.", multiple=True)
@value_flag(
    "-queries",
    "Answer each record of these files; may be repeated.",
    multiple=True,
    metavar="INPUT",
)
@value_flag("-queryField", "As -textField, for -queries.", multiple=True, metavar="NAME")
@add_flags(QueryOptions, defaults={"threshold": ""})
@add_flags(SearchOptions, exclude=ENGINE_OPTIONS + OUTPUT_OPTIONS, defaults=HELP_DEFAULTS)
@output_style_flags
def search(
    model_path: str,
    inputs: tuple[str, ...],
    query: tuple[str, ...],
    queries: tuple[str, ...],
    queryField: tuple[str, ...],
    k: str | None,
    threshold: str | None,
    style: str | None,
    **flags: Any,
) -> None:
    """Print the records of a corpus that are nearest to each query.

    Each INPUT is what score takes, plain text with a record on each line, or the output of embed.
    Without -query or -queries, each line of standard input is a query.
    """
    from ftkit.pipelines.search import read_queries

    raise_first_conflict(
        (queryField and not queries, "-queryField needs -queries"),
        (
            "-" in inputs and ("-" in queries or not (query or queries)),
            "the corpus is on standard input, so give -query TEXT or -queries FILE",
        ),
    )
    options = parse_options(QueryOptions, {"k": k, "threshold": threshold})
    reading_flags = {"textField": queryField or None, "encoding": flags["encoding"]}
    reading_options = parse_options(ReadingOptions, reading_flags)
    texts = [*query, *(read_queries(queries, reading_options) if queries else ())]
    searcher = ftkit.SearchIndex(model_path, inputs, **flags).searcher
    for batch in [texts] if query or queries else _read_stdin_batches(reading_options.encoding):
        unanswered_count = 0
        for answers in batched(
            searcher.search_texts(batch, options), QUERIES_PER_WRITE, strict=False
        ):
            write_stdout(b"".join(_format_answer(answer, style) for answer in answers))
            unanswered_count += sum(not answer["results"] for answer in answers)
        if unanswered_count and threshold is None:
            warn(
                f"{unanswered_count:,} of {len(batch):,} queries match nothing: "
                "they, or all records, have no vector in this model"
            )


@define_command("dedupe", "ftkit dedupe model.bin crawl/ -output unique/")
@model_argument
@inputs_argument
@add_flags(DedupeOptions, exclude=ENGINE_OPTIONS, defaults=HELP_DEFAULTS)
@json_flag
def dedupe(model_path: str, inputs: tuple[str, ...], as_json: bool, **flags: Any) -> None:
    """Remove or group the records that nearly repeat an earlier one, or one of another corpus.

    Each INPUT is what score takes, or plain text with a record on each line. Without -output, the
    kept records go to standard output.
    """
    with use_verbosity(2):
        summary = ftkit.dedupe(model_path, inputs, **flags)
    rows = [
        (name.replace("_", " "), f"{value:,}" if isinstance(value, int) else value)
        for name, value in summary.items()
        if value or name in ("kept", "duplicates")
    ]
    write_summary(json.dumps(summary) + "\n" if as_json else format_table(rows), flags["output"])


COMMANDS = [search, dedupe]
