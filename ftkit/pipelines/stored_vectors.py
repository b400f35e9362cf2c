"""Recognize the output of `embed` by its manifests, check its origin, and read its vectors."""

import posixpath
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from ftkit.errors import InputError
from ftkit.options.search import ReadingOptions
from ftkit.pipelines.discovery import Shard
from ftkit.pipelines.manifest import IMPLICIT_OPTION_VALUES, ShardManifest
from ftkit.pipelines.outputs import get_metadata_url
from ftkit.pipelines.readers import open_input
from ftkit.text.records import get_arrow_field, read_parquet_batches, read_records

CHUNK_ROWS = 8192
VECTOR_SUFFIXES = (".npy", ".parquet", ".csv", ".tsv")


def _read_npy(file: Any, dim: int) -> Iterator[np.ndarray]:
    np.lib.format.read_magic(file)
    (_, width), is_fortran_order, dtype = np.lib.format.read_array_header_1_0(file)
    if (width, is_fortran_order, dtype.str) != (dim, False, "<f4"):
        raise ValueError(f"it is not a float32 matrix with {dim} columns")
    while data := file.read(4 * dim * CHUNK_ROWS):
        yield np.frombuffer(data, dtype).reshape(-1, dim)


@dataclass(frozen=True)
class StoredVectors:
    shard: Shard
    source: str  # the canonical URL of the records
    work: dict[str, Any]
    record_count: int

    @classmethod
    def find(cls, shard: Shard) -> StoredVectors | None:
        """Return None if `shard` is not an output of `embed`."""
        if shard.is_stream or not shard.url.endswith(VECTOR_SUFFIXES):
            return None
        protocol, separator, path = shard.source.rpartition("://")
        parts = path.split("/")
        for depth in range(len(parts) - 1, 0, -1):  # any ancestor may be the output directory
            directory = protocol + separator + "/".join([*parts[:depth], ""])
            url = get_metadata_url(directory, "/".join(parts[depth:]), ".receipt")
            if (manifest := ShardManifest.load(url)) and manifest.work:
                if "vectors" not in manifest.work["options"]:
                    break
                if manifest.sizes.get("kept") != shard.size:
                    raise InputError(f"{shard.url} was changed after embed wrote it; embed again")
                return cls(shard, manifest.source, manifest.work, manifest.summary.document_count)
        if shard.url.endswith(".npy"):
            raise InputError(
                f"the model and pooling of {shard.url} are unknown: keep it in the directory that "
                "embed wrote, with .ftkit/"
            )
        return None

    def _get_option(self, name: str) -> Any:
        return self.work["options"].get(name, IMPLICIT_OPTION_VALUES[name])

    @property
    def pooling(self) -> str:
        return self._get_option("pooling")

    def check_origin(self, model_digest: str, pooling: str) -> None:
        """Raise InputError unless these vectors can be compared with those of the model."""
        if self.work["model"] != model_digest:
            raise InputError(
                f"{self.shard.url} was written with another model; give that model, or embed again"
            )
        if self.pooling != pooling:
            raise InputError(
                f"{self.shard.url} was written with -pooling {self.pooling}, not {pooling}; "
                f"embed again with -pooling {pooling}"
            )

    def get_source_shard(self) -> Shard:
        """Return the input of `embed`, which may no longer exist."""
        name = self.shard.name
        if self.work["input"]:  # not a stream
            name = posixpath.join(posixpath.dirname(name), posixpath.basename(self.source))
        return Shard(self.source, name, 0, self.source)

    def get_source_options(self) -> ReadingOptions:
        """With `malformed` set, the reader skips the records that `embed` gave no row."""
        fields, encoding = tuple(self._get_option("textField")), self._get_option("encoding")
        return ReadingOptions(textField=fields, encoding=encoding, malformed="-")

    def read_batches(self, dim: int) -> Iterator[np.ndarray]:
        field, url = f"{self._get_option('field')}_vector", self.shard.url
        with open_input(self.shard) as file:
            try:
                match self.work["options"]["vectors"]:
                    case "npy":
                        yield from _read_npy(file, dim)
                    case "parquet":
                        for batch in read_parquet_batches(file, url, [field]):
                            values = get_arrow_field(batch, field, url).flatten()
                            yield values.to_numpy().reshape(-1, dim)
                    case _:
                        for batch in read_records(file, url, [f"{field}_{i}" for i in range(dim)]):
                            cells = np.strings.replace(batch.columns, ",", ".")  # decimal commas
                            yield cells.astype(np.float32).T
            except ValueError as error:
                raise InputError(f"cannot read the vectors of {url}: {error}") from None
