"""A corpus whose vectors are held in memory, and whose records are read again when needed."""

import hashlib
import shutil
import tempfile
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from ftkit import formats
from ftkit.errors import InputError, OptionError
from ftkit.kernels.native import round_up_to_lanes
from ftkit.log import skip_repeated_warnings, warn
from ftkit.model.embedder import Embedder
from ftkit.model.sentences import SentenceEmbedder, resolve_pooling
from ftkit.model.text_index import prepare_vectors
from ftkit.options.search import ReadingOptions
from ftkit.parallel import map_ordered
from ftkit.pipelines.batch_scorer import BatchReader
from ftkit.pipelines.discovery import Shard
from ftkit.pipelines.engines import read_model_bytes
from ftkit.pipelines.filesystem import get_file_size, get_file_version
from ftkit.pipelines.manifest import describe_work
from ftkit.pipelines.outputs import ShardOutputs
from ftkit.pipelines.readers import open_input, open_shard
from ftkit.pipelines.shard import ShardWriter
from ftkit.pipelines.shard_format import ParsedBatch, ShardFormat
from ftkit.pipelines.stored_vectors import StoredVectors
from ftkit.pipelines.summary import Summary
from ftkit.progress import Progress

# extract(format, batch, mask) returns a value for each record that `mask` selects.
type Extractor[Value] = Callable[[ShardFormat, ParsedBatch, np.ndarray], Iterable[Value]]


class TextEncoder:
    """A model file and a pooling, by default `stored_pooling`, the model's own, or else sif."""

    def __init__(self, model_url: str, pooling: str | None, stored_pooling: str | None = None):
        model_url = formats.resolve_model_path(model_url)
        self._model_bytes = read_model_bytes(model_url)
        self.weights = formats.parse_model(self._model_bytes, model_url)
        self.weights.verify_checksums()
        if not self.weights.options.task.is_supervised:
            pooling = pooling or stored_pooling
        self.pooling = resolve_pooling(self.weights, pooling, "sif")
        self.embedder = SentenceEmbedder(Embedder(self.weights), self.pooling)

    @cached_property
    def digest(self) -> str:
        return hashlib.sha256(self._model_bytes.data).hexdigest()


class CorpusFile:
    """A shard of records. Its vectors are computed, or are read from an output of `embed`."""

    def __init__(self, shard: Shard, options: ReadingOptions) -> None:
        self.stored = stored = StoredVectors.find(shard)
        self.size, self.summary = shard.size, Summary()  # the counts of the first pass
        self._issued_warnings: set[str] = set()
        self._cached_batches: list[tuple[ShardFormat, ParsedBatch]] | None = None
        if stored:
            self.shard, self.options = stored.get_source_shard(), stored.get_source_options()
            self.version = stored.work["input"]
        else:
            self.shard, self.options = shard, options
            self.version = None if shard.is_stream else get_file_version(shard.source)

    def _spool_stream(self) -> None:
        spool = tempfile.NamedTemporaryFile(prefix="ftkit-")  # noqa: SIM115 - closed with self
        weakref.finalize(self, spool.close)
        with open_input(self.shard) as stream:
            shutil.copyfileobj(stream, spool)
        spool.flush()
        self.shard = replace(self.shard, spool_path=spool.name)

    def is_unchanged(self) -> bool:
        """Whether the records are still those that the vectors were computed from."""
        with suppress(FileNotFoundError, OptionError):  # moved, or on an unavailable file system
            if self.version:
                return get_file_version(self.shard.source) == self.version
        return self.shard.is_stream

    def check_unchanged(self) -> None:
        if not self.is_unchanged():
            raise InputError(f"{self.shard.url} changed after its vectors were computed; run again")

    @contextmanager
    def open_format(self) -> Iterator[ShardFormat]:
        if self.shard.is_stream and not self.shard.spool_path:
            self._spool_stream()
        with (
            skip_repeated_warnings(self._issued_warnings),
            open_shard(BatchReader(self.options), self.shard) as shard_format,
        ):
            yield shard_format

    def read_vectors(
        self, encoder: TextEncoder, thread_count: int, consume: Callable[[np.ndarray], None]
    ) -> None:
        """Call `consume` with each batch of prepared vectors, and fill `summary`."""
        embedder = encoder.embedder
        if self.stored:
            for vectors in self.stored.read_batches(embedder.dim):
                consume(prepare_vectors(vectors, embedder))
                self.summary.document_count += len(vectors)
            return
        with self.open_format() as shard_format:

            def embed_batch(batch: Any) -> tuple[np.ndarray, Summary]:
                parsed = shard_format.parse_batch(batch)
                vectors = embedder.embed_texts(parsed.texts, thread_count=1)
                return prepare_vectors(vectors, embedder), parsed.create_summary()

            batches = shard_format.read_batches()
            for vectors, summary in map_ordered(embed_batch, batches, thread_count):
                consume(vectors)
                self.summary.add(summary)

    def _parse_batches(self) -> Iterator[tuple[ShardFormat, ParsedBatch]]:
        self.check_unchanged()
        with self.open_format() as shard_format:
            for batch in shard_format.read_batches():
                yield shard_format, shard_format.parse_batch(batch)

    def fetch_values[Value](
        self, rows: np.ndarray, extract: Extractor[Value], use_cache: bool
    ) -> list[Value]:
        """Return a value for each of `rows`, which are distinct and ascending."""
        values: list[Value] = []
        with closing(unread_batches := self._parse_batches()):  # type: ignore[type-var]
            if use_cache and self._cached_batches is None:
                self._cached_batches = list(unread_batches)
            start = 0
            for shard_format, parsed in self._cached_batches or unread_batches:
                mask = np.zeros(len(parsed.texts), bool)
                mask[rows[len(values) : rows.searchsorted(start + len(mask))] - start] = True
                values += extract(shard_format, parsed, mask) if mask.any() else ()
                if len(values) == len(rows):
                    return values
                start += len(mask)
        raise InputError(f"{self.shard.url} has fewer records than vectors; run again")

    def create_outputs(self, model_digest: str) -> ShardOutputs:
        work = describe_work(self.options, model_digest, self.version)
        return ShardOutputs(self.options, self.shard, work)

    def write_outputs(self, model_digest: str, write: Callable[[ShardWriter], None]) -> None:
        with self.create_outputs(model_digest) as outputs:
            with self.open_format() as shard_format, ExitStack() as stack:
                write(writer := ShardWriter(shard_format, outputs, stack))
            self.check_unchanged()
            outputs.commit(writer.summary)


class Corpus:
    """The records of `files`, numbered consecutively from 0, and their `vectors`."""

    def __init__(self, files: Sequence[CorpusFile], encoder: TextEncoder, thread_count: int):
        self.files = files
        for stored in filter(None, (file.stored for file in files)):
            stored.check_origin(encoder.digest, encoder.pooling)
        # A bytearray grows in place, whereas concatenating batches would double the peak memory.
        buffer, width = bytearray(), round_up_to_lanes(encoder.embedder.dim)
        completed_bytes = 0
        with Progress("Embedding", sum(file.size for file in files)) as progress:

            def append_vectors(vectors: np.ndarray) -> None:
                buffer.extend(vectors.data)
                progress.update(completed_bytes, f"{len(buffer) // (4 * width):,} documents")

            for file in files:
                file.read_vectors(encoder, thread_count, append_vectors)
                completed_bytes += file.size
        self.vectors = np.frombuffer(buffer, np.float32).reshape(-1, width)
        self.offsets = np.cumsum([0, *(file.summary.document_count for file in files)])

    def locate_records(self, indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the index in `files` of each record, and its row in that file."""
        file_indices = self.offsets.searchsorted(indices, "right") - 1
        return file_indices, indices - self.offsets[file_indices]

    @cached_property
    def _missing_file_indices(self) -> set[int]:
        """The files of stored vectors whose records cannot be read."""
        files = enumerate(self.files)
        missing = [index for index, file in files if file.stored and not file.is_unchanged()]
        if missing:
            warn(
                f"the input of embed has moved or changed for {len(missing)} of {len(self.files)} "
                f"files, such as {self.files[missing[0]].shard.url}; their texts are omitted"
            )
        return set(missing)

    def get_record_bytes(self) -> int:
        """Return the size of the files of records."""
        return sum(
            get_file_size(file.shard.spool_path or file.shard.url) or 0
            for index, file in enumerate(self.files)
            if index not in self._missing_file_indices
        )

    def fetch_values[Value](
        self, indices: np.ndarray, extract: Extractor[Value], use_cache: bool = False
    ) -> dict[int, Value]:
        """Return a value by record index, except for records whose file is missing."""
        indices, values = np.unique(indices), dict[int, Value]()
        boundaries = indices.searchsorted(self.offsets)
        for index in np.flatnonzero(np.diff(boundaries)).tolist():
            if index not in self._missing_file_indices:
                selected = indices[boundaries[index] : boundaries[index + 1]]
                rows = selected - self.offsets[index]
                file_values = self.files[index].fetch_values(rows, extract, use_cache)
                values.update(zip(selected.tolist(), file_values, strict=True))
        return values


def sum_summaries(files: Iterable[CorpusFile]) -> Summary:
    total = Summary()
    for file in files:
        total.add(file.summary)
    return total
