"""The commands predict and predict-prob."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import click

import ftkit
from ftkit.cli.output import write_stdout
from ftkit.cli.parsing import add_flags, define_command, output_style_flags, prediction_arguments
from ftkit.errors import OptionError
from ftkit.options import InputOptions, PredictionOptions, get_specs, parse_options
from ftkit.terminal import escape_spreadsheet_cell

if TYPE_CHECKING:
    from ftkit.formats.text_output import RankingStyle
    from ftkit.model.regressor import Regressor
    from ftkit.text.sources import TextChunk

ARGUMENTS_HELP = """FILE may be - for standard input. K is 1 by default, -1 for all labels, or auto
for the labels that apply. THRESHOLD is the minimum probability of a predicted label. A regression
model prints its number."""


def _create_style(labels: list[str], style: str | None, with_probabilities: bool) -> RankingStyle:
    from ftkit.formats.text_output import ALL_DIGITS, SCORE_DIGITS, RankingStyle, format_json
    from ftkit.text.string_array import StringArray, encode_text

    if style == "json":
        template = b'{"label": %s, "probability": ' if with_probabilities else b"%s"
        digits, item_suffix = (ALL_DIGITS, b"}") if with_probabilities else (0, b"")
        names = StringArray.from_strings(template % format_json(label) for label in labels)
        return RankingStyle(names, digits, b"[", item_suffix, b", ", b"]\n")
    separator, escape = (b"\t", escape_spreadsheet_cell) if style == "tsv" else (b" ", bytes)
    digits, name_suffix = (SCORE_DIGITS, separator) if with_probabilities else (0, b"")
    names = StringArray.from_strings(escape(encode_text(label)) + name_suffix for label in labels)
    return RankingStyle(names, digits, b"", b"", separator)


def _predict_values(
    regressor: Regressor, chunks: Iterable[TextChunk], options: PredictionOptions
) -> None:
    """Print one number for each line, which is valid in every output style."""
    from ftkit.parallel import stream_ordered
    from ftkit.text.string_array import StringArray

    if names := sorted(options.explicit_options - {"thread"}):
        raise OptionError(f"a regression model has no labels, so {names[0]} does not apply")

    def predict_chunk(chunk: TextChunk) -> str:
        values = regressor.predict(StringArray.from_terminated_bytes(chunk.data), thread_count=1)
        return "".join(f"{value!r}\n" for value in values.tolist())

    stream_ordered(predict_chunk, chunks, write_stdout, options.thread)


def _define_predict_command(
    name: str, summary: str, example: str, with_probabilities: bool
) -> click.Command:
    @define_command(name, example, f"{summary}\n\n{ARGUMENTS_HELP}")
    @prediction_arguments
    @add_flags(InputOptions)
    @output_style_flags
    @add_flags(PredictionOptions, exclude=["k", "threshold"])
    def predict_labels(model_path: str, file: str, style: str | None, **flags: Any) -> None:
        input_options = {name: flags.pop(name) for name in get_specs(InputOptions)}
        options = parse_options(PredictionOptions, flags)
        from ftkit.model.decisions import DecisionRule
        from ftkit.parallel import stream_ordered

        model = ftkit.load_model(model_path)
        if model.is_regression:
            return _predict_values(
                model.regressor, model.read_lines(file, **input_options), options
            )
        rule = DecisionRule(classifier := model.classifier, options)
        ranking_style = _create_style(classifier.label_names, style, with_probabilities)

        def predict_batch(batch: tuple[Any, Any]) -> memoryview:
            _, texts = batch
            return ranking_style.format_lines(rule.predict(texts, thread_count=1))

        chunks = model.read_lines(file, **input_options)
        batches = classifier.iterate_line_batches(chunks, rule.max_label_count)
        stream_ordered(predict_batch, batches, write_stdout, options.thread)

    return predict_labels


COMMANDS = [
    _define_predict_command(
        "predict",
        "Print the K most probable labels of each line.",
        "ftkit predict model.bin texts.txt 3",
        with_probabilities=False,
    ),
    _define_predict_command(
        "predict-prob",
        "Print the K most probable labels of each line, with their probabilities.",
        "echo 'bonjour tout le monde' | ftkit predict-prob lid.176.ftz - 2",
        with_probabilities=True,
    ),
]
