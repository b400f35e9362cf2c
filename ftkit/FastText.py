"""The names that programs import from `fasttext.FastText`, its private ones included."""

import sys
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NoReturn

from ftkit import BOW, EOS, EOW
from ftkit.api import pybind as fasttext
from ftkit.api.enums import loss_name, model_name
from ftkit.api.functions import (
    POSITIONAL,
    load_model,
    tokenize,
    train_supervised,
    train_unsupervised,
)
from ftkit.api.meter import ModelMeter as _Meter
from ftkit.api.model import Model as _FastText
from ftkit.errors import FtkitError
from ftkit.options import DECLARED
from ftkit.parallel import get_cpu_count

__all__ = [
    "BOW",
    "EOS",
    "EOW",
    "_FastText",
    "_Meter",
    "cbow",
    "displayed_errors",
    "eprint",
    "fasttext",
    "load_model",
    "loss_name",
    "model_name",
    "read_args",
    "skipgram",
    "supervised",
    "tokenize",
    "train_supervised",
    "train_unsupervised",
    "unsupervised_default",
]

unsupervised_default = {name: DECLARED[name].default for name in ("model", *POSITIONAL)}
unsupervised_default["thread"] = get_cpu_count()
displayed_errors: dict[str, Any] = {}  # unused, as in fastText


def eprint(*args: Any, **kwargs: Any) -> None:
    """Print to stderr."""
    print(*args, file=sys.stderr, **kwargs)


def supervised(*args: Any, **kwargs: Any) -> NoReturn:
    """Raise FtkitError. fastText removed this function in version 0.9."""
    raise FtkitError("fastText removed supervised(); call train_supervised(input)")


def skipgram(*args: Any, **kwargs: Any) -> NoReturn:
    """Raise FtkitError. fastText removed this function in version 0.9."""
    raise FtkitError("fastText removed skipgram(); call train_unsupervised(input, 'skipgram')")


def cbow(*args: Any, **kwargs: Any) -> NoReturn:
    """Raise FtkitError. fastText removed this function in version 0.9."""
    raise FtkitError("fastText removed cbow(); call train_unsupervised(input, 'cbow')")


def read_args(
    arg_list: Sequence[Any],
    arg_dict: Mapping[str, Any],
    arg_names: Sequence[str],
    default_values: Mapping[str, Any],
) -> tuple[dict[str, Any], set[str]]:
    """Bind a call's arguments to `arg_names`. Return all values, and the names that were given."""
    aliases = {alias: name for name, spec in DECLARED.items() for alias in spec.aliases}
    given = dict(zip(arg_names, arg_list, strict=False))
    for keyword, value in arg_dict.items():
        name = aliases.get(keyword, keyword)
        if name not in arg_names or name in given:
            problem = "got multiple values for" if name in given else "unexpected keyword"
            raise TypeError(f"{problem} argument '{name}'")
        given[name] = value
    return {**default_values, **given}, set(given)


def _parse_loss_string(string: str) -> loss_name:
    return loss_name[DECLARED["loss"].parse(string)]


def _parse_model_string(string: str) -> model_name:
    return model_name[DECLARED["model"].parse(string)]


def _build_args(args: Mapping[str, Any], manually_set_args: Collection[str]) -> fasttext.args:
    """Convert the result of `read_args` to the argument of `fasttext.train`."""
    arguments = fasttext.args()
    vars(arguments).update(
        args, loss=_parse_loss_string(args["loss"]), model=_parse_model_string(args["model"])
    )
    for name in manually_set_args:
        arguments.setManual(name)
    return arguments
