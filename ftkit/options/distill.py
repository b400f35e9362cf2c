"""The options of `distill`."""

from dataclasses import dataclass

from ftkit.options.common import TextFieldOptions, ThreadOptions, VerbosityOptions
from ftkit.options.spec import option, raise_first_conflict
from ftkit.options.training import DECLARED, MAX_DIM

MIN_PASSAGES = 50


@dataclass(frozen=True, kw_only=True)
class DistillOptions(VerbosityOptions, ThreadOptions, TextFieldOptions):
    teacher: str = option(
        "", "A sentence-transformers model: its name on the Hub, or a directory.", metavar="NAME"
    )
    dim: int = option(
        256, "Dimension of the vectors, at most the teacher's.", minimum=2, maximum=MAX_DIM
    )
    vocab: int = option(60_000, "Maximum number of words.", minimum=10)
    minCount: int = option(2, "Minimum count for a word of the input to get a row.", minimum=1)
    passages: int = option(
        80_000, "Maximum number of passages that the teacher embeds.", minimum=MIN_PASSAGES
    )
    normalize: str = option(
        "all", DECLARED["normalize"].help, parser=DECLARED["normalize"].parser, metavar="STEPS"
    )
    cache: str = option(
        "", "Directory for the teacher's vectors; by default in ftkit's cache.", metavar="DIR"
    )

    def validate(self) -> None:
        super().validate()
        raise_first_conflict((not self.teacher, "distill needs -teacher NAME"))
