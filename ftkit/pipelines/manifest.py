"""The manifest of a completed shard, which lets a rerun skip it."""

from dataclasses import dataclass, field
from typing import Any

from ftkit.options.scoring import ShardOptions
from ftkit.pipelines.filesystem import read_json, write_json
from ftkit.pipelines.summary import Summary

# An option with this value (None if unlisted) is left out of comparisons, so a new option does
# not invalidate existing manifests. Stored files depend on these values: never change one.
IMPLICIT_OPTION_VALUES = {
    "textField": ["text"],
    "encoding": "",
    "k": 1,
    "keep": [],
    "field": "ftkit",
    "overwrite": False,
    "pooling": "mean",
}


def _drop_implicit_values(options: dict[str, Any]) -> dict[str, Any]:
    return {
        key: value for key, value in options.items() if value != IMPLICIT_OPTION_VALUES.get(key)
    }


def describe_work(
    options: ShardOptions,
    model_digest: str,
    input_version: str | None,
    cutoff: tuple[float, int] | None = None,
) -> dict[str, Any]:
    """Return everything that determines a shard's output, as a JSON value."""
    stored_options = _drop_implicit_values(options.get_manifest_options())
    work = {"input": input_version, "model": model_digest, "options": stored_options}
    return work | ({"cutoff": list(cutoff)} if cutoff else {})


@dataclass(frozen=True)
class ShardManifest:
    source: str
    work: dict[str, Any] | None  # from `describe_work`; None if version 1 left it incomplete
    sizes: dict[str, int | None] = field(default_factory=dict)  # of the output files, by role
    summary: Summary = field(default_factory=Summary)
    commit_id: str | None = None  # None in version 1

    @classmethod
    def load(cls, url: str) -> ShardManifest | None:
        stored = read_json(url)
        try:
            if "work" not in stored:
                return cls(stored["source"], None)
            work = stored["work"] | {"options": _drop_implicit_values(stored["work"]["options"])}
            summary = Summary.from_dict(stored["summary"])
            summary.first_error = stored.get("first_error", "")
            return cls(stored["source"], work, stored["sizes"], summary, stored.get("commit"))
        except KeyError, TypeError:  # missing or damaged
            return None

    def save(self, url: str) -> None:
        content = {
            "source": self.source,
            "work": self.work,
            "sizes": self.sizes,
            "summary": self.summary.to_dict(),
            "first_error": self.summary.first_error,
            "commit": self.commit_id,
        }
        write_json(url, content)
