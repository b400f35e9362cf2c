"""The command explain."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import click

import ftkit
from ftkit.cli.output import write_json, write_table
from ftkit.cli.parsing import (
    INPUT_PATH,
    NumberType,
    add_flags,
    define_command,
    json_flag,
    model_argument,
    value_flag,
)
from ftkit.log import warn
from ftkit.options import InputOptions
from ftkit.terminal import escape_control_characters, is_stdout_terminal

if TYPE_CHECKING:
    from ftkit.api.model import Model
    from ftkit.model.explain import Explanation

MAX_LISTED_FEATURES = 8
MAX_COLOR_INTENSITY = 170  # of 255, so that black text stays legible


def _print_explanation(explanation: Explanation) -> None:
    """Highlight each word by its contribution, in which an n-gram's is divided among its words."""
    from rich.console import Console
    from rich.text import Text

    words = [part.text for part in explanation.parts if part.words == 1]
    contributions = [0.0] * len(words)
    is_regression = explanation.probability is None
    # A regression model's `</s>` has the intercept, which would dwarf every word.
    parts = [part for part in explanation.parts if not (is_regression and part.text == "</s>")]
    number_format = "+.3g" if is_regression else "+.3f"
    for part in parts:
        for index in range(part.first, part.first + part.words):
            contributions[index] += part.push / part.words
    max_contribution = max(map(abs, contributions), default=0) or 1
    metrics = f"value = {explanation.score}"
    if not is_regression:
        metrics = f"p = {explanation.probability:.3f}  score = {explanation.score:+.3f}"
    text = Text(f"{escape_control_characters(explanation.label)}  {metrics}\n", style="none")
    for word, contribution in zip(words, contributions, strict=True):
        level = 255 - round(MAX_COLOR_INTENSITY * abs(contribution) / max_contribution)
        color = f"rgb({level},255,{level})" if contribution > 0 else f"rgb(255,{level},{level})"
        text.append(escape_control_characters(word), f"black on {color}").append(" ")
    for part in sorted(parts, key=lambda part: -abs(part.push))[:MAX_LISTED_FEATURES]:
        text.append(f"\n  {part.push:{number_format}}  ", "green" if part.push > 0 else "red")
        text.append(escape_control_characters(part.text))
    Console().print(text)


def _serialize_explanation(explanation: Explanation) -> dict[str, Any]:
    return {
        "label": explanation.label,
        "probability": explanation.probability,
        "score": explanation.score,
        "parts": [
            {"text": part.text, "first": part.first, "words": part.words, "push": part.push}
            for part in explanation.parts
        ],
    }


def _write_top_words(top_words: dict[str, list[tuple[str, float]]], as_json: bool) -> None:
    weights_by_label = {label: dict(pairs) for label, pairs in top_words.items()}
    if as_json:
        return write_json(weights_by_label)
    write_table((label, " ".join(words)) for label, words in weights_by_label.items())


def _iterate_lines(model: Model, file: str, input_options: dict[str, Any]) -> Iterator[str]:
    from ftkit.text.string_array import StringArray, decode_text

    for chunk in model.read_lines(file, **input_options):
        yield from map(decode_text, StringArray.from_terminated_bytes(chunk.data))


@define_command("explain", "echo 'how long to bake bread' | ftkit explain model.bin")
@model_argument
@click.argument("file", type=INPUT_PATH, default="-")
@value_flag(
    "-text", "Explain this text instead of FILE; may be repeated.", dest="texts", multiple=True
)
@value_flag("-label", "Explain this label instead of the most probable one.")
@value_flag(
    "-top", "List the N highest-weighted words of each label.", type=NumberType(int, minimum=1)
)
@add_flags(InputOptions)
@json_flag
def explain_predictions(
    model_path: str,
    file: str,
    texts: tuple[str, ...],
    label: str | None,
    top: int | None,
    as_json: bool,
    **input_options: Any,
) -> None:
    """Show how much each word and n-gram contributes to a prediction.

    The output is in color on a terminal, and JSON elsewhere. FILE is standard input by default.
    """
    if file != "-" and (texts or top):
        warn(f"{file} is not read with {'-top' if top else '-text'}")
    model = ftkit.load_model(model_path)
    as_json = as_json or not is_stdout_terminal()
    if top:
        return _write_top_words(model.strongest_words(top, label), as_json)
    if label:
        model.classifier.resolve_label_ids([label])  # fail before waiting for input
    for text in texts or _iterate_lines(model, file, input_options):
        explanation = model.explain(text, label)
        if as_json:
            write_json(_serialize_explanation(explanation))
        else:
            _print_explanation(explanation)


COMMANDS = [explain_predictions]
