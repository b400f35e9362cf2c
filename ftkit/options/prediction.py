"""The options of `predict` and `test`. `model.decisions.DecisionRule` applies them."""

from dataclasses import dataclass
from typing import Any, Final, Literal

from ftkit.errors import OptionError
from ftkit.options.common import ThreadOptions
from ftkit.options.spec import OptionGroup, option, parse_number, raise_first_conflict

AUTO: Final = "auto"

type LabelCount = int | Literal["auto"]


def _parse_label_count(flag: str, value: Any) -> LabelCount:
    if isinstance(value, str) and value == AUTO:
        return AUTO
    try:
        if k := parse_number(flag, value, int, minimum=-1, maximum=2**63):
            return k
    except OptionError:
        pass
    raise OptionError(f"{flag} must be 1 or more, -1 for all labels, or {AUTO}, not {value!r}")


@dataclass(frozen=True, kw_only=True)
class DecisionOptions(OptionGroup):
    k: int | Literal["auto"] = option(
        1,
        "Number of labels to predict; -1 for all, or auto for those that apply.",
        parser=_parse_label_count,
        metavar="N|auto",
    )
    minPrecision: float | None = option(
        None,
        "Predict only where held-out examples had this precision, and abstain elsewhere.",
        exclusive_minimum=0,
        maximum=1,
    )

    def validate(self) -> None:
        super().validate()
        raise_first_conflict(
            (
                self.minPrecision is not None and self.k not in (1, AUTO),
                f"-minPrecision needs a k of 1 or {AUTO}, not {self.k}",
            )
        )


@dataclass(frozen=True, kw_only=True)
class RankingOptions(DecisionOptions):
    # Programs written for fastText pass a negative threshold to get every label.
    threshold: float = option(0.0, "Minimum probability of a predicted label.", maximum=1)


@dataclass(frozen=True, kw_only=True)
class PredictionOptions(ThreadOptions, RankingOptions):
    labels: tuple[str, ...] = option(
        (), "Predict only this label, or these joined by commas; may be repeated.", metavar="A,B"
    )
    minKnown: int = option(0, "Predict no label for a line with fewer known words.", minimum=0)
