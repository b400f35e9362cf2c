"""The options of `search` and `dedupe`."""

import posixpath
from dataclasses import dataclass
from typing import Any

from ftkit.options.common import PoolingOptions, ThreadOptions
from ftkit.options.scoring import ShardOptions
from ftkit.options.spec import OptionGroup, get_specs, option, raise_first_conflict

# The vectors of long texts converge: at 0.98, distinct news reports match. See docs/benchmarks.md.
DEFAULT_DUPLICATE_THRESHOLD = 0.99
DEFAULT_OVERLAP = 0.9  # one inserted word in 27, or one replaced word in 37
REMOVED_DIRECTORY = "_removed"  # Spark, Arrow and ftkit skip a name that starts with "_"
ENGINE_OPTIONS = ("engine", "address")
OUTPUT_OPTIONS = ("output", "field", "overwrite")


def list_option_names(group: type[OptionGroup], excluded: tuple[str, ...]) -> list[str]:
    return [name for name in get_specs(group) if name not in excluded]


@dataclass(frozen=True, kw_only=True)
class IndexOptions(PoolingOptions, ThreadOptions):
    method: str = option(
        "auto",
        "How neighbors are found; auto is exact while that takes a few seconds.",
        choices=("auto", "exact", "approximate"),
    )
    probes: int | None = option(
        None,
        "Number of clusters that an approximate search scans; more raise its recall and time.",
        minimum=1,
    )


@dataclass(frozen=True, kw_only=True)
class DuplicateOptions(IndexOptions):
    threshold: float = option(
        DEFAULT_DUPLICATE_THRESHOLD,
        "Minimum cosine between a duplicate and the record that is kept in its place.",
        exclusive_minimum=0,
        maximum=1,
    )
    overlap: float | None = option(
        None,
        f"Minimum Jaccard index of their word bigrams; by default {DEFAULT_OVERLAP}, or 0 if "
        f"-threshold is under {DEFAULT_DUPLICATE_THRESHOLD}.",
        minimum=0,
        maximum=1,
    )

    @property
    def min_overlap(self) -> float:
        """A lower threshold is meant to find rephrased texts, which share few bigrams."""
        if self.overlap is not None:
            return self.overlap
        return DEFAULT_OVERLAP if self.threshold >= DEFAULT_DUPLICATE_THRESHOLD else 0


@dataclass(frozen=True, kw_only=True)
class QueryOptions(OptionGroup):
    k: int = option(10, "Maximum number of records for each query.", minimum=1)
    threshold: float = option(-1.0, "Minimum cosine of a listed record.", minimum=-1, maximum=1)


@dataclass(frozen=True, kw_only=True)
class ReadingOptions(ShardOptions):
    """The options with which a corpus is read, but not copied."""

    @property
    def accepts_plain_text(self) -> bool:
        return self.textField == ("text",)

    @property
    def writes_shards(self) -> bool:
        return False

    @property
    def added_fields(self) -> tuple[str, ...]:
        return ()


@dataclass(frozen=True, kw_only=True)
class SearchOptions(IndexOptions, ReadingOptions):
    pass


@dataclass(frozen=True, kw_only=True)
class DedupeOptions(DuplicateOptions, ReadingOptions):
    against: tuple[str, ...] = option(
        (),
        "Remove the duplicates of this corpus's records, instead of those of earlier records; "
        "may be repeated.",
        metavar="INPUT",
    )
    againstField: tuple[str, ...] = option(
        (), "As -textField, for -against; by default the same fields.", metavar="NAME"
    )
    group: bool = option(False, "Keep every record, and add the number of its group.")
    rejected: str | None = option(
        None,
        f"Write the removed records to this directory; by default OUTPUT/{REMOVED_DIRECTORY}.",
        metavar="DIR",
    )

    def validate(self) -> None:
        super().validate()
        raise_first_conflict(
            (self.group and self.against, "give -group or -against, not both"),
            (self.group and self.rejected, "-group removes no records, so omit -rejected"),
            (self.againstField and not self.against, "-againstField needs -against"),
        )

    @property
    def writes_shards(self) -> bool:
        return True

    @property
    def output_directories(self) -> dict[str, str]:
        directories = super().output_directories
        if self.output and not self.group:
            directories.setdefault("rejected", posixpath.join(self.output, REMOVED_DIRECTORY))
        return directories

    @property
    def added_fields(self) -> tuple[str, ...]:
        removed_suffixes = "row", "kept_file", "kept_row", "kept_text"
        suffixes = (*(["group"] if self.group else removed_suffixes), "cosine")
        return tuple(f"{self.field}_{suffix}" for suffix in suffixes)

    def get_manifest_options(self) -> dict[str, Any]:
        return super().get_manifest_options() | {
            "duplicates": "group" if self.group else "remove",
            "threshold": self.threshold,
            "overlap": self.min_overlap,
            "against": list(self.against),
            "pooling": self.pooling,
        }
