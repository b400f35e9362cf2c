"""The output files of a shard: their names, their ownership, and the commit protocol.

Each output file DIR/NAME has an owner record, DIR/.ftkit/NAME.owner. A file is replaced only if
its record names the same source. Object stores have no locks, so a commit is optimistic:

1. Write the owner records, with a new commit id and the sizes of the old and the new files.
2. Rename the temporary files.
3. Read the records again. If another run has replaced one, either run's file may be in place,
   so invalidate the record and fail.
4. Write the manifest. It is valid only while the owner records have its commit id.
"""

import os
import posixpath
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import Any, Self

from ftkit.errors import FtkitError, OptionError
from ftkit.options.scoring import EmbeddingOptions, ShardOptions
from ftkit.pipelines.discovery import Shard
from ftkit.pipelines.filesystem import (
    TemporaryFile,
    canonicalize_url,
    get_file_size,
    read_json,
    remove_file,
    write_json,
)
from ftkit.pipelines.manifest import ShardManifest
from ftkit.pipelines.summary import Summary
from ftkit.text.compression import split_compression_suffix
from ftkit.text.records import RECORD_SUFFIXES

ROLES_BY_OPTION = {"output": "kept", "rejected": "rejected", "malformed": "malformed"}


def _get_directories(options: ShardOptions) -> dict[str, str]:
    return {ROLES_BY_OPTION[name]: url for name, url in options.output_directories.items()}


def get_output_name(options: ShardOptions, shard: Shard, role: str = "kept") -> str:
    if role != "kept" or not isinstance(options, EmbeddingOptions):
        return shard.name
    name, _ = split_compression_suffix(shard.name)
    stem, suffix = posixpath.splitext(name)
    return f"{stem if suffix.lower() in RECORD_SUFFIXES else name}.{options.format}"


def get_output_urls(options: ShardOptions, shard: Shard) -> dict[str, str]:
    return {
        role: posixpath.join(directory, get_output_name(options, shard, role))
        for role, directory in _get_directories(options).items()
    }


def get_metadata_url(directory: str, name: str, suffix: str) -> str:
    return posixpath.join(directory, ".ftkit", name + suffix)


def make_conflict_error(url: str) -> FtkitError:
    return FtkitError(
        f"another run wrote to {url} during this one; wait for it to end and run again, "
        "or use another output directory"
    )


class ShardOutputs:
    """A context manager, which discards the temporary files unless `commit` has renamed them."""

    def __init__(self, options: ShardOptions, shard: Shard, work: dict[str, Any]) -> None:
        self._shard, self._work, self._output_directory = shard, work, options.output
        self.urls = get_output_urls(options, shard)
        self._owner_urls = {
            role: get_metadata_url(directory, get_output_name(options, shard, role), ".owner")
            for role, directory in _get_directories(options).items()
        }
        self._manifest_url = options.output and get_metadata_url(
            options.output, get_output_name(options, shard), ".receipt"
        )
        self._manifest: ShardManifest | None = None
        self._temporary_files: dict[str, TemporaryFile] = {}

    def __enter__(self) -> Self:
        self._manifest = ShardManifest.load(self._manifest_url) if self._manifest_url else None
        return self

    def __exit__(self, *_: object) -> None:
        for temporary_file in self._temporary_files.values():
            temporary_file.discard()

    def _describe_owner(self, role: str) -> dict[str, Any]:
        output = self._output_directory and canonicalize_url(self._output_directory)
        return {"source": self._shard.source, "role": role, "output": output, "work": self._work}

    def _load_owner(self, role: str) -> dict[str, Any]:
        owner, manifest = read_json(self._owner_urls[role]), self._manifest
        if owner or not manifest or manifest.commit_id:
            return owner
        # Version 1 wrote only the manifest.
        sizes = [manifest.sizes.get(role)]
        return self._describe_owner(role) | {"source": manifest.source, "sizes": sizes}

    def _check_ownership(self) -> tuple[dict[str, int | None], set[str | None]]:
        """Raise OptionError for a file that this run must not replace.

        Return the size of each file by role, and the commit ids of those that exist.
        """
        sizes = {role: get_file_size(url) for role, url in self.urls.items()}
        commit_ids = set()
        for role, size in sizes.items():
            if size is None:
                continue
            owner, expected = self._load_owner(role), self._describe_owner(role)
            if size not in owner.get("sizes", ()):
                cause = "was changed after ftkit wrote it" if owner else "was not written by ftkit"
            elif owner["source"] != expected["source"]:
                cause = f"holds the results of {owner['source']}, not of {expected['source']}"
            elif owner["role"] != role:
                cause = f"holds the {owner['role']} records of an earlier run"
            elif role != "kept" and all(owner[key] != expected[key] for key in ("output", "work")):
                cause = f"holds the {role} records of a run with another -output"
            else:
                commit_ids.add(owner.get("commit"))
                continue
            raise OptionError(f"{self.urls[role]} {cause}; remove it, or use another directory")
        return sizes, commit_ids

    def load_completed_summary(self) -> Summary | None:
        """Return the summary of an earlier run of the same work whose outputs are intact."""
        sizes, commit_ids = self._check_ownership()
        manifest = self._manifest
        if (
            manifest
            and (manifest.source, manifest.work) == (self._shard.source, self._work)
            and (manifest.sizes, {manifest.commit_id}) == (sizes, commit_ids)
        ):
            return replace(manifest.summary, skipped_shard_count=1)
        return None

    def open_file(self, role: str) -> AbstractContextManager[Any]:
        self._temporary_files[role] = TemporaryFile(self.urls[role])
        return self._temporary_files[role].open_for_writing()

    def commit(self, summary: Summary) -> None:
        """Replace the outputs with the temporary files, which must be closed."""
        old_sizes, _ = self._check_ownership()
        commit_id = os.urandom(8).hex()
        try:
            new_sizes = {role: file.get_size() for role, file in self._temporary_files.items()}
            for role, size in new_sizes.items():
                versions = {"commit": commit_id, "sizes": [old_sizes[role], size]}
                write_json(self._owner_urls[role], self._describe_owner(role) | versions)
            for temporary_file in self._temporary_files.values():
                temporary_file.commit()
        except FileNotFoundError:  # a run that started later has removed the temporary files
            raise make_conflict_error(next(iter(self.urls.values()))) from None
        self._temporary_files.clear()
        self._detect_conflicts(new_sizes)
        for role, old_size in old_sizes.items():
            if old_size is not None and role not in new_sizes:  # no malformed records this time
                remove_file(self.urls[role])
        if self._manifest_url:
            sizes = {role: new_sizes.get(role) for role in self.urls}
            manifest = ShardManifest(self._shard.source, self._work, sizes, summary, commit_id)
            manifest.save(self._manifest_url)

    def _detect_conflicts(self, new_sizes: dict[str, int]) -> None:
        conflicting_url = None
        for role, size in new_sizes.items():
            owner, expected = read_json(self._owner_urls[role]), self._describe_owner(role)
            if any(owner.get(key) != expected[key] for key in ("source", "role", "work")):
                invalid = {"work": None, "commit": "", "sizes": [*owner.get("sizes", ()), size]}
                write_json(self._owner_urls[role], expected | owner | invalid)
                conflicting_url = self.urls[role]
        if conflicting_url:
            raise make_conflict_error(conflicting_url)

    def verify_owners(self) -> None:
        """Fail if another model, other options or another input have replaced the main output."""
        if "kept" in self.urls and (owner := read_json(self._owner_urls["kept"])):
            work = (owner.get("work") or {}) | {"input": self._work["input"]}
            if (owner.get("source"), work) != (self._shard.source, self._work):
                raise make_conflict_error(self.urls["kept"])
