"""Run `search`: the nearest records of a corpus for each query."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from ftkit.log import logger
from ftkit.model.embedder import Strings
from ftkit.model.text_index import TextSearcher, prepare_vectors
from ftkit.options.search import QueryOptions, ReadingOptions, SearchOptions
from ftkit.overwrite import check_stdout
from ftkit.pipelines.batch_scorer import BatchReader
from ftkit.pipelines.corpus import Corpus, CorpusFile, TextEncoder, sum_summaries
from ftkit.pipelines.discovery import find_shards
from ftkit.pipelines.readers import open_shard
from ftkit.pipelines.run import check_record_counts, find_input_shards
from ftkit.pipelines.shard_format import ParsedBatch, ShardFormat
from ftkit.text.string_array import decode_text

MAX_CACHED_BYTES = 64 << 20  # the records of a larger corpus are read again for each batch


def _decode_texts(texts: Iterable[str | bytes]) -> list[str]:
    """A line of a file with CRLF line ends still has its CR."""
    return [t if isinstance(t, str) else decode_text(t.removesuffix(b"\r")) for t in texts]


def _extract_records(
    shard_format: ShardFormat, parsed: ParsedBatch, mask: np.ndarray
) -> Iterator[tuple[str, dict[str, Any]]]:
    records = shard_format.get_records(parsed.records, mask)
    return zip(_decode_texts(parsed.texts[mask]), records, strict=True)


def read_queries(patterns: Sequence[str], options: ReadingOptions) -> list[bytes]:
    """Return the text of each record of the files that `patterns` match."""
    shards, _ = find_shards(patterns, ())
    check_stdout(shard.url for shard in shards)
    queries: list[bytes] = []
    for shard in shards:
        with open_shard(BatchReader(options), shard) as shard_format:
            for batch in shard_format.read_batches():
                queries += shard_format.parse_batch(batch).texts
    return queries


class CorpusSearcher:
    def __init__(self, model_url: str, patterns: Sequence[str], options: SearchOptions) -> None:
        shards, _ = find_input_shards(patterns, options)
        files = [CorpusFile(shard, options) for shard in shards]
        # Without -pooling, queries are embedded as the stored vectors were.
        stored_pooling = next((file.stored.pooling for file in files if file.stored), None)
        self.encoder = TextEncoder(model_url, options.pooling, stored_pooling)
        self._corpus = corpus = Corpus(files, self.encoder, options.thread)
        for file in files:
            if file.summary.malformed_count:
                file.write_outputs(self.encoder.digest, lambda writer: writer.write_malformed())
        check_record_counts(sum_summaries(files), options)
        self._searcher = TextSearcher(corpus.vectors, options)
        if stored_pooling == "mean" and not self.encoder.weights.options.task.is_supervised:
            logger.info("The vectors have -pooling mean; embed with -pooling sif to rank better")

    @cached_property
    def _is_small(self) -> bool:
        return self._corpus.get_record_bytes() <= MAX_CACHED_BYTES

    def search_texts(self, queries: Strings, options: QueryOptions) -> Iterator[dict[str, Any]]:
        """Yield the results of each query."""
        corpus, embedder = self._corpus, self.encoder.embedder
        vectors = prepare_vectors(embedder.embed_texts(queries), embedder)
        ranked = self._searcher.search(vectors, options)
        indices = ranked.ids[ranked.ids >= 0]
        records = corpus.fetch_values(indices, _extract_records, self._is_small)
        for query, ids, cosines in zip(_decode_texts(queries), *ranked, strict=True):
            ids = ids[ids >= 0]
            columns = (column.tolist() for column in (ids, cosines, *corpus.locate_records(ids)))
            results = []
            for index, cosine, file_index, row in zip(*columns, strict=False):
                text, record = records.get(index, (None, None))
                location = {"file": corpus.files[file_index].shard.name, "row": row}
                results.append(
                    {"cosine": round(cosine, 6), **location, "text": text, "record": record}
                )
            yield {"query": query, "pooling": self.encoder.pooling, "results": results}
