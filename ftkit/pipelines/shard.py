"""The functions that an engine calls on each shard."""

from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import numpy as np

from ftkit.parallel import map_ordered, stream_ordered
from ftkit.pipelines import top_fraction
from ftkit.pipelines.batch_scorer import BatchEmbedder, BatchModel, BatchPredictor
from ftkit.pipelines.delimited import DelimitedShard
from ftkit.pipelines.discovery import Shard
from ftkit.pipelines.filesystem import get_file_version
from ftkit.pipelines.manifest import describe_work
from ftkit.pipelines.outputs import ShardOutputs
from ftkit.pipelines.readers import open_shard
from ftkit.pipelines.shard_format import ParsedBatch, ShardFormat, Sink
from ftkit.pipelines.sinks import open_npy_sink, open_parquet_sink
from ftkit.pipelines.summary import Summary


class ShardWriter:
    """Runs the model on each batch of a shard, and writes the results in order."""

    def __init__(self, shard_format: ShardFormat, outputs: ShardOutputs, stack: ExitStack) -> None:
        self._format, self._outputs, self._stack = shard_format, outputs, stack
        self._malformed_sink: Sink | None = None
        self.summary = Summary(shard_count=1)

    def _open_sink(self, role: str, open_sink: Callable[[Any], Any] | None = None) -> Sink:
        has_file = role in self._outputs.urls
        file = self._stack.enter_context(self._outputs.open_file(role)) if has_file else None
        return self._stack.enter_context((open_sink or self._format.open_sink)(file))

    def _stream_batches(
        self, transform: Callable[[ParsedBatch, Summary], Any], write: Sink, thread_count: int
    ) -> None:
        """Call `transform` on threads, and `write` with each result in input order."""

        def process_batch(batch: Any) -> tuple[ParsedBatch, Summary, Any]:
            parsed = self._format.parse_batch(batch)
            summary = parsed.create_summary()
            return parsed, summary, transform(parsed, summary)

        def consume_result(result: tuple[ParsedBatch, Summary, Any]) -> None:
            parsed, summary, output = result
            if parsed.malformed_records:
                self._malformed_sink = self._malformed_sink or self._open_sink(
                    "malformed", self._format.open_unchanged_sink
                )
                self._malformed_sink(b"".join(parsed.malformed_records))
            write(output)
            self.summary.add(summary)

        stream_ordered(process_batch, self._format.read_batches(), consume_result, thread_count)
        self.summary.kept_count = self.summary.document_count - self.summary.rejected_count

    def write_predictions(
        self, scorer: BatchPredictor, select: Callable[[np.ndarray], np.ndarray], thread_count: int
    ) -> None:
        """`select` maps the scores of each batch, in order, to the mask of its kept records."""
        kept_sink = self._open_sink("kept")
        rejected_sink = self._open_sink("rejected") if scorer.options.rejected else None

        def score_batch(parsed: ParsedBatch, summary: Summary) -> tuple[Any, np.ndarray]:
            predictions, scores = scorer.score_texts(parsed.texts, summary)
            if isinstance(predictions, np.ndarray):
                return self._format.add_values(parsed.records, predictions), scores
            return self._format.add_predictions(parsed.records, predictions), scores

        def write_batch(output: tuple[Any, np.ndarray]) -> None:
            records, scores = output
            is_kept = select(scores)
            self.summary.rejected_count += int(np.count_nonzero(~is_kept))
            kept_sink(self._format.select_records(records, is_kept))
            if rejected_sink:
                rejected_sink(self._format.select_records(records, ~is_kept))

        self._stream_batches(score_batch, write_batch, thread_count)

    def write_malformed(self) -> None:
        self._stream_batches(lambda *_: None, lambda _: None, thread_count=1)

    def write_duplicates(
        self,
        describe_rows: Callable[[int, int], tuple[np.ndarray, list[np.ndarray]]],
        is_grouping: bool,
        thread_count: int,
    ) -> None:
        """`describe_rows(start, stop)` returns the mask of the duplicates among those rows, and the
        added columns: of all the rows if `is_grouping`, and otherwise of the duplicates."""
        copy_records, has_rejected = self._format.copy_records, "rejected" in self._outputs.urls
        kept_sink = self._open_sink(
            "kept", None if is_grouping else self._format.open_unchanged_sink
        )
        rejected_sink = self._open_sink("rejected") if has_rejected else None

        def write_batch(parsed: ParsedBatch) -> None:
            start = self.summary.document_count
            mask, columns = describe_rows(start, start + len(parsed.texts))
            if is_grouping:
                kept_sink(copy_records(parsed.records, np.ones_like(mask), columns))
                return
            self.summary.rejected_count += int(np.count_nonzero(mask))
            kept_sink(copy_records(parsed.records, ~mask))
            if rejected_sink:
                rejected_sink(copy_records(parsed.records, mask, columns))

        self._stream_batches(lambda parsed, _: parsed, write_batch, thread_count)

    def _open_vector_sink(
        self, embedder: BatchEmbedder
    ) -> tuple[Sink, Callable[[Any, np.ndarray], Any]]:
        """Return the sink, and the function that makes its input from records and vectors."""
        shard_format = self._format
        if embedder.options.format == "npy":
            sink = self._open_sink("kept", lambda file: open_npy_sink(file, embedder.dim))
            return sink, lambda _, vectors: vectors
        if embedder.options.format != "parquet":
            assert isinstance(shard_format, DelimitedShard)
            return self._open_sink("kept"), shard_format.add_vectors
        from ftkit.pipelines.parquet import ParquetShard, create_vector_batch

        if isinstance(shard_format, ParquetShard):
            return self._open_sink("kept"), shard_format.add_vectors

        def create_batch(records: Any, vectors: np.ndarray) -> Any:
            table = shard_format if isinstance(shard_format, DelimitedShard) else None
            columns = table.get_columns(records) if table else []
            return create_vector_batch(columns, embedder.options.added_fields[0], vectors)

        sink = self._open_sink("kept", open_parquet_sink)
        sink(create_batch(None, np.empty((0, embedder.dim), np.float32)))  # sets the schema
        return sink, create_batch

    def write_vectors(self, embedder: BatchEmbedder, thread_count: int) -> None:
        sink, create_output = self._open_vector_sink(embedder)
        self._stream_batches(
            lambda parsed, _: create_output(parsed.records, embedder.embed_texts(parsed.texts)),
            sink,
            thread_count,
        )


def _describe_shard_work(model: BatchModel, model_digest: str, shard: Shard) -> dict[str, Any]:
    input_version = None if shard.is_stream else get_file_version(shard.source)
    return describe_work(model.options, model_digest, input_version, shard.cutoff)


def _create_selector(
    scorer: BatchPredictor, shard: Shard, work: dict[str, Any]
) -> Callable[[np.ndarray], np.ndarray]:
    options = scorer.options
    if shard.cutoff:
        mask = top_fraction.apply_cutoff(
            top_fraction.load_scores(options, shard, work), shard.cutoff
        )

        def take_next_batch(scores: np.ndarray) -> np.ndarray:
            nonlocal mask
            if len(mask) < len(scores):
                raise top_fraction.make_stale_scores_error(shard)
            is_kept, mask = mask[: len(scores)], mask[len(scores) :]
            return is_kept

        return take_next_batch
    if not options.keep and options.threshold is None:
        return lambda scores: np.ones(len(scores), bool)
    return lambda scores: scores >= options.keep_threshold  # in the precision of `scores`


def run_shard(model: BatchModel, model_digest: str, shard: Shard, thread_count: int) -> Summary:
    """Process a shard, unless its manifest shows that the same work is complete."""
    work = _describe_shard_work(model, model_digest, shard)
    with ShardOutputs(model.options, shard, work) as outputs:
        if summary := outputs.load_completed_summary():
            return summary
        with open_shard(model, shard) as shard_format, ExitStack() as stack:
            writer = ShardWriter(shard_format, outputs, stack)
            if not isinstance(model, BatchEmbedder):
                writer.write_predictions(model, _create_selector(model, shard, work), thread_count)
            else:
                writer.write_vectors(model, thread_count)
        outputs.commit(writer.summary)
    return writer.summary


def store_shard_scores(
    model: BatchModel, model_digest: str, shard: Shard, thread_count: int
) -> Summary:
    """The first pass of -keepTop. Only the summary's document count is set."""
    assert not isinstance(model, BatchEmbedder)
    work = _describe_shard_work(model, model_digest, shard)
    if (scores := top_fraction.find_scores(model.options, shard, work)) is None:
        with open_shard(model, shard) as shard_format:

            def score_batch(batch: Any) -> np.ndarray:
                return model.score_texts(shard_format.parse_batch(batch).texts, Summary()).scores

            batches = map_ordered(score_batch, shard_format.read_batches(), thread_count)
            scores = np.concatenate([np.empty(0, np.float32), *(b.copy() for b in batches)])
        top_fraction.save_scores(model.options, shard, work, scores)
    return Summary(document_count=len(scores))
