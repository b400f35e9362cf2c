"""The command distill."""

import os
from pathlib import Path
from typing import Any

import ftkit
from ftkit.cli.output import format_size
from ftkit.cli.parsing import add_flags, define_command, value_flag
from ftkit.log import logger, use_verbosity
from ftkit.options import parse_options
from ftkit.options.distill import DistillOptions


@define_command(
    "distill", "ftkit distill -teacher sentence-transformers/all-MiniLM-L6-v2 -input corpus.txt"
)
@value_flag(
    "-input",
    "Text: files, globs, or - for standard input.",
    multiple=True,
    required=True,
    metavar="FILE...",
)
@value_flag(
    "-output", "Write PREFIX.bin.", default="distilled", show_default=True, metavar="PREFIX"
)
@add_flags(DistillOptions)
def distill_teacher(input: tuple[str, ...], output: str, **flags: Any) -> None:
    """Fit word vectors to the sentence vectors of a transformer.

    The teacher's vectors are cached, so an interrupted run resumes when it is repeated.
    """
    from ftkit.overwrite import check_outputs
    from ftkit.text.sources import expand_globs

    options, model_path = parse_options(DistillOptions, flags), f"{output}.bin"
    paths = list(map(Path, expand_globs(input)))
    teacher_files = list(Path(options.teacher).rglob("*"))
    check_outputs([model_path], [paths, teacher_files])
    ftkit.distill(paths, **flags).save_model(model_path, "ftkit")
    with use_verbosity(options.verbose):
        logger.info(f"Saved {model_path} ({format_size(os.path.getsize(model_path))})")


COMMANDS = [distill_teacher]
