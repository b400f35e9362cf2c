"""The vocabulary words nearest to a vector, by cosine."""

import numpy as np

from ftkit.errors import ModelError
from ftkit.kernels import knn
from ftkit.model.embedder import Embedder, Strings
from ftkit.model.index import VectorIndex, normalize_rows
from ftkit.model.ranked import Ranked
from ftkit.tasks import REGRESSION

MAX_DECODED_FLOATS = 1 << 22  # to cache of a quantized model whose words need their n-grams


class NeighborIndex(VectorIndex):
    """An index of the first `limit` words. Their unit vectors are cached by the first search,
    except for a quantized model, which should stay small and is decoded as it is searched."""

    def __init__(self, embedder: Embedder, limit: int | None = None) -> None:
        if embedder.weights.options.task is REGRESSION:
            raise ModelError(
                "a regression model's word vectors have one dimension, so every cosine is 1 or -1; "
                "`explain -top` lists its strongest words"
            )
        super().__init__(min(embedder.weights.vocabulary.word_count, limit or 1 << 31))
        self._embedder = embedder
        embedder.weights.word_rows.verify_checksum()
        embedder.weights.ngram_rows.verify_checksum()

    def search_words(self, words: Strings, k: int, vectors: np.ndarray) -> Ranked:
        """Return the nearest other words to each of `words`, which have these `vectors`."""
        return self.search(vectors, k, self._embedder.lookup_word_ids(words)[:, None])

    def search_analogies(self, triplets: Strings, k: int, vectors: np.ndarray) -> Ranked:
        """For each three words A, B and C, return the nearest other words to A - B + C."""
        units = normalize_rows(vectors)
        excluded_ids = self._embedder.lookup_word_ids(triplets).reshape(-1, 3)
        return self.search(units[0::3] - units[1::3] + units[2::3], k, excluded_ids)

    def read_unit_rows(self, chunk: slice) -> np.ndarray:
        return self._embedder.embed_word_ids(chunk, unit=True, thread_count=1)

    def should_cache(self, chunk: slice) -> bool:
        weights = self._embedder.weights
        return weights.is_float32 or chunk.stop * weights.dim <= MAX_DECODED_FLOATS

    def scan_chunk(self, workspace: knn.SearchWorkspace, chunk: slice) -> None:
        weights = self._embedder.weights
        if weights.is_quantized and weights.precomposed_words:
            table = weights.word_rows.kernel_view
            knn.update_top_k_quantized(workspace, table, chunk.start, chunk.stop)
        else:
            super().scan_chunk(workspace, chunk)
