"""Read training text once, into token ids that every epoch reuses."""

import mmap
import os
import tempfile
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from ftkit.errors import InputError
from ftkit.kernels import hash_table
from ftkit.log import warn
from ftkit.options import Options
from ftkit.parallel import chunk_slices, get_cpu_count, map_ordered, stream_ordered
from ftkit.progress import Progress
from ftkit.tasks import Loss
from ftkit.text.labels import LABEL_SPACE, check_labels
from ftkit.text.normalize import get_normalizer
from ftkit.text.sources import TextChunk
from ftkit.text.string_array import StringArray, encode_text, pad_bytes
from ftkit.text.targets import Targets
from ftkit.text.token_filter import (
    MIN_TOKEN_BYTE_LIMIT,
    allows_sensitive_tokens,
    compute_max_token_bytes,
    find_sensitive_tokens,
    sort_within_counts,
    truncate_base64,
)
from ftkit.text.vocabulary import END_OF_LINE, Vocabulary, WordTable

MAX_TOKEN_TYPES = 30_000_000  # above this, the rarest words are pruned while reading
CHUNK_IDS = 1 << 19
SNAPSHOT_GROWTH = 1.5  # of the table between two snapshots, so copying costs 3 times its size
MIN_SNAPSHOT_THREADS = 3  # fewer tokenize more slowly than one thread merges
MAX_SNAPSHOT_WORDS = 1 << 20  # words that first occur later are rare
GRAFT_COUNT = 10**9  # a label's true count is its stored count modulo this; see `_graft_labels`
MAX_TREE_COUNT = 10**15  # fastText's placeholder for the count of an inner node


class Spool:
    """Token ids in a temporary file, so that memory use is independent of the corpus size."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile(prefix="ftkit-")  # noqa: SIM115 - see `map_ids`
        self._id_count = 0

    def append_ids(self, ids: np.ndarray) -> None:
        try:
            self._file.write(ids.data)
        except OSError as error:
            error.filename = f"{tempfile.gettempdir()} (TMPDIR), which holds the corpus's ids"
            raise
        self._id_count += len(ids)

    def remap_ids(self, new_ids: np.ndarray, thread_count: int) -> None:
        """Replace each id by `new_ids[id]`, and drop it if that is negative."""

        def remap_chunk(chunk: slice) -> np.ndarray:
            ids = np.empty(chunk.stop - chunk.start, np.int32)
            os.preadv(self._file.fileno(), [ids.data], ids.itemsize * chunk.start)
            return ids[: hash_table.remap_ids(ids, new_ids, ids)]

        self._file.flush()
        self._file.seek(0)
        chunks, self._id_count = chunk_slices(self._id_count, CHUNK_IDS), 0
        for ids in map_ordered(remap_chunk, chunks, thread_count):
            self.append_ids(ids)  # overwrites only chunks that have been read

    def map_ids(self) -> np.ndarray:
        """Close the file, and return a read-only memory map of it."""
        with self._file as file:
            file.flush()
            if not self._id_count:
                return np.empty(0, np.int32)
            pages = mmap.mmap(file.fileno(), 4 * self._id_count, access=mmap.ACCESS_READ)
        return np.ndarray(self._id_count, np.int32, pages)


@dataclass(frozen=True, eq=False)
class Corpus:
    """Text as token ids: the vocabulary's words, its labels, then out-of-vocabulary words.

    Only a classifier's corpus has the last two kinds. An out-of-vocabulary word still has n-grams.
    """

    ids: np.ndarray
    tokens: StringArray  # by id; an oversized token is truncated to `max_token_bytes`
    counts: np.ndarray  # by id, in this text; `vocabulary.counts` include an initial model's
    vocabulary: Vocabulary
    end_of_line_id: int  # -1 if `</s>` was dropped
    token_count: int  # includes dropped tokens
    max_token_bytes: int
    targets: Targets | None = None  # of every line, if the input has any

    @property
    def label_ids(self) -> slice:
        return slice(self.vocabulary.word_count, len(self.vocabulary))

    def release_pages(self) -> None:
        """Remove the ids from the resident set. They are paged in again on access."""
        if isinstance(self.ids.base, mmap.mmap) and hasattr(mmap, "MADV_DONTNEED"):
            self.ids.base.madvise(mmap.MADV_DONTNEED)


class Snapshot(NamedTuple):
    """A read-only copy of the corpus's table, in which threads look up words concurrently."""

    table: WordTable
    pruning_min_count: int  # the ids are valid until the next pruning


class TokenizedChunk(NamedTuple):
    """A chunk's tokens, as ids in a table of its own."""

    chunk: TextChunk
    table: WordTable
    counts: np.ndarray
    ids: np.ndarray
    removed_bytes: int  # of base64
    snapshot: Snapshot | None
    corpus_ids: np.ndarray | None  # of the words of `table` in `snapshot`, or -1


class CorpusBuilder:
    """Accumulates a text's distinct tokens, their counts and their sequence. `</s>` is id 0."""

    def __init__(self, options: Options) -> None:
        self._options, self._label_prefix = options, encode_text(options.label)
        self._normalizer = get_normalizer(options.normalize, options.label)
        self.table = WordTable(END_OF_LINE + b"\0")
        self._counts = np.zeros(1, np.int64)
        self._spool = Spool()
        self._targets: list[Targets] = []
        self._pruning_min_count = 1
        self._snapshot: Snapshot | None = None
        self.token_count = self._byte_count = self._removed_bytes = 0
        self.first_line_preview = ""  # for error messages

    @property
    def counts(self) -> np.ndarray:
        if len(self._counts) < len(self.table):
            self._counts = np.pad(self._counts, (0, len(self.table)))
        return self._counts[: len(self.table)]

    def read_chunks(self, chunks: Iterable[TextChunk], byte_count: int | None = None) -> None:
        """Tokenize in parallel and merge in order, so the result is independent of `-thread`."""
        with Progress("Reading", byte_count) as progress:
            merge_chunk = partial(self._merge_chunk, progress)
            stream_ordered(self._tokenize_chunk, chunks, merge_chunk, self._options.thread)
        self._snapshot = None
        if self._removed_bytes:
            warn(
                f"tokens longer than {MIN_TOKEN_BYTE_LIMIT:,} bytes of base64 are truncated: "
                f"removed {self._removed_bytes:,} bytes"
            )
        if self._pruning_min_count > 1:
            warn(
                f"the text has more than {MAX_TOKEN_TYPES:,} distinct tokens, so words with a "
                f"count below {self._pruning_min_count} were dropped; all labels were kept"
            )

    def _tokenize_chunk(self, chunk: TextChunk) -> TokenizedChunk:
        is_split = self._options.is_linear and "punctuation" in self._options.normalize
        data, removed_bytes = truncate_base64(chunk.data) if is_split else (chunk.data, 0)
        data = self._normalizer.normalize_chunk(data) if self._normalizer else data
        table, max_word_count = WordTable(END_OF_LINE + b"\0"), len(data) // 2 + 2
        table.reserve(max_word_count, len(data))
        counts, ids = np.zeros(max_word_count, np.int64), np.empty(len(data) + 2, np.int32)
        id_count = hash_table.encode_tokens(pad_bytes(data), table.index, counts, ids)
        if self._options.task.is_supervised:
            labels, _ = table.texts.find_tokens(self._label_prefix)
            check_labels(chunk, self._label_prefix, labels)
        if chunk.targets and counts[0] < chunk.targets.line_count:  # a blank line has no `</s>`
            lines = data.replace(b"\0", b" ").split(b"\n")
            is_kept = [bool({*line.split()} - {END_OF_LINE}) for line in lines]
            chunk = replace(chunk, targets=chunk.targets[np.flatnonzero(is_kept)])
        snapshot = self._snapshot
        corpus_ids = snapshot.table.lookup_ids(table.texts) if snapshot else None
        return TokenizedChunk(
            chunk, table, counts[: len(table)], ids[:id_count], removed_bytes, snapshot, corpus_ids
        )

    def _add_words(self, tokenized: TokenizedChunk) -> np.ndarray:
        """Return the corpus's id of each word of a chunk. This step is serial, so it looks up only
        the words that were not in the chunk's snapshot."""
        words, ids, snapshot = tokenized.table.texts, tokenized.corpus_ids, tokenized.snapshot
        if ids is None or not snapshot or snapshot.pruning_min_count < self._pruning_min_count:
            return self.table.lookup_ids(words, add=True)
        missing = np.flatnonzero(ids < 0)
        ids[missing] = self.table.lookup_ids(words[missing], add=True)
        return ids

    def _refresh_snapshot(self) -> None:
        min_word_count = SNAPSHOT_GROWTH * len(self._snapshot.table) if self._snapshot else 0
        is_useful = (self._options.thread or get_cpu_count()) >= MIN_SNAPSHOT_THREADS
        if is_useful and min_word_count < len(self.table) <= MAX_SNAPSHOT_WORDS:
            self._snapshot = Snapshot(self.table.copy(), self._pruning_min_count)

    def _merge_chunk(self, progress: Progress, tokenized: TokenizedChunk) -> None:
        chunk, ids = tokenized.chunk, tokenized.ids
        self._removed_bytes += tokenized.removed_bytes
        corpus_ids = self._add_words(tokenized)
        np.add.at(self.counts, corpus_ids, tokenized.counts)
        hash_table.remap_ids(ids, corpus_ids, ids)
        self._spool.append_ids(ids)
        if chunk.targets:
            self._add_targets(chunk.targets)
        self.token_count += len(ids)
        self._byte_count += len(chunk.data)
        if len(ids) and not self.first_line_preview:
            first_token_offset = len(chunk.data) - len(chunk.data.lstrip())
            self.first_line_preview = chunk.describe_line(first_token_offset)
        progress.update(self._byte_count, f"{self.token_count / progress.seconds:,.0f} words/s")
        while len(self.table) > MAX_TOKEN_TYPES and self._prune_rare_words():
            pass
        self._refresh_snapshot()

    def _add_targets(self, targets: Targets) -> None:
        self._targets.append(targets)
        if targets.soft_labels:  # a label that is never gold is in no line, but is learned too
            tokens = StringArray.from_strings(list(dict.fromkeys(targets.soft_labels.tokens)))
            ids = self.table.lookup_ids(tokens, add=True)
            self.counts[ids] = np.maximum(self.counts[ids], 1)

    def _get_label_mask(self) -> np.ndarray:
        is_label = np.zeros(len(self.table), bool)
        is_label[self.table.texts.find_tokens(self._label_prefix)[1]] = True
        is_label[0] = False
        return is_label

    def _prune_rare_words(self) -> bool:
        """Raise the minimum count by 1. Return whether any word remains to be pruned."""
        is_protected = self._get_label_mask()
        is_protected[0] = True
        self._pruning_min_count += 1
        self._snapshot = None
        kept_ids = np.flatnonzero(is_protected | (self.counts >= self._pruning_min_count))
        self._spool.remap_ids(_invert_ids(kept_ids, len(self.table)), self._options.thread)
        self._counts = self.counts[kept_ids]
        self.table = WordTable(self.table.texts[kept_ids].to_terminated_bytes(0))
        return len(kept_ids) > is_protected.sum()

    def _select_entries(self, is_label: np.ndarray, max_token_bytes: int) -> np.ndarray:
        """Return the mask of tokens that this text qualifies for the vocabulary."""
        options, tokens, counts = self._options, self.table.texts, self.counts
        is_word = ~is_label & (counts >= max(options.minCount, 1))
        is_oversized = tokens.lengths > max_token_bytes
        is_supervised = options.task.is_supervised
        if len(ids := np.flatnonzero(is_oversized & (~is_label if is_supervised else is_word))):
            warn(
                f"tokens longer than {max_token_bytes:,} bytes are "
                f"{'truncated' if is_supervised else 'ignored'}: found {len(ids):,}, such as "
                f"{tokens.get_bytes(ids[0])[:20].decode(errors='ignore')!r}... "
                f"({tokens.lengths[ids[0]]:,} bytes)"
            )
        is_word &= ~is_oversized
        if is_supervised and not allows_sensitive_tokens(options):
            is_word &= ~find_sensitive_tokens(tokens, counts)
        return is_word | is_label & (counts >= max(options.minCountLabel, 1))

    def build_corpus(
        self,
        initial_vocabulary: Vocabulary | None = None,
        checkpoint_vocabulary: Vocabulary | None = None,
    ) -> Corpus:
        """Select the vocabulary and remap the ids to it.

        It includes all of `initial_vocabulary`, whose counts are added. It equals
        `checkpoint_vocabulary`, if that is given and has every entry that the text qualifies.
        """
        initial_vocabulary = checkpoint_vocabulary or initial_vocabulary
        options, initial_ids = self._options, np.empty(0, np.int32)
        max_token_bytes = compute_max_token_bytes(self.table.texts)
        if initial_vocabulary:
            labels = initial_vocabulary.label_texts.to_terminated_bytes(0)
            words = initial_vocabulary.word_texts.to_terminated_bytes(0)
            entries = words + labels.replace(b" ", LABEL_SPACE)
            initial_ids = self.table.lookup_ids(
                StringArray.from_terminated_bytes(entries, 0), add=True
            )
        counts, is_label = self.counts, self._get_label_mask()
        is_entry, total_counts = self._select_entries(is_label, max_token_bytes), counts.copy()
        if initial_vocabulary:
            total_counts[initial_ids] += initial_vocabulary.counts
            is_entry[initial_ids] = True
            is_label[initial_ids] = np.arange(len(initial_ids)) >= initial_vocabulary.word_count

        def sort_by_count(mask: np.ndarray) -> np.ndarray:
            ids, old_ids = np.flatnonzero(mask), initial_ids[mask[initial_ids]]
            if len(old_ids) < len(ids) or (options.pretrainedVectors and not checkpoint_vocabulary):
                return ids[np.argsort(-total_counts[ids], kind="stable")]
            total_counts[old_ids] -= counts[old_ids]  # the same counts give the same Huffman tree
            return old_ids

        word_ids = sort_by_count(is_entry & ~is_label)
        if options.is_linear:
            word_ids = sort_within_counts(self.table.texts, word_ids, total_counts)
        label_ids = sort_by_count(is_entry & is_label & options.task.is_supervised)
        is_hs_classifier = options.task.is_supervised and options.loss_type is Loss.HS
        if is_hs_classifier and options.continueFrom:
            old_label_ids = initial_ids[is_label[initial_ids]]
            label_ids = _graft_labels(label_ids, old_label_ids, counts, total_counts)
        unknown_ids = np.flatnonzero(~is_entry & ~is_label & options.task.is_supervised)
        old_ids, tokens = np.concatenate([word_ids, label_ids, unknown_ids]), self.table.texts
        new_ids = _invert_ids(old_ids, len(tokens))
        self._spool.remap_ids(new_ids, options.thread)
        token_count = self.token_count + (
            initial_vocabulary.token_count if initial_vocabulary else 0
        )
        vocabulary = Vocabulary(
            tokens[word_ids].to_terminated_bytes(0)
            + tokens[label_ids].to_terminated_bytes(0).replace(LABEL_SPACE, b" "),
            total_counts[old_ids[: len(word_ids) + len(label_ids)]],
            len(word_ids),
            checkpoint_vocabulary.token_count if checkpoint_vocabulary else token_count,
        )
        tokens, unknown = tokens[old_ids], slice(len(vocabulary), None)
        tokens.ends[unknown] = tokens.ends[unknown].clip(
            max=tokens.starts[unknown] + max_token_bytes
        )
        return Corpus(
            ids=self._spool.map_ids(),
            tokens=tokens,
            counts=counts[old_ids],
            vocabulary=vocabulary,
            end_of_line_id=int(new_ids[0]),
            token_count=self.token_count,
            max_token_bytes=max_token_bytes,
            targets=Targets.concatenate(self._targets),
        )


def _graft_labels(
    label_ids: np.ndarray, old_ids: np.ndarray, counts: np.ndarray, total_counts: np.ndarray
) -> np.ndarray:
    """Return the labels in an order, and set `total_counts`, that keep the old Huffman tree.

    Files store only the counts, from which the tree is rebuilt. If the old labels keep theirs and
    each new label outweighs their sum, the old tree is completed first and becomes a subtree.
    """
    new_ids = label_ids[~np.isin(label_ids, old_ids)]
    if not len(new_ids):
        return label_ids
    total_counts[old_ids] -= counts[old_ids]
    offset = -(-int(total_counts[old_ids].sum()) // GRAFT_COUNT) * GRAFT_COUNT
    if offset * (len(new_ids) + 1) >= MAX_TREE_COUNT:
        raise InputError("-continue cannot add more labels to this -loss hs model; train a new one")
    total_counts[new_ids] += offset
    return np.concatenate([new_ids, old_ids])


def _invert_ids(old_ids: np.ndarray, id_count: int) -> np.ndarray:
    """Return the index in `old_ids` of each of `id_count` ids, or -1."""
    new_ids = np.full(id_count, -1, np.int32)
    new_ids[old_ids] = np.arange(len(old_ids))
    return new_ids
