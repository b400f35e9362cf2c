"""The command serve."""

from typing import Any

import click

from ftkit.cli.output import write_stdout
from ftkit.cli.parsing import add_flags, define_command, model_argument
from ftkit.options import parse_options
from ftkit.options.serving import ServingOptions


@define_command("serve", "ftkit serve model.bin -port 8000")
@model_argument
@add_flags(ServingOptions, defaults={"pooling": "mean"})
def serve_model(model_path: str, **flags: Any) -> None:
    """Serve predictions, explanations, neighbors and embeddings over HTTP.

    The page /docs describes the endpoints. If the environment variable FTKIT_TOKEN is set,
    requests need its value as a bearer token. MODEL is reloaded when the file changes.
    """
    options = parse_options(ServingOptions, flags)
    try:
        from ftkit.server.supervisor import Supervisor
    except ModuleNotFoundError as error:
        message = f"serve needs {error.name}; install ftkit with its [serve] extra"
        raise click.ClickException(message) from None

    Supervisor(model_path, options).run(lambda url: write_stdout(f"Serving on {url}\n".encode()))


COMMANDS = [serve_model]
