"""The commands print-word-vectors, print-sentence-vectors, print-ngrams, nn and analogies."""

from collections.abc import Iterator
from itertools import batched
from typing import TYPE_CHECKING

import click

import ftkit
from ftkit.cli.output import write_stdout
from ftkit.cli.parsing import (
    NumberType,
    add_flags,
    define_command,
    model_argument,
    output_style_flags,
    typos_flag,
    value_flag,
)
from ftkit.errors import InputError
from ftkit.log import warn
from ftkit.options import EncodingOptions, PoolingOptions
from ftkit.terminal import escape_spreadsheet_cell

if TYPE_CHECKING:
    from ftkit.api.model import Model
    from ftkit.model.ranked import Ranked
    from ftkit.text.string_array import StringArray

BATCH_FLOATS = 1 << 17
HELP_DEFAULTS = {"pooling": "mean"}
MAX_BATCH_QUERIES = 2048
MAX_BATCH_NEIGHBORS = 10 * MAX_BATCH_QUERIES


def _read_stdin_batches(
    model: Model, encoding: str | None, batch_size: int, split_words: bool
) -> Iterator[StringArray]:
    """Yield the lines or words of standard input as they arrive, at most `batch_size` at a time."""
    from ftkit.parallel import chunk_slices
    from ftkit.text.string_array import StringArray

    for chunk in model.read_lines("-", encoding=encoding):
        texts = StringArray.from_terminated_bytes(chunk.data)
        if split_words:
            texts, _ = texts.find_tokens()
        yield from (texts[batch] for batch in chunk_slices(len(texts), batch_size))


def _define_print_command(name: str, help: str, example: str, split_words: bool) -> click.Command:
    @define_command(name, example, help)
    @model_argument
    @typos_flag
    @add_flags(PoolingOptions, exclude=["pooling"] if split_words else [], defaults=HELP_DEFAULTS)
    @add_flags(EncodingOptions)
    def print_vectors(
        model_path: str, typos: bool, encoding: str | None, pooling: str | None = None
    ) -> None:
        from ftkit.formats.text_output import format_vector_lines
        from ftkit.parallel import stream_ordered

        model = ftkit.load_model(model_path)
        if not split_words:  # fail before standard input is read
            model.get_sentence_embedder(pooling)

        def format_batch(texts: StringArray) -> memoryview:
            if split_words:
                return format_vector_lines(model.get_word_vectors(texts, typos), texts)
            return format_vector_lines(model.get_sentence_vectors(texts, typos, pooling=pooling))

        batches = _read_stdin_batches(model, encoding, BATCH_FLOATS // model.dim, split_words)
        stream_ordered(format_batch, batches, write_stdout)

    return print_vectors


@define_command("print-ngrams", "ftkit print-ngrams model.bin where")
@model_argument
@click.argument("word")
def print_ngrams(model_path: str, word: str) -> None:
    """Print the vectors of a word's character n-grams."""
    from ftkit.formats.text_output import format_vector_lines
    from ftkit.text.string_array import StringArray

    model = ftkit.load_model(model_path)
    subwords, row_ids = model.get_subwords(word)
    vectors = model.weights.read_input(row_ids)
    write_stdout(format_vector_lines(vectors, StringArray.from_strings(subwords)))


def _format_neighbors(
    model: Model, queries: list[bytes], ranked: Ranked, style: str | None, prompt: bytes
) -> bytes:
    from ftkit.formats.text_output import format_json
    from ftkit.text.string_array import decode_text

    is_filled = ranked.ids >= 0
    words = iter(model.weights.vocabulary.entries[ranked.ids[is_filled]])
    counts = is_filled.sum(axis=1).tolist()
    lines = []
    for query, scores, count in zip(queries, ranked.scores.tolist(), counts, strict=True):
        pairs = [(next(words), score) for score in scores[:count]]
        if not pairs:
            warn(f"unknown word: {decode_text(query)} has no vector in this model")
        if style == "json":
            neighbors = [{"word": decode_text(w), "score": round(score, 7)} for w, score in pairs]
            lines.append(format_json({"query": decode_text(query), "neighbors": neighbors}) + b"\n")
        elif style == "tsv":
            cell = escape_spreadsheet_cell(query)
            lines += [
                b"%s\t%s\t%g\n" % (cell, escape_spreadsheet_cell(w), score) for w, score in pairs
            ]
        else:
            lines += [*(b"%s %g\n" % pair for pair in pairs), prompt]
    return b"".join(lines)


def _define_search_command(name: str, help: str, example: str, is_analogy: bool) -> click.Command:
    arity = 3 if is_analogy else 1  # words per query

    @define_command(name, example, help)
    @model_argument
    @click.argument("k", type=NumberType(int, minimum=1), default=10)
    @value_flag("-query", "Answer this instead of standard input; may be repeated.", multiple=True)
    @output_style_flags
    @typos_flag
    @add_flags(EncodingOptions)
    def search_neighbors(
        model_path: str,
        k: int,
        query: tuple[str, ...],
        style: str | None,
        typos: bool,
        encoding: str | None,
    ) -> None:
        from ftkit.text.string_array import StringArray

        model = ftkit.load_model(model_path)
        prompt = b""
        if not (query or style):
            prompt = b"Query triplet (A - B + C)? " if is_analogy else b"Query word? "
            write_stdout(f"Loading model {model_path}\n" if is_analogy else "")
            write_stdout(prompt)
        if query:
            batches = iter([StringArray.from_strings(query).find_tokens()[0]])
        else:
            query_count = min(MAX_BATCH_NEIGHBORS // k or 1, MAX_BATCH_QUERIES)
            batches = _read_stdin_batches(model, encoding, query_count * arity, split_words=True)
        pending_words: list[bytes] = []  # a triplet may span lines and batches
        for batch in batches:
            pending_words += batch
            word_count = len(pending_words) - len(pending_words) % arity
            words, pending_words = pending_words[:word_count], pending_words[word_count:]
            index = model.neighbor_index
            search = index.search_analogies if is_analogy else index.search_words
            vectors = model.get_word_vectors(StringArray.from_strings(words), typos)
            queries = list(map(b" ".join, batched(words, arity, strict=True)))
            ranked = search(words, k, vectors)
            write_stdout(_format_neighbors(model, queries, ranked, style, prompt))
        if pending_words:
            raise InputError(f"an analogy needs three words, and the last has {len(pending_words)}")

    return search_neighbors


COMMANDS = [
    _define_print_command(
        "print-word-vectors",
        "Print the vector of each word on standard input, known or not.",
        "echo 'cat catlike' | ftkit print-word-vectors model.bin",
        split_words=True,
    ),
    _define_print_command(
        "print-sentence-vectors",
        "Print the vector of each line on standard input.",
        "ftkit print-sentence-vectors model.bin < sentences.txt",
        split_words=False,
    ),
    print_ngrams,
    _define_search_command(
        "nn",
        "Print the K nearest neighbors of each word.",
        "ftkit nn model.bin -query coffee",
        is_analogy=False,
    ),
    _define_search_command(
        "analogies",
        "Print the K words nearest to A - B + C for each triplet of words.",
        "ftkit analogies model.bin -query 'berlin germany france'",
        is_analogy=True,
    ),
]
