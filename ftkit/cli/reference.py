"""Generate docs/commands.md from the commands' help."""

from copy import copy

import click

from ftkit.cli import ftkit

HEADER = "# Commands\n\nGenerated from `--help` by `make docs`. `--flag` is the same as `-flag`.\n"


def render_reference() -> str:
    root = click.Context(ftkit, info_name="ftkit", terminal_width=100, max_content_width=100)
    sections = [HEADER]
    for name in ftkit.commands:
        # click caches a command's help option, so its spellings would depend on earlier calls.
        command = copy(ftkit.commands[name])
        command.add_help_option = False
        help_text = command.get_help(click.Context(command, root, info_name=name))
        sections.append(f"## {name}\n\n```text\n{help_text}\n```\n")
    return "\n".join(sections)


if __name__ == "__main__":
    print(render_reference(), end="")
