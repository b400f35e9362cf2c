"""The options of `score` and `embed`."""

from dataclasses import dataclass
from typing import Any

from ftkit.options.common import EncodingOptions, PoolingOptions, ThreadOptions
from ftkit.options.prediction import AUTO, DecisionOptions
from ftkit.options.spec import option, parse_number, raise_first_conflict

DEFAULT_THRESHOLD = 0.5


@dataclass(frozen=True, kw_only=True)
class ShardOptions(ThreadOptions, EncodingOptions):
    """The options that both commands have."""

    output: str | None = option(None, "Directory for the output shards.", metavar="DIR")
    textField: tuple[str, ...] = option(
        ("text",),
        "Field that contains the text, such as meta.body; may be repeated.",
        metavar="NAME",
    )
    field: str = option("ftkit", "Prefix of the names of the added fields.", metavar="PREFIX")
    overwrite: bool = option(False, "Replace existing fields that have those names.")
    malformed: str | None = option(
        None, "Write malformed records to this directory, and continue.", metavar="DIR"
    )
    engine: str = option("local", "Engine that processes the shards.", choices=("local", "ray"))
    address: str | None = option(
        None, "Ray cluster to connect to; by default a private one is started.", metavar="HOST:PORT"
    )

    def validate(self) -> None:
        super().validate()
        raise_first_conflict(
            (
                not self.textField or "" in self.textField,
                f"-textField needs one or more field names, not {list(self.textField)}",
            ),
            (self.address and self.engine != "ray", "-address needs -engine ray"),
            (self.engine == "ray" and not self.output, "-engine ray needs -output DIR"),
        )

    @property
    def output_directories(self) -> dict[str, str]:
        """The directories in use, by option name."""
        names = "output", "rejected", "malformed"
        return {name: url for name in names if (url := getattr(self, name, None))}

    @property
    def accepts_plain_text(self) -> bool:
        """Whether a file may have a text on each line, instead of records."""
        return False

    @property
    def writes_shards(self) -> bool:
        return True

    @property
    def added_fields(self) -> tuple[str, ...]:
        raise NotImplementedError

    def get_manifest_options(self) -> dict[str, Any]:
        """The options that affect the output, under the keys that manifests store."""
        return {
            "textField": list(self.textField),
            "encoding": self.encoding,
            "field": self.field,
            "overwrite": self.overwrite,
        }


@dataclass(frozen=True, kw_only=True)
class ScoringOptions(DecisionOptions, ShardOptions):
    label: str | None = option(
        None, "Add this label's probability instead of the most probable labels.", metavar="LABEL"
    )
    keep: tuple[str, ...] = option(
        (),
        "Keep only records for which this label reaches -threshold or, with -k auto or "
        "-minPrecision, is predicted; may be repeated.",
        metavar="LABEL",
    )
    threshold: float | None = option(
        None,
        f"Minimum probability for -keep, by default {DEFAULT_THRESHOLD}; or the minimum value "
        "that a regression model must predict.",
    )
    keepTop: float | None = option(
        None,
        "Keep this fraction of the corpus: the records with the highest probability of -keep, "
        "or else of -label, or with the highest predicted value.",
        exclusive_minimum=0,
        maximum=1,
    )
    rejected: str | None = option(
        None, "Write the records that are not kept to this directory.", metavar="DIR"
    )

    def validate(self) -> None:
        super().validate()
        raise_first_conflict(
            (self.keepTop and self.minPrecision, "give -keepTop or -minPrecision, not both"),
            (
                self.minPrecision and self.label and not self.keep,
                "-label adds a probability to every record, so -minPrecision needs -keep LABEL",
            ),
            (self.keepTop and self.threshold is not None, "give -keepTop or -threshold, not both"),
            (self.keepTop and not self.output, "-keepTop needs -output DIR"),
        )

    def check_model_options(self) -> None:
        """Validate what depends on the model's task."""
        if self.threshold is not None:
            parse_number("-threshold", self.threshold, minimum=0, maximum=1)
        raise_first_conflict(
            (self.keepTop and not (self.keep or self.label), "-keepTop needs -keep or -label"),
            (
                self.rejected and not (self.keep or self.keepTop),
                "-rejected needs -keep or -keepTop",
            ),
            (self.threshold is not None and not self.keep, "-threshold needs -keep LABEL"),
            (self.rejected and not self.output, "-rejected needs -output DIR"),
        )

    @property
    def keeps_predicted_labels(self) -> bool:
        """Whether -keep selects the records for which its label is predicted."""
        return bool(self.keep and not self.keepTop and (self.k == AUTO or self.minPrecision))

    @property
    def keep_threshold(self) -> float:
        default = 0 if self.keeps_predicted_labels else DEFAULT_THRESHOLD
        return default if self.threshold is None else self.threshold

    @property
    def added_fields(self) -> tuple[str, ...]:
        suffixes = ["probability"] if self.label else ["labels", "probabilities"]
        return tuple(f"{self.field}_{suffix}" for suffix in suffixes)

    def get_manifest_options(self) -> dict[str, Any]:
        return super().get_manifest_options() | {
            "k": self.k,
            "label": self.label,
            "keep": list(self.keep),
            "threshold": self.threshold,
            "keepTop": self.keepTop,
            **({"minPrecision": self.minPrecision} if self.minPrecision else {}),
        }


@dataclass(frozen=True, kw_only=True)
class RegressionScoringOptions(ScoringOptions):
    """The options of `score`, once the model is known to be a regression model."""

    def check_model_options(self) -> None:
        raise_first_conflict(
            (
                self.k != 1 or self.label or self.keep or self.minPrecision,
                "a regression model has no labels for -k, -minPrecision, -label or -keep; "
                "filter with -threshold or -keepTop alone",
            ),
            (
                self.rejected and self.threshold is None and not self.keepTop,
                "-rejected needs -threshold or -keepTop",
            ),
            (self.rejected and not self.output, "-rejected needs -output DIR"),
        )

    @property
    def added_fields(self) -> tuple[str, ...]:
        return (f"{self.field}_value",)


@dataclass(frozen=True, kw_only=True)
class EmbeddingOptions(PoolingOptions, ShardOptions):
    format: str = option(
        "npy",
        "Format of the output shards; csv and tsv add columns to input of that format.",
        choices=("npy", "parquet", "csv", "tsv"),
    )

    def validate(self) -> None:
        super().validate()
        raise_first_conflict((not self.output, "embed needs -output DIR"))

    @property
    def added_fields(self) -> tuple[str, ...]:
        return (f"{self.field}_vector",)

    def get_manifest_options(self) -> dict[str, Any]:
        return super().get_manifest_options() | {"vectors": self.format, "pooling": self.pooling}
