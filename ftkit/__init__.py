"""fastText's Python module, many times faster: `import ftkit as fasttext`.

Names are imported on first use, so that the command line starts at once.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ftkit.api.functions import (
        audit,
        compare,
        distill,
        embed,
        install_as_fasttext,
        load_model,
        score,
        tokenize,
        train_supervised,
        train_unsupervised,
    )
    from ftkit.api.model import Model
    from ftkit.api.search import SearchIndex, dedupe, find_duplicates, search
    from ftkit.errors import FtkitError, FtkitWarning

__version__ = "0.1.0"
__all__ = [
    "BOW",
    "EOS",
    "EOW",
    "FtkitError",
    "FtkitWarning",
    "Model",
    "SearchIndex",
    "audit",
    "compare",
    "dedupe",
    "distill",
    "embed",
    "find_duplicates",
    "install_as_fasttext",
    "load_model",
    "score",
    "search",
    "tokenize",
    "train_supervised",
    "train_unsupervised",
]

EOS, BOW, EOW = "</s>", "<", ">"
_MODULES = {
    "Model": "ftkit.api.model",
    "FtkitError": "ftkit.errors",
    "FtkitWarning": "ftkit.errors",
    **dict.fromkeys(("SearchIndex", "dedupe", "find_duplicates", "search"), "ftkit.api.search"),
    **dict.fromkeys(("cbow", "skipgram", "supervised"), "ftkit.FastText"),
}
_SUBMODULES = ("FastText", "util")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__, *_MODULES, *_SUBMODULES})


def __getattr__(name: str) -> Any:
    if name in _SUBMODULES:
        return import_module(f"ftkit.{name}")
    if name not in __all__ and name not in _MODULES:
        raise AttributeError(f"module 'ftkit' has no attribute {name!r}")
    module = import_module(_MODULES.get(name, "ftkit.api.functions"))
    return globals().setdefault(name, getattr(module, name))
