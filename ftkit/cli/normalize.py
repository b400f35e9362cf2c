"""The command normalize."""

from typing import Any

import click

import ftkit
from ftkit.cli.output import write_stdout
from ftkit.cli.parsing import INPUT_PATH, add_flags, define_command
from ftkit.log import warn
from ftkit.options import DECLARED, InputOptions, Options, get_specs, parse_options

OPTION_NAMES = ("normalize", "label", *get_specs(InputOptions))


@define_command("normalize", "ftkit normalize model.bin texts.txt | fasttext predict model.ftz -")
@click.argument("model_path", metavar="[MODEL]", type=INPUT_PATH, required=False)
@click.argument("file", type=INPUT_PATH, required=False)
@add_flags(Options, exclude=DECLARED.keys() - OPTION_NAMES)
def normalize_lines(model_path: str | None, file: str | None, **flags: Any) -> None:
    """Print each line as a model normalizes it, for use with fastText.

    Give either MODEL or -normalize. FILE is standard input by default. Labels are not changed.
    """
    options = parse_options(Options, flags)
    if "normalize" in options.explicit_options:
        if file is not None:
            raise click.UsageError("give MODEL or -normalize, not both")
        file = model_path  # the only positional argument
    elif model_path is None:
        raise click.UsageError("normalize needs MODEL or -normalize STEPS")
    elif "label" in options.explicit_options:
        raise click.UsageError("-label needs -normalize; MODEL has its own label prefix")
    else:
        options = ftkit.load_model(model_path).weights.options.with_input_options(options)
        if not options.normalize:
            warn(f"{model_path} stores no -normalize steps, so the text is not changed")
    from ftkit.parallel import stream_ordered
    from ftkit.text.normalize import get_normalizer
    from ftkit.text.readers import read_lines

    normalizer = get_normalizer(options.normalize, options.label)
    chunks = (chunk.data for chunk in read_lines(file or "-", options))
    stream_ordered(normalizer.normalize_chunk if normalizer else bytes, chunks, write_stdout)


COMMANDS = [normalize_lines]
