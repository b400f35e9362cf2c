"""Vectors of words and of texts."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from ftkit.kernels import embed
from ftkit.kernels.native import LANES, allocate_aligned, round_up_to_lanes
from ftkit.kernels.ngrams import BUCKET_BUFFER_SIZE
from ftkit.kernels.projected_rows import NO_PROJECTION, Projection
from ftkit.kernels.term_counts import create_term_counter
from ftkit.kernels.token_cache import LOOKAHEAD, EmbeddingModel, EmbeddingWorkspace
from ftkit.kernels.tokenizer import SCAN_BYTES
from ftkit.model.pool import WorkspacePool
from ftkit.model.tables import build_matrix
from ftkit.model.weights import Weights
from ftkit.parallel import for_each_chunk, map_ordered
from ftkit.text.normalize import get_normalizer
from ftkit.text.string_array import (
    PADDING,
    StringArray,
    decode_text,
    encode_text,
    pad_bytes,
    partition_by_cost,
    split_tokens,
)
from ftkit.text.vocabulary import END_OF_LINE, unique_with_inverse

CACHE_BYTES = 16 << 20  # for each thread
MAX_CACHED_LABELS = 2048  # with more, a token's sparse rows are cheaper to add than their sum
MAX_TEXT_TERMS = (1 << 17) - 1  # distinct tokens or word n-grams that a linear classifier counts
BATCH_BYTES = 1 << 18  # of text in one work item of a thread
CHUNK_WORDS = 2048
MAX_UNBATCHED_WORDS = 16  # so few are faster one at a time
EOS = END_OF_LINE.decode()

Strings = StringArray | Sequence[str | bytes]


def create_workspace(
    model: EmbeddingModel, projection: Projection = NO_PROJECTION, use_cache: bool = True
) -> EmbeddingWorkspace:
    width = round_up_to_lanes(len(projection.output) or model.word_rows.dim)
    is_linear = len(model.missing_energies) > 0
    cached_width = 0 if is_linear and width > MAX_CACHED_LABELS else width
    entry_count = CACHE_BYTES // (4 * max(cached_width, LANES) + 32) if use_cache else 2
    return EmbeddingWorkspace(
        model=model,
        projection=projection,
        missing_rows=np.empty(BUCKET_BUFFER_SIZE, np.int32),
        cache_keys=allocate_aligned(entry_count, 4, np.int64),
        cache_sums=allocate_aligned(entry_count, cached_width),
        pending_tokens=allocate_aligned(LOOKAHEAD + 1, 8, np.int64),
        token_bounds=np.empty(2 * LOOKAHEAD + SCAN_BYTES, np.int64),
        partial_sum=allocate_aligned(1, round_up_to_lanes(model.word_rows.dim) + LANES)[0],
        vector=allocate_aligned(1, width)[0],
        character_buckets=np.empty(BUCKET_BUFFER_SIZE, np.int32),
        word_ngram_buckets=np.empty(BUCKET_BUFFER_SIZE, np.int32),
        rolling_hashes=np.empty(BUCKET_BUFFER_SIZE, np.int64),
        token_counter=create_term_counter(MAX_TEXT_TERMS * is_linear),
        ngram_counter=create_term_counter(MAX_TEXT_TERMS * is_linear),
    )


class Embedder:
    def __init__(self, weights: Weights, extra_normalization: str = "") -> None:
        options = weights.options
        steps = ",".join(filter(None, [options.normalize, extra_normalization]))
        self.weights, self.dim = weights, weights.dim
        self.normalizer = get_normalizer(steps, options.label)
        self.kernel_model = model = EmbeddingModel(
            index=weights.vocabulary.table.index,
            word_count=weights.vocabulary.word_count,
            label_prefix=pad_bytes(encode_text(options.label)),
            end_of_line=pad_bytes(END_OF_LINE),
            hashing=weights.hashing,
            word_rows=weights.word_rows.kernel_view,
            ngram_rows=weights.ngram_rows.kernel_view,
            is_supervised=options.task.is_supervised,
            precomposed_words=weights.precomposed_words,
            is_pruned=weights.buckets.pruned,
            missing_energies=weights.linear.missing_scales**2
            if weights.linear
            else np.empty(0, np.float32),
        )
        self._text_workspaces = WorkspacePool(partial(create_workspace, model))
        self._word_workspaces = WorkspacePool(partial(create_workspace, model, use_cache=False))

    def normalize_texts(self, texts: Strings) -> StringArray:
        texts = StringArray.from_strings(texts)
        return self.normalizer.normalize_batch(texts) if self.normalizer else texts

    def tokenize_text(self, text: str | bytes) -> list[str]:
        """Return a classifier's tokens of `text`: without labels, and ending with `</s>`."""
        if self.normalizer or isinstance(text, bytes):
            text = decode_text(self.normalize_texts([text]).get_bytes(0))
        prefix, words = self.weights.options.label, split_tokens(text)
        if prefix in text or EOS in text:
            words = [word for word in words if word != EOS and not word.startswith(prefix)]
        words.append(EOS)
        return words

    def for_each_batch(
        self,
        process_batch: Callable[[StringArray, slice], None],
        texts: Strings,
        overhead_bytes: int,
        thread_count: int | None,
    ) -> None:
        """Call `process_batch` on threads with each normalized batch and its slice of `texts`.

        `overhead_bytes` is the fixed cost of a text, as the length of text that costs the same.
        """
        lengths = texts.lengths if isinstance(texts, StringArray) else _get_lengths(texts)

        def process_chunk(chunk: slice) -> None:
            process_batch(self.normalize_texts(texts[chunk]), chunk)

        chunks = partition_by_cost(lengths + overhead_bytes, BATCH_BYTES)
        for _ in map_ordered(process_chunk, chunks, thread_count):
            pass

    def embed_texts(self, texts: Strings, thread_count: int | None = None) -> np.ndarray:
        vectors = np.empty((len(texts), self.dim), np.float32)

        def process_batch(batch: StringArray, chunk: slice) -> None:
            with self._text_workspaces.use_workspace() as workspace:
                embed.embed_texts(workspace, batch.spans, vectors[chunk])

        self.for_each_batch(process_batch, texts, self.dim // 4, thread_count)
        return vectors

    def count_words(
        self, texts: Strings, thread_count: int | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return each text's number of words in the vocabulary, and of all words but labels."""
        known_counts, word_counts = np.zeros((2, len(texts)), np.int64)
        label_prefix = encode_text(self.weights.options.label)

        def process_batch(batch: StringArray, chunk: slice) -> None:
            tokens, text_indices = batch.find_tokens()
            is_known = self.weights.vocabulary.lookup_word_ids(tokens) >= 0
            known_counts[chunk], token_counts, label_counts = (
                np.bincount(indices, minlength=len(batch))
                for indices in (
                    text_indices[is_known],
                    text_indices,
                    batch.find_tokens(label_prefix)[1],
                )
            )
            word_counts[chunk] = token_counts - label_counts

        self.for_each_batch(process_batch, texts, 1, thread_count)
        return known_counts, word_counts

    def embed_words(self, words: Strings, thread_count: int | None = None) -> np.ndarray:
        """Return each word's vector: if normalization splits it, the mean of its parts'."""
        if 0 < len(words) <= MAX_UNBATCHED_WORDS and not self.normalizer:
            return np.array(list(map(self.embed_single, words)))

        def embed_chunk(chunk: slice) -> np.ndarray:
            # Running text repeats its words, so each is embedded once.
            unique_words, inverse = unique_with_inverse(StringArray.from_strings(words[chunk]))
            vectors = self.embed_raw_words(unique_words, thread_count=1)
            if self.normalizer:  # a known word, such as `</s>`, is not split
                is_unknown = self.weights.vocabulary.lookup_word_ids(unique_words) < 0
                vectors[is_unknown] = self._average_parts(unique_words[is_unknown])
            return vectors if len(unique_words) == len(inverse) else vectors.take(inverse, 0)

        return build_matrix(embed_chunk, len(words), self.dim, thread_count)

    def _average_parts(self, words: StringArray) -> np.ndarray:
        parts, word_indices = self.normalize_texts(words).find_tokens()
        sums = np.zeros((len(words), self.dim), np.float32)
        np.add.at(sums, word_indices, self.embed_raw_words(parts, thread_count=1))
        return sums / np.maximum(np.bincount(word_indices, minlength=len(words)), 1)[:, None]

    def lookup_word_ids(self, words: Strings) -> np.ndarray:
        """Return the id of each word or else of its normalized form, or -1."""
        words = StringArray.from_strings(words)
        ids = self.weights.vocabulary.lookup_word_ids(words)
        if self.normalizer:
            forms = StringArray.from_strings(form.strip() for form in self.normalize_texts(words))
            ids = np.where(ids >= 0, ids, self.weights.vocabulary.lookup_word_ids(forms))
        return ids

    def embed_word_ids(
        self, ids: slice | np.ndarray, unit: bool = False, thread_count: int | None = None
    ) -> np.ndarray:
        """Return the vectors of vocabulary words."""
        vocabulary = self.weights.vocabulary
        words = vocabulary.word_texts[ids]
        ids = np.arange(*ids.indices(vocabulary.word_count)) if isinstance(ids, slice) else ids
        return self.embed_raw_words(words, ids.astype(np.int32), unit, thread_count)

    def embed_raw_words(
        self,
        words: StringArray,
        ids: np.ndarray | None = None,
        unit: bool = False,
        thread_count: int | None = None,
    ) -> np.ndarray:
        """Return the vectors of `words` without normalization. An id of -1 omits the word's row.

        `unit` vectors are for the search kernels, so their rows are zero-padded in memory.
        """
        shape = len(words), round_up_to_lanes(self.dim) if unit else self.dim
        vectors = allocate_aligned(*shape) if unit else np.empty(shape, np.float32)
        word_ids = np.empty(0, np.int32) if ids is None else ids

        def process_chunk(chunk: slice) -> None:
            with self._word_workspaces.use_workspace() as workspace:
                embed.embed_words(
                    workspace, words[chunk].spans, word_ids[chunk], unit, vectors[chunk]
                )

        for_each_chunk(process_chunk, len(words), CHUNK_WORDS, thread_count)
        return vectors[:, : self.dim]

    def solve_word_rows(self, ids: np.ndarray, vectors: np.ndarray) -> np.ndarray:
        """Return the word rows that give these `vectors`: (n + 1) * vector - n * n-gram mean."""
        words = self.weights.vocabulary.word_texts[ids]
        counts = self.weights.features.extract_subwords(words).feature_counts[:, None]
        counts = counts.astype(np.float32)
        ngram_means = self.embed_raw_words(words, np.full(len(ids), -1, np.int32), thread_count=1)
        return (counts + 1) * vectors - counts * ngram_means

    def embed_single(self, text: str | bytes, is_word: bool = True) -> np.ndarray:
        """Return the vector of one word or text, with the least overhead for a call."""
        if self.normalizer and is_word:
            return self.embed_words([text])[0]
        data = encode_text(text) + PADDING
        data = self.normalizer.normalize_text(data) if self.normalizer else data
        pool = self._word_workspaces if is_word else self._text_workspaces
        workspace = pool.acquire()
        embed.embed_one.call_unchecked(workspace.address, data, is_word)
        vector = workspace.vector[: self.dim].copy()
        pool.idle.append(workspace)
        return vector


def _get_lengths(texts: Sequence[str | bytes]) -> np.ndarray:
    try:
        return np.fromiter(map(len, texts), np.int64, len(texts))
    except TypeError:
        return StringArray.from_strings(texts).lengths  # raises an error that names the item
