"""Counters that describe a batch, a shard or a run."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

HISTOGRAM_BIN_COUNT = 10
# The keys are public and are stored in manifests.
COUNTER_ATTRIBUTES = {
    "shards": "shard_count",
    "skipped": "skipped_shard_count",
    "documents": "document_count",
    "bytes": "text_byte_count",
    "kept": "kept_count",
    "rejected": "rejected_count",
    "malformed": "malformed_count",
}


@dataclass
class Summary:
    shard_count: int = 0
    skipped_shard_count: int = 0  # completed by an earlier run
    document_count: int = 0
    text_byte_count: int = 0
    kept_count: int = 0
    rejected_count: int = 0
    malformed_count: int = 0
    top_label_counts: Counter[str] = field(default_factory=Counter)
    histogram: list[int] = field(default_factory=lambda: [0] * HISTOGRAM_BIN_COUNT)
    first_error: str = ""  # the location and cause of the first malformed record
    warnings: list[str] = field(default_factory=list)  # of a worker, for the driver to issue

    def add(self, other: Summary) -> None:
        for name in COUNTER_ATTRIBUTES.values():
            setattr(self, name, getattr(self, name) + getattr(other, name))
        self.top_label_counts.update(other.top_label_counts)
        self.histogram = [a + b for a, b in zip(self.histogram, other.histogram, strict=True)]
        self.first_error = self.first_error or other.first_error

    def to_dict(self) -> dict[str, Any]:
        counters = {key: getattr(self, name) for key, name in COUNTER_ATTRIBUTES.items()}
        labels = sorted(self.top_label_counts.items(), key=lambda item: (-item[1], item[0]))
        return counters | {"labels": dict(labels), "histogram": self.histogram}

    @classmethod
    def from_dict(cls, values: dict[str, Any]) -> Summary:
        return cls(
            **{name: values[key] for key, name in COUNTER_ATTRIBUTES.items()},
            top_label_counts=Counter(values["labels"]),
            histogram=values["histogram"],
        )
