"""Single lookups in fastText's input matrix, by name and by index. Programs call them in loops."""

from functools import partial

import numpy as np

from ftkit.errors import OptionError
from ftkit.kernels import subwords as kernels
from ftkit.kernels.native import LANES, round_up_to_lanes
from ftkit.kernels.token_cache import EmbeddingModel
from ftkit.model.embedder import Embedder
from ftkit.model.pool import WorkspacePool
from ftkit.text.string_array import PADDING, encode_text
from ftkit.text.vocabulary import END_OF_LINE

NAME_BUFFER_BYTES = 1 << 12  # a longer word gets a larger buffer
WORD_SUFFIX = b">" + PADDING


def _create_buffer(
    model: EmbeddingModel, capacity: int = NAME_BUFFER_BYTES
) -> kernels.SubwordBuffer:
    return kernels.SubwordBuffer(
        model=model,
        row=np.zeros(1, np.int32),
        vector=np.zeros(round_up_to_lanes(model.word_rows.dim) + LANES, np.float32),
        names=np.empty(capacity + len(PADDING), np.uint8),
        rows=np.empty(capacity, np.int64),
        count=0,
        size=0,
    )


class Subwords:
    def __init__(self, embedder: Embedder) -> None:
        self._normalizer, self._dim = embedder.normalizer, embedder.dim
        self._row_count = embedder.weights.input_row_count
        word_rows = embedder.weights.word_rows
        is_plain = word_rows.precision == "float32" and word_rows.scale_codes is None
        self._plain_word_rows = word_rows.values if is_plain else np.empty(0)
        self._buffers = WorkspacePool(partial(_create_buffer, embedder.kernel_model))

    def list_subwords(self, text: str | bytes, errors: str) -> tuple[list[str], np.ndarray]:
        """Return the word if it is known, then its n-grams that are not pruned, and their rows."""
        word = encode_text(text)
        if self._normalizer and word != END_OF_LINE:
            word = self._normalizer.normalize_text(word + PADDING)[: -len(PADDING)]
        separator = 0 if 0 not in word else min(set(range(256)) - {*word, *b"<>"})
        delimited, buffer = b"<" + word.strip() + WORD_SUFFIX, self._buffers.acquire()
        size = kernels.list_subwords.call_unchecked(buffer.address, delimited, separator)
        if size > NAME_BUFFER_BYTES:
            buffer = _create_buffer(buffer.model, size)
            kernels.list_subwords.call_unchecked(buffer.address, delimited, separator)
        names = str(buffer.names[:size], "utf-8", errors).split(chr(separator))
        names.pop()
        rows = buffer.rows[: len(names)].copy()
        self._buffers.idle.append(buffer)
        return names, rows

    def lookup_ngram_row(self, ngram: str | bytes) -> int:
        """Return the row that `ngram` hashes to, or -1."""
        data, buffer = encode_text(ngram), self._buffers.acquire()
        row = kernels.find_ngram.call_unchecked(buffer.address, data)
        self._buffers.idle.append(buffer)
        return row

    def read_input_row(self, row: int) -> np.ndarray:
        if type(row) is int and 0 <= row < len(self._plain_word_rows):
            return self._plain_word_rows[row].copy()
        if not 0 <= row < self._row_count:
            raise OptionError(f"the input matrix has no row {row}")
        buffer = self._buffers.acquire()
        kernels.read_input_row.call_unchecked(buffer.address, int(row))
        vector = buffer.vector[: self._dim].copy()
        self._buffers.idle.append(buffer)
        return vector
