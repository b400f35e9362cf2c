"""fastText's flag syntax on top of click, and the flags and arguments that commands share."""

import re
import sys
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any

import click

from ftkit.options.spec import OptionGroup, OptionSpec, format_close_match, get_specs, parse_number
from ftkit.overwrite import check_stdout

type Decorator = Callable[[Any], Any]

NEGATIVE_NUMBER = re.compile(r"-[\d.]+(e-?\d+)?$")
# The type of an argument that names an input. The readers report a missing file themselves.
INPUT_PATH = click.Path(readable=False, allow_dash=True)


class Command(click.Command):
    """Accepts `-flag` and `--flag`, suggests a flag for a typo, and reads `-1` as a value."""

    def get_short_help_str(self, limit: int = 0) -> str:
        """The whole first sentence, which click would truncate to one line."""
        return super().get_short_help_str(sys.maxsize)

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if args and not ctx.resilient_parsing:
            flags, positionals = self._split_arguments(ctx, iter(args))
            args = [*flags, "--", *positionals]
        return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        paths = [ctx.params[str(each.name)] for each in self.params if each.type is INPUT_PATH]
        check_stdout(["-", *paths])
        return super().invoke(ctx)

    def _split_arguments(
        self, ctx: click.Context, args: Iterator[str]
    ) -> tuple[list[str], list[str]]:
        """Return the flags, in their canonical spelling with their values, and the positionals."""
        options = [each for each in self.get_params(ctx) if isinstance(each, click.Option)]
        options_by_flag = {flag: option for option in options for flag in option.opts}
        help_hint = f"see ftkit {self.name} --help"
        flags: list[str] = []
        positionals: list[str] = []
        flag = last_boolean_flag = ""
        for arg in args:
            if arg == "--":
                positionals += args
            elif arg == "-" or not arg.startswith("-") or NEGATIVE_NUMBER.match(arg):
                if flag == "-input":  # the shell has expanded a glob
                    flags += flag, arg
                else:
                    positionals.append(arg)
            else:
                spelling, equals, inline_value = arg.partition("=")
                flag = "-" + spelling.removeprefix("-").removeprefix("-")
                if flag not in options_by_flag:
                    hint = format_close_match(flag, options_by_flag) or f"; {help_hint}"
                    raise click.UsageError(f"{self.name} has no flag {spelling}{hint}")
                if options_by_flag[flag].is_flag:
                    if equals:
                        raise click.UsageError(f"{flag} takes no value")
                    flags.append(last_boolean_flag := flag)
                elif (value := inline_value if equals else next(args, None)) is None:
                    raise click.UsageError(f"{flag} needs a value")
                else:
                    flags += flag, value
        arities = [each.nargs for each in self.params if isinstance(each, click.Argument)]
        if -1 not in arities and (unexpected := positionals[len(arities) :]):
            hint = f"{last_boolean_flag} takes no value" if last_boolean_flag else help_hint
            raise click.UsageError(f"{self.name} did not expect {unexpected[0]!r}; {hint}")
        return flags, positionals


def define_command(name: str, example: str, help: str | None = None) -> Decorator:
    """Turn a function into a command. `help` defaults to the function's docstring."""
    epilog = f"\b\nExample: {example}"
    return click.command(name, cls=Command, help=help, epilog=epilog, no_args_is_help=True)


def value_flag(name: str, help: str, **settings: Any) -> Decorator:
    """The flag `-name` becomes the parameter `name`, unless `dest` gives another."""
    return click.option(name, settings.pop("dest", name[1:]), help=help, **settings)


def boolean_flag(name: str, help: str, **settings: Any) -> Decorator:
    return value_flag(name, help, is_flag=True, **settings)


class NumberType(click.ParamType):
    """A number that belongs to no option group, parsed by the same rules."""

    def __init__(self, number_type: type, **limits: float) -> None:
        self.name = "n" if number_type is int else "x"
        self._number_type, self._limits = number_type, limits

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        flag = param.opts[0] if param else "a value"
        return parse_number(flag, value, self._number_type, **self._limits)


def _get_click_settings(spec: OptionSpec) -> dict[str, Any]:
    """click only collects the strings; `parse_options` converts and validates them."""
    if spec.value_type is bool:
        return {"is_flag": True}
    metavar = {int: "N", float: "X"}.get(spec.value_type, "FILE" if spec.file else "TEXT")
    return {
        "metavar": spec.metavar or "|".join(spec.choices) or metavar,
        "multiple": spec.value_type is tuple,
    }


def add_flags(
    group: type[OptionGroup],
    *,
    exclude: Collection[str] = (),
    listed: Collection[str] | None = None,
    defaults: Mapping[str, Any] | None = None,
) -> Decorator:
    """Add a flag for each option of `group` outside `exclude`. An unset flag has the value None.

    `--help` shows the flags in `listed` (by default all), and `defaults` over the declared ones.
    """

    def decorate(function: Any) -> Any:
        for name, spec in reversed(get_specs(group).items()):
            if name in exclude:
                continue
            default = (defaults or {}).get(name, spec.default or "")
            function = click.option(
                spec.flag,
                name,
                help=spec.help + (f"  [default: {default}]" if default != "" else ""),
                default=None,
                hidden=listed is not None and name not in listed,
                callback=lambda context, parameter, value: None if value == () else value,
                **_get_click_settings(spec),
            )(function)
        return function

    return decorate


def combine_decorators(*decorators: Decorator) -> Decorator:
    """One decorator with the effect of `decorators` written from top to bottom."""

    def decorate(function: Any) -> Any:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return decorate


json_flag = boolean_flag("-json", "Print JSON.", dest="as_json")
typos_flag = boolean_flag("-typos", "Correct unknown words with known words one edit away.")
output_style_flags = combine_decorators(
    value_flag("-json", "Print a JSON value on each line.", dest="style", flag_value="json"),
    value_flag("-tsv", "Print tab-separated values.", dest="style", flag_value="tsv"),
)
model_argument = click.argument("model_path", metavar="MODEL", type=INPUT_PATH)
# MODEL FILE [K] [THRESHOLD], as in fastText. `RankingOptions` parses the last two.
prediction_arguments = combine_decorators(
    model_argument,
    click.argument("file", type=INPUT_PATH),
    click.argument("k", required=False),
    click.argument("threshold", required=False),
)
