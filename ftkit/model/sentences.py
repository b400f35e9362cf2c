"""Vectors of texts under each pooling. `kernels/sentences.py` has the formula of sif and sum.

sif is the smooth inverse frequency method of Arora, Liang and Ma (2017). They take the common
component from the texts. Here it comes from the model, so that a vector depends on one text only.
"""

import unicodedata
from functools import cache, partial
from typing import Any

import numpy as np

from ftkit.errors import OptionError
from ftkit.kernels import sentences
from ftkit.kernels.native import allocate_aligned, round_up_to_lanes
from ftkit.model.embedder import Embedder, Strings, create_workspace
from ftkit.model.pool import WorkspacePool
from ftkit.model.weights import Weights
from ftkit.options import PoolingOptions, get_specs
from ftkit.text.string_array import PADDING, StringArray, encode_text
from ftkit.text.vocabulary import decode_entries

SIF_SMOOTHING = 3e-4  # a in a / (a + frequency); the paper recommends 1e-4 to 1e-3
SAMPLE_WORDS = 2000  # the most frequent, which determine the common component and the case
MAX_CASED_FRACTION = 0.01  # a lower-case vocabulary may have placeholders, such as NUMBER
PUNCTUATION_TABLE_SIZE = 0x20000  # later code points are letters, tags or for private use


def resolve_pooling(weights: Weights, requested: str | None, default: str = "mean") -> str:
    """Return `requested`, or else the model's stored pooling, or else `default`.

    A classifier has only "mean", and raises OptionError if another pooling is requested.
    """
    if requested is not None:
        requested = get_specs(PoolingOptions)["pooling"].parse(requested)
    if not weights.options.task.is_supervised:
        return requested or weights.pooling or default
    if requested not in (None, "mean"):
        raise OptionError(
            f"-pooling {requested} is for word vectors, and this model is for "
            f"{weights.options.task.name}"
        )
    return "mean"


@cache
def _build_punctuation_table() -> np.ndarray:
    """Mark the code points of the general categories P, S and Z."""
    categories = "".join(map(unicodedata.category, map(chr, range(PUNCTUATION_TABLE_SIZE))))
    return np.isin(np.frombuffer(categories.encode(), np.uint8)[::2], list(b"PSZ")).view(np.uint8)


def _is_lower_case(weights: Weights) -> bool:
    words = decode_entries(weights.vocabulary.word_texts[:SAMPLE_WORDS])
    return sum(word != word.lower() for word in words) <= MAX_CASED_FRACTION * len(words)


def _compute_common_component(embedder: Embedder, token_weights: np.ndarray) -> np.ndarray:
    """Return the direction of a text's expected vector: sum(token_weights[w] * vector(w))."""
    vectors = embedder.embed_word_ids(slice(SAMPLE_WORDS), thread_count=1)
    total = (token_weights[: len(vectors), None] * vectors).sum(axis=0)  # BLAS varies by threads
    norm = np.sqrt((total**2).sum())
    return total / norm if 0 < norm < np.inf else np.zeros(embedder.dim)


def _create_workspace(embedder: Embedder, **fields: Any) -> sentences.SentenceWorkspace:
    return sentences.SentenceWorkspace(
        embedding=create_workspace(embedder.kernel_model),
        word_vector=allocate_aligned(1, round_up_to_lanes(embedder.dim))[0],
        **fields,
    )


class SentenceEmbedder:
    """`pooling` is a result of `resolve_pooling`."""

    def __init__(self, embedder: Embedder, pooling: str) -> None:
        self.pooling, self.dim, self.embedder = pooling, embedder.dim, embedder
        if pooling == "mean":
            return
        weights = embedder.weights
        hashing = weights.buckets.create_hashing(weights.options)
        word_weights, is_punctuation = np.empty(0), np.empty(0, np.uint8)
        common_component = allocate_aligned(1, round_up_to_lanes(self.dim))[0]
        if weights.pooling == "sum":  # fastText trains no word n-grams, whatever its header says
            hashing.word_ngrams = weights.options.wordNgrams
        if pooling == "sif":
            frequencies = weights.vocabulary.estimate_frequencies()[: len(weights.word_rows)]
            word_weights = SIF_SMOOTHING / (SIF_SMOOTHING + frequencies)
            token_weights = (frequencies * word_weights)[:SAMPLE_WORDS]
            common_component[: self.dim] = _compute_common_component(embedder, token_weights)
            is_punctuation, hashing.word_ngrams = _build_punctuation_table(), 1
            if _is_lower_case(weights):
                self.embedder = Embedder(weights, extra_normalization="lower")
        self._workspaces = WorkspacePool(
            partial(
                _create_workspace,
                embedder,
                word_ngram_hashing=hashing,
                word_weights=word_weights.astype(np.float32),
                common_component=common_component,
                is_punctuation=is_punctuation,
            )
        )

    def check_typos(self) -> None:
        """Raise OptionError unless `TypoCorrector.embed_texts` has this pooling."""
        if self.pooling != "mean":
            raise OptionError(f"-typos needs -pooling mean for texts, not {self.pooling}")

    def embed_texts(self, texts: Strings, thread_count: int | None = None) -> np.ndarray:
        """Return a float32 matrix of shape (text_count, dim)."""
        if self.pooling == "mean":
            return self.embedder.embed_texts(texts, thread_count)
        vectors = np.empty((len(texts), self.dim), np.float32)

        def process_batch(batch: StringArray, chunk: slice) -> None:
            with self._workspaces.use_workspace() as workspace:
                sentences.pool_texts(workspace, batch.spans, vectors[chunk])

        self.embedder.for_each_batch(process_batch, texts, self.dim // 4, thread_count)
        return vectors

    def embed_text(self, text: str | bytes) -> np.ndarray:
        """Return the vector of one text, with the least overhead for a call."""
        if self.pooling == "mean":
            return self.embedder.embed_single(text, False)
        data, normalizer = encode_text(text) + PADDING, self.embedder.normalizer
        data = normalizer.normalize_text(data) if normalizer else data
        workspace = self._workspaces.acquire()
        sentences.pool_one.call_unchecked(workspace.address, data)
        vector = workspace.embedding.vector[: self.dim].copy()
        self._workspaces.idle.append(workspace)
        return vector
