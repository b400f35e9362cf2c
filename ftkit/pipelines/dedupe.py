"""Run `dedupe`: embed a corpus, find its near-duplicates, and read it again to write the result."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ftkit.errors import InputError, OptionError
from ftkit.log import warn
from ftkit.model.duplicates import check_duplicate_model, find_duplicates
from ftkit.model.overlap import confirm_duplicates
from ftkit.options.search import DedupeOptions, ReadingOptions
from ftkit.overwrite import check_stdout
from ftkit.pipelines.corpus import Corpus, CorpusFile, TextEncoder, sum_summaries
from ftkit.pipelines.discovery import find_shards
from ftkit.pipelines.filesystem import remove_temporary_files
from ftkit.pipelines.run import check_record_counts, find_input_shards
from ftkit.pipelines.shard import ShardWriter
from ftkit.pipelines.shard_format import ParsedBatch, ShardFormat
from ftkit.progress import Progress
from ftkit.text.string_array import decode_text

EXCERPT_CHARACTERS = 300
SAMPLE_PAIRS = 500
SHINGLE_CHARACTERS = 5
MIN_SHINGLE_OVERLAP = 0.2  # the Jaccard index below which two texts count as different
MAX_DIFFERENT_FRACTION = 0.1


def _extract_excerpts(_: ShardFormat, parsed: ParsedBatch, mask: np.ndarray) -> Iterator[str]:
    for text in parsed.texts[mask]:
        excerpt = decode_text(text[: 4 * EXCERPT_CHARACTERS].removesuffix(b"\r"), "replace")
        yield excerpt[:EXCERPT_CHARACTERS]


def _have_different_wording(*texts: str) -> bool:
    first, second = (
        {
            text[i : i + SHINGLE_CHARACTERS]
            for i in range(max(len(text) - SHINGLE_CHARACTERS, 0) + 1)
        }
        for text in map(str.casefold, texts)
    )
    return len(first & second) < MIN_SHINGLE_OVERLAP * len(first | second)


def _open_reference_files(options: DedupeOptions, inputs: list[CorpusFile]) -> list[CorpusFile]:
    if not options.against:
        return []
    shards, excluded_urls = find_shards(options.against, options.output_directories.values())
    if excluded_urls:
        raise OptionError(f"-against includes {excluded_urls[0]}, which is in an output directory")
    check_stdout(shard.url for shard in shards)
    reading_options = ReadingOptions(
        textField=options.againstField or options.textField,
        encoding=options.encoding,
        malformed=options.malformed,
    )
    files = [CorpusFile(shard, reading_options) for shard in shards]
    input_urls = {url for file in inputs for url in (file.shard.url, file.shard.source)}
    for shard in (file.shard for file in files):
        if {shard.url, shard.source} & input_urls:
            raise OptionError(f"{shard.url} is in both corpora, so all its records would match")
    return files


def _check_reference_counts(files: list[CorpusFile]) -> None:
    summary = sum_summaries(files)
    if summary.malformed_count:
        count = summary.malformed_count
        warn(f"skipped {count:,} malformed records of -against; {summary.first_error}")
    if files and not summary.document_count:
        raise InputError("-against has no records")


class _Matches:
    """The duplicates of a corpus whose first `reference_count` records belong to -against."""

    def __init__(
        self, corpus: Corpus, options: DedupeOptions, reference_count: int, label_prefix: str
    ) -> None:
        self._corpus, self._options, self._reference_count = corpus, options, reference_count
        arguments = corpus.vectors, options, reference_count or None
        self.duplicates = find_duplicates(*arguments)
        confirm_duplicates(self.duplicates, *arguments, label_prefix, self._map_texts)
        (indices,) = np.nonzero(self.duplicates.kept_indices >= 0)
        sample = indices[:: len(indices) // SAMPLE_PAIRS + 1]
        pairs = np.stack([sample + reference_count, self.duplicates.kept_indices[sample]], axis=1)
        is_listed = "rejected" in options.output_directories
        listed_indices = self.duplicates.kept_indices[indices if is_listed else sample]
        self._excerpts = corpus.fetch_values(np.append(pairs, listed_indices), _extract_excerpts)
        self._file_names = np.array([file.shard.name for file in corpus.files], object)
        self._warn_different_wording(pairs.tolist())

    def _map_texts(
        self, indices: np.ndarray, function: Callable[[bytes], bytes]
    ) -> dict[int, bytes]:
        return self._corpus.fetch_values(
            indices, lambda _, parsed, mask: map(function, parsed.texts[mask])
        )

    def _warn_different_wording(self, pairs: list[list[int]]) -> None:
        """A cosine is also high between long texts, or if the model knows few of their words."""
        excerpts = self._excerpts
        pairs = [pair for pair in pairs if pair[1] in excerpts]
        count = sum(_have_different_wording(excerpts[a], excerpts[b]) for a, b in pairs)
        if count > MAX_DIFFERENT_FRACTION * len(pairs):
            warn(
                f"{count} of {len(pairs)} sampled duplicates have little wording in common with "
                "the kept record; review them, and raise -threshold or use a model that knows "
                "this corpus's words"
            )

    def describe_rows(self, offset: int, rows: np.ndarray) -> tuple[np.ndarray, list[np.ndarray]]:
        """Return the mask of the duplicates among `rows` of the file that starts at `offset`, and
        the columns to add: for all those rows with -group, and otherwise for the duplicates."""
        indices = rows + offset - self._reference_count
        kept_indices = self.duplicates.kept_indices[indices]
        cosines = self.duplicates.cosines[indices].astype(float).round(6)
        mask = kept_indices >= 0
        if self._options.group:
            return mask, [np.where(mask, kept_indices, indices), np.where(mask, cosines, 1)]
        file_indices, kept_rows = self._corpus.locate_records(kept_indices := kept_indices[mask])
        texts = np.array([self._excerpts.get(index, "") for index in kept_indices.tolist()], object)
        return mask, [rows[mask], self._file_names[file_indices], kept_rows, texts, cosines[mask]]


def _write_file(
    writer: ShardWriter, file: CorpusFile, offset: int, matches: _Matches, options: DedupeOptions
) -> None:
    def describe_batch(start: int, stop: int) -> tuple[np.ndarray, list[np.ndarray]]:
        if stop > file.summary.document_count:
            file.check_unchanged()
        return matches.describe_rows(offset, np.arange(start, stop))

    writer.write_duplicates(describe_batch, options.group, options.thread)


def run_dedupe(model_url: str, patterns: Sequence[str], options: DedupeOptions) -> dict[str, Any]:
    """Deduplicate the shards that `patterns` match, and return the summary."""
    shards, output_urls = find_input_shards(patterns, options)
    encoder = TextEncoder(model_url, options.pooling)
    check_duplicate_model(encoder.weights, options)
    options = replace(options, pooling=encoder.pooling)
    files = [CorpusFile(shard, options) for shard in shards]
    model_digest = encoder.digest if output_urls else ""
    for file in files:
        if file.stored:
            raise InputError(f"{file.stored.shard.url} is an output of embed; give its input")
        with file.create_outputs(model_digest) as outputs:
            outputs.load_completed_summary()  # fails now if an output must not be replaced
    reference_files = _open_reference_files(options, files)
    corpus = Corpus([*reference_files, *files], encoder, options.thread)
    _check_reference_counts(reference_files)
    offsets = corpus.offsets[len(reference_files) :].tolist()
    matches = _Matches(corpus, options, offsets[0], encoder.weights.options.label)
    remove_temporary_files(output_urls)  # of a killed run
    with Progress("Writing", offsets[-1] - offsets[0]) as progress:
        for file, offset in zip(files, offsets, strict=False):
            progress.update(offset - offsets[0])
            write = partial(_write_file, file=file, offset=offset, matches=matches, options=options)
            file.write_outputs(model_digest, write)
    check_record_counts(summary := sum_summaries(files), options)
    duplicate_count = int(np.count_nonzero(matches.duplicates.kept_indices >= 0))
    return {
        "shards": len(files),
        "documents": summary.document_count,
        "kept": summary.document_count - (0 if options.group else duplicate_count),
        "duplicates": duplicate_count,
        "empty": int(np.count_nonzero(~corpus.vectors[offsets[0] :].any(axis=1))),
        "malformed": summary.malformed_count,
        "threshold": options.threshold,
        "overlap": options.min_overlap,
        "pooling": encoder.pooling,
        "method": matches.duplicates.method,
        "removed_directory": options.output_directories.get("rejected"),
    }
