"""The commands supervised, skipgram and cbow."""

import errno
import os
import shlex
from collections.abc import Callable
from contextvars import copy_context
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

import click

from ftkit.cli.output import format_size
from ftkit.cli.parsing import Decorator, add_flags, boolean_flag, define_command, value_flag
from ftkit.log import logger, use_verbosity, warn
from ftkit.options import DECLARED, ExportOptions, Options, get_specs, make_options, parse_options
from ftkit.options.export import get_default_format
from ftkit.tasks import TASKS

# The options for which `training.defaults` infers a classifier's default.
INFERRED_OPTIONS = ("lr", "epoch", "dropout", "optimizer", "minn", "maxn", "architecture")
MAX_LINEAR_VEC_FLOATS = 100_000_000


def _write_outputs(
    save_model: Callable[[], None], text_writers: dict[str, Callable[[BinaryIO], None]]
) -> None:
    """Write the model and the text files concurrently. The latter need the former to succeed."""
    from concurrent.futures import ThreadPoolExecutor

    from ftkit.atomic import atomic_write

    with ThreadPoolExecutor(1) as pool:
        saving = pool.submit(copy_context().run, save_model)
        try:
            for path, write in text_writers.items():
                with atomic_write(path) as file:
                    write(file)
                    saving.result()
        except OSError as error:
            if getattr(saving.exception(), "errno", None) in (errno.ENOSPC, errno.EDQUOT):
                save_model()  # in the space that the incomplete text file has released
                error.filename = path
            raise
        saving.result()


def _train_and_save(
    mode: str, input: tuple[str, ...], output: str, noVec: bool, saveOutput: bool, **flags: Any
) -> None:
    export_flags = {name: flags.pop(name) for name in get_specs(ExportOptions)}
    export = parse_options(ExportOptions, export_flags)
    if saveOutput and TASKS[mode].is_supervised:  # a linear classifier has no output matrix
        flags["architecture"] = "embedding"
    options = replace(make_options(mode, **flags), export=export)
    from ftkit.api.functions import train_model
    from ftkit.formats import find_fasttext_incompatibility, vec
    from ftkit.text.sources import expand_globs

    is_compressed = options.autotuneValidationFile and options.autotuneModelSize
    model_path = f"{output}.ftz" if is_compressed else f"{output}.bin"
    text_writers = {} if noVec else {f"{output}.vec": vec.write_model}
    if saveOutput:
        text_writers[f"{output}.output"] = vec.write_output
    input_paths = list(map(Path, expand_globs(input)))
    model = train_model(input_paths, options, [model_path, *text_writers])
    float_count = model.dim * model.weights.vocabulary.word_count
    if model.weights.linear and float_count > MAX_LINEAR_VEC_FLOATS and not noVec:
        del text_writers[f"{output}.vec"]
        warn(f"{output}.vec is not written: it would have {float_count:,} numbers")
    _write_outputs(
        partial(model.save_model, model_path, export.format, prenormalized=export.prenormalized),
        {path: partial(write, model.weights) for path, write in text_writers.items()},
    )
    with use_verbosity(options.verbose):
        size = format_size(os.path.getsize(model_path))
        logger.info(", ".join([f"Saved {model_path} ({size})", *text_writers]))
        is_fasttext = is_compressed or (export.format or get_default_format()) == "fasttext"
        if not is_fasttext and not find_fasttext_incompatibility(model.weights):
            paths = shlex.join([model_path, f"{output}.fasttext.bin"])
            logger.info(f"For fastText or gensim: ftkit convert {paths} -format fasttext")


def _add_training_flags(mode: str) -> Decorator:
    """Accept every flag, as fastText does, and list those that `mode` uses."""
    task = TASKS[mode]
    inferred = dict.fromkeys(INFERRED_OPTIONS if task.is_supervised else (), "from the data")
    return add_flags(
        Options,
        exclude=["model"],
        listed=[name for name, spec in DECLARED.items() if spec.is_used_by(mode)],
        defaults={**task.option_defaults, **inferred},
    )


def _define_training_command(mode: str, help: str, example: str) -> click.Command:
    @define_command(mode, example, help)
    @value_flag(
        "-input",
        "Training text: files, globs, or - for standard input.",
        multiple=True,
        required=True,
        metavar="FILE...",
    )
    @value_flag(
        "-output",
        "Write PREFIX.bin and PREFIX.vec.",
        default="model",
        show_default=True,
        metavar="PREFIX",
    )
    @add_flags(ExportOptions)
    @boolean_flag("-noVec", "Do not write PREFIX.vec.")
    @boolean_flag("-saveOutput", "Write the output matrix to PREFIX.output.")
    @_add_training_flags(mode)
    def run_training(**flags: Any) -> None:
        _train_and_save(mode, **flags)

    return run_training


COMMANDS = [
    _define_training_command(
        "supervised",
        "Train a classifier on lines such as `__label__spam buy now`.",
        "ftkit supervised -input train.txt -output model -wordNgrams 2",
    ),
    _define_training_command(
        "skipgram",
        "Train word vectors by predicting the context of each word.",
        "ftkit skipgram -input corpus.txt -output vectors",
    ),
    _define_training_command(
        "cbow",
        "Train word vectors by predicting each word from its context.",
        "ftkit cbow -input corpus.txt -output vectors -dim 300",
    ),
]
