"""The options of `plot`."""

from dataclasses import dataclass

from ftkit.options.common import PoolingOptions, TextFieldOptions, ThreadOptions
from ftkit.options.spec import option, raise_first_conflict
from ftkit.options.training import DECLARED

MAX_POINTS = 50_000
DEFAULT_TEXT_FIELD = ("text",)
RECORD_OPTION_NAMES = ("textField", "labelField", "encoding", "label", "pooling")


@dataclass(frozen=True, kw_only=True)
class PlotOptions(ThreadOptions, PoolingOptions, TextFieldOptions):
    labelField: str = option("", DECLARED["labelField"].help, metavar="NAME")
    label: str = option(
        "", "Prefix of labels; by default the model's.", parser=DECLARED["label"].parser
    )
    query: tuple[str, ...] = option(
        (), "Draw this word with its nearest neighbors; may be repeated.", metavar="WORD"
    )
    k: int = option(20, "Number of neighbors of each -query.", minimum=1, maximum=MAX_POINTS)
    sample: int = option(
        3000,
        "Number of random records, or of the most frequent words.",
        minimum=1,
        maximum=MAX_POINTS,
    )
    seed: int = option(0, "Random seed of the sample and the layout.", minimum=0)

    def check_input(self, has_records: bool) -> None:
        """Raise OptionError for an option that this kind of plot would ignore."""
        point_count = len(self.query) * (self.k + 1)
        raise_first_conflict(
            (has_records and self.query, "give -query or an input, not both"),
            ("k" in self.explicit_options and not self.query, "-k needs -query"),
            ("sample" in self.explicit_options and self.query, "give -query or -sample, not both"),
            (
                point_count > MAX_POINTS,
                f"-query and -k give {point_count:,} points, over {MAX_POINTS:,}; lower -k",
            ),
            *(
                (not has_records, f"-{name} needs an input of records")
                for name in RECORD_OPTION_NAMES
                if name in self.explicit_options
            ),
        )
