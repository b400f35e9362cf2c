"""The options of `audit`."""

from dataclasses import dataclass, replace
from typing import Any

from ftkit.options.common import InputOptions
from ftkit.options.spec import get_specs, option, parse_options, raise_first_conflict
from ftkit.options.training import DECLARED, Options
from ftkit.tasks import TASKS

# The options of `supervised` that apply to the models of the folds.
TRAINING_OPTION_NAMES = (
    *get_specs(InputOptions),
    *("weightField", "label", "normalize", "minCountLabel", "classWeight", "loss", "epoch"),
    *("wordNgrams", "minn", "maxn", "seed", "thread", "verbose"),
)


@dataclass(frozen=True, kw_only=True)
class AuditOptions(Options):
    loss: str = option(
        "softmax", "Loss function.", parser=DECLARED["loss"].parser, choices=("softmax", "ova")
    )
    test: Any = option(  # noqa: RUF009 - `option` returns a field
        None,
        "List the rows of this file or glob whose text is also in the input.",
        parser=lambda flag, source: source,  # any input: a path, or in Python an iterable
        file="input",
    )
    idField: str = option("", "Field of a table that identifies each row.", metavar="NAME")
    folds: int = option(5, "Number of cross-validation folds.", minimum=2, maximum=100)

    def validate(self) -> None:
        raise_first_conflict(
            (self.targetField, "audit checks labels, not numbers; give -labelField"),
            (self.idField and not self.textField, "-idField needs -textField"),
        )
        super().validate()


OPTION_NAMES = ("test", "idField", "folds", *TRAINING_OPTION_NAMES)


def parse_audit_options(values: dict[str, Any]) -> AuditOptions:
    defaults = {**TASKS["supervised"].option_defaults, "model": "supervised"}
    options = parse_options(AuditOptions, values, defaults, allowed=OPTION_NAMES)
    # No model is written, so the process's default format must not select the architecture.
    return replace(options, export=replace(options.export, format="ftkit"))
