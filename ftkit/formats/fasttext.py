"""fastText's binary format, which .bin and .ftz files share: the settings, the dictionary, the
input matrix and the output matrix, in that order and little-endian."""

import math
import os
import re
import struct
from collections.abc import Callable
from dataclasses import replace
from typing import Any, BinaryIO

import numpy as np

from ftkit.errors import ModelFileError
from ftkit.kernels import dictionary
from ftkit.kernels.tables import CENTROID_COUNT
from ftkit.model.buckets import Buckets
from ftkit.model.embedder import Embedder
from ftkit.model.tables import EmbeddingTable
from ftkit.model.weights import Weights
from ftkit.options import LOSSES, MODES, Options, load_stored_options
from ftkit.parallel import chunk_slices, map_ordered
from ftkit.tasks import REGRESSION
from ftkit.text.string_array import StringArray
from ftkit.text.vocabulary import Vocabulary, decode_entries

MAGIC = struct.pack("<i", 793712314)
VERSION = 12
SETTINGS = (
    *("dim", "ws", "epoch", "minCount", "neg", "wordNgrams", "loss", "model"),
    *("bucket", "minn", "maxn", "lrUpdateRate", "t"),
)
SETTINGS_LAYOUT = "<12id"
DICTIONARY_LAYOUT = "<3i2q"  # entries, words, labels, tokens, pruned buckets (-1 if not pruned)
DENSE_LAYOUT = "<2q"  # rows, dim
QUANTIZED_LAYOUT = "<?2qi"  # has norms, rows, dim, code bytes
CODEBOOK_LAYOUT = "<4i"  # dim, subvectors, subvector dim, last subvector's dim
MAX_CODE_BYTES = 2**31 - 1
CHUNK_FLOATS = 1 << 19


def matches_magic(head: bytes) -> bool:
    return head.startswith(MAGIC)


def find_fasttext_incompatibility(
    model: Options | Weights, prenormalized: bool = False, may_quantize: bool = True
) -> str | None:
    """Return why fastText's format cannot hold the model with its behavior, or None if it can.

    Every export asks this function. Given `Options`, it checks what is known before training.
    `prenormalized` states that the user normalizes all text before it reaches the model.
    """
    options = model.options if isinstance(model, Weights) else model
    if options.task is REGRESSION:
        return "it is a regression model, which fastText cannot run"
    if options.is_linear:
        return (
            "it is a linear classifier, which fastText cannot run; for one that it can, "
            "train with -format fasttext"
        )
    if options.normalize and not prenormalized:
        return (
            f"fastText cannot apply -normalize {options.normalize} (if you pass all text through "
            "`ftkit normalize`, add -prenormalized)"
        )
    if not isinstance(model, Weights):
        return None
    if model.has_weighted_pooling:
        return f"fastText cannot apply the model's pooling, {model.pooling}"
    is_quantized = _has_shared_codebook(model)
    if model.buckets.pruned and not is_quantized:
        return (
            "fastText reads a pruned model only if all its rows share one product quantizer; "
            "compress the full model again, with -format fasttext"
        )
    if model.buckets.pruned and not may_quantize:
        return "a pruned model is quantized, and gensim needs a dense .bin; name the file .ftz"
    if is_quantized and may_quantize:
        code_bytes = model.word_rows.values.nbytes + model.ngram_rows.values.nbytes
        if code_bytes > MAX_CODE_BYTES:
            return "fastText stores under 2 GiB of codes; raise -dsub or use -cutoff"
    return None


def _has_shared_codebook(weights: Weights) -> bool:
    """Whether fastText's single quantized input matrix can hold both embedding tables."""
    words, ngrams = weights.word_rows, weights.ngram_rows
    return (
        words.precision == ngrams.precision == "pq"
        and (weights.buckets.pruned or len(ngrams) == weights.options.bucket)
        and not weights.precomposed_words
        and words.subvector_dim == ngrams.subvector_dim
        and np.array_equal(words.centroids, ngrams.centroids)
        and np.array_equal(words.scales, ngrams.scales)
    )


class _Cursor:
    """Reads a file sequentially, without copying and never past its end."""

    def __init__(self, data: np.ndarray) -> None:
        self.remaining = data

    def read_array(self, dtype: type, *shape: int) -> np.ndarray:
        if min(shape) < 0 or max(shape) >= 1 << 40:
            raise ModelFileError(f"the array shape {shape} is out of range")
        size = np.dtype(dtype).itemsize * math.prod(shape)
        if (missing := size - len(self.remaining)) > 0:
            raise ModelFileError(f"the file is truncated, by {missing:,} bytes or more")
        content, self.remaining = self.remaining[:size], self.remaining[size:]
        return content.view(dtype).reshape(shape)

    def read_fields(self, layout: str) -> tuple[Any, ...]:
        return struct.unpack(layout, self.read_array(np.uint8, struct.calcsize(layout)).data)


def _read_settings(cursor: _Cursor) -> Options:
    _, version = cursor.read_fields("<2i")
    if version not in (11, VERSION):
        raise ModelFileError(f"it has fastText's format version {version}, not 11 or 12")
    settings = dict(zip(SETTINGS, cursor.read_fields(SETTINGS_LAYOUT), strict=True))
    for name, choices in ("loss", LOSSES), ("model", MODES):
        if not 1 <= settings[name] <= len(choices):
            raise ModelFileError(f"its {name} code, {settings[name]}, is out of range")
        settings[name] = choices[settings[name] - 1]
    is_supervised = settings["model"] == "supervised"
    if version == 11 and is_supervised:
        settings["maxn"] = 0
    if not is_supervised and not settings["bucket"]:  # gensim's way to disable n-grams
        settings |= {"maxn": 0, "wordNgrams": 1}
    return load_stored_options(settings)


def _read_dictionary(cursor: _Cursor) -> tuple[Vocabulary, Buckets]:
    size, word_count, label_count, token_count, pruned_count = cursor.read_fields(DICTIONARY_LAYOUT)
    if min(word_count, label_count) < 0 or size != word_count + label_count:
        raise ModelFileError(
            f"its dictionary declares {size} entries, but {word_count} words and "
            f"{label_count} labels"
        )
    end = -1
    if size * dictionary.ENTRY_TRAILER_BYTES <= len(cursor.remaining):
        entries = StringArray(cursor.remaining, *np.empty((2, size), np.int64))
        counts, entry_types = np.empty(size, np.int64), np.empty(size, np.uint8)
        end = dictionary.read_entries(cursor.remaining, entries.spans, counts, entry_types)
    if end < 0:
        raise ModelFileError("the file is truncated, inside its vocabulary")
    if entry_types[:word_count].any() or (entry_types[word_count:] != 1).any():
        raise ModelFileError("its dictionary does not list all words before all labels")
    cursor.read_array(np.uint8, end)
    vocabulary = Vocabulary(entries.to_terminated_bytes(0), counts, word_count, token_count)
    if pruned_count < 0:
        return vocabulary, Buckets()
    buckets, rows = cursor.read_array(np.int32, pruned_count, 2).T
    is_valid = (rows >= 0) & (rows < pruned_count)
    bucket_ids = np.full(pruned_count, -1, np.int64)  # validation refuses a row that keeps its -1
    bucket_ids[rows[is_valid]] = buckets[is_valid]
    return vocabulary, Buckets(bucket_ids, pruned=True)


def _read_codebook(cursor: _Cursor) -> tuple[int, np.ndarray]:
    """Return the subvector dimension and the centroids."""
    dim, subvector_count, subvector_dim, last_dim = cursor.read_fields(CODEBOOK_LAYOUT)
    total_dim = (subvector_count - 1) * subvector_dim + last_dim
    if not 0 < last_dim <= subvector_dim or total_dim != dim:
        raise ModelFileError(f"its quantizer's subvectors are not a partition of {dim} dimensions")
    return min(subvector_dim, dim), cursor.read_array(np.float32, dim * CENTROID_COUNT)


def _read_table(cursor: _Cursor, is_quantized: bool) -> EmbeddingTable:
    if not is_quantized:
        shape = cursor.read_fields(DENSE_LAYOUT)
        return EmbeddingTable.from_matrix(cursor.read_array(np.float32, *shape))
    has_norms, row_count, dim, code_bytes = cursor.read_fields(QUANTIZED_LAYOUT)
    if row_count < 1 or code_bytes % row_count:
        raise ModelFileError(f"its {code_bytes} code bytes are not a multiple of {row_count} rows")
    codes = cursor.read_array(np.uint8, row_count, code_bytes // row_count)
    subvector_dim, centroids = _read_codebook(cursor)
    table = EmbeddingTable(codes, dim, centroids=centroids, subvector_dim=subvector_dim)
    if not has_norms:
        return table
    scale_codes = cursor.read_array(np.uint8, row_count)
    return replace(table, scale_codes=scale_codes, scales=_read_codebook(cursor)[1])


def _infer_label_prefix(vocabulary: Vocabulary, default: str) -> str:
    """The file does not store -label, so take the labels' common prefix, to its last separator."""
    labels = decode_entries(vocabulary.label_texts)
    common = os.path.commonprefix(labels).split()  # noqa: RUF071 - these are not paths
    if not common or common[0].startswith(default):
        return default
    return (re.match(r".*[\W_]", common[0]) or common)[0]


def read_model(data: np.ndarray) -> Weights:
    cursor = _Cursor(data)
    options = _read_settings(cursor)
    vocabulary, buckets = _read_dictionary(cursor)
    (is_quantized,) = cursor.read_fields("?")
    inputs = _read_table(cursor, is_quantized)
    output = _read_table(cursor, cursor.read_fields("?")[0] and is_quantized)
    if options.task.is_supervised and vocabulary.label_count:
        options = replace(options, label=_infer_label_prefix(vocabulary, options.label))
    return Weights(
        options=options,
        vocabulary=vocabulary,
        word_rows=inputs[: vocabulary.word_count],
        ngram_rows=inputs[vocabulary.word_count :],
        buckets=buckets,
        output=output if len(output) or options.task.is_supervised else None,
    )


def _write_dense(
    file: BinaryIO, row_count: int, dim: int, read_rows: Callable[[slice], np.ndarray]
) -> None:
    file.write(struct.pack(DENSE_LAYOUT, row_count, dim))
    for chunk in map_ordered(read_rows, chunk_slices(row_count, CHUNK_FLOATS // dim)):
        file.write(chunk.data)


def _write_codebook(file: BinaryIO, dim: int, subvector_dim: int, centroids: np.ndarray) -> None:
    subvector_count, last_dim = -(-dim // subvector_dim), dim % subvector_dim or subvector_dim
    file.write(struct.pack(CODEBOOK_LAYOUT, dim, subvector_count, subvector_dim, last_dim))
    file.write(centroids.astype(np.float32).data)


def _write_quantized(file: BinaryIO, *tables: EmbeddingTable) -> None:
    """Write the rows of `tables`, which share a codebook, as one matrix."""
    first, row_count = tables[0], sum(map(len, tables))
    has_norms, code_bytes = first.scale_codes is not None, row_count * first.values.shape[1]
    file.write(struct.pack(QUANTIZED_LAYOUT, has_norms, row_count, first.dim, code_bytes))
    file.writelines(table.values.tobytes() for table in tables)
    _write_codebook(file, first.dim, first.subvector_dim, first.centroids)
    if has_norms:
        file.writelines(np.asarray(table.scale_codes).tobytes() for table in tables)
        _write_codebook(file, 1, 1, first.scales)


def _write_dense_input(file: BinaryIO, weights: Weights) -> None:
    embedder, word_count = Embedder(weights), weights.vocabulary.word_count

    def read_rows(rows: slice) -> np.ndarray:
        chunk = weights.read_input(rows)
        if weights.precomposed_words and rows.start < word_count:  # fastText adds the n-grams
            word_ids = np.arange(rows.start, min(rows.stop, word_count))
            chunk[: len(word_ids)] = embedder.solve_word_rows(word_ids, chunk[: len(word_ids)])
        return chunk

    _write_dense(file, weights.input_row_count, weights.dim, read_rows)


def _write_dictionary(file: BinaryIO, weights: Weights) -> None:
    vocabulary, buckets = weights.vocabulary, weights.buckets
    bucket_ids = buckets.get_bucket_ids(len(weights.ngram_rows)) if buckets.pruned else np.empty(0)
    sizes = len(vocabulary), vocabulary.word_count, vocabulary.label_count, vocabulary.token_count
    file.write(struct.pack(DICTIONARY_LAYOUT, *sizes, len(bucket_ids) if buckets.pruned else -1))
    size = len(vocabulary.terminated_entries) + 9 * len(vocabulary)  # an int64 count, a type byte
    entries = np.empty(size + 8, np.uint8)  # the kernel stores 8 bytes at a time
    dictionary.write_entries(
        vocabulary.entries.spans, vocabulary.counts, vocabulary.word_count, entries
    )
    file.write(entries[:size].data)
    file.write(np.column_stack([bucket_ids, np.arange(len(bucket_ids))]).astype(np.int32).tobytes())


def _drop_unused_buckets(weights: Weights) -> Weights:
    """The format stores a row for every bucket, even if no feature is hashed."""
    options = weights.options
    if options.maxn or (options.task.is_supervised and options.wordNgrams > 1):
        return weights
    return replace(
        weights,
        options=replace(options, bucket=0, wordNgrams=min(options.wordNgrams, 1)),
        ngram_rows=weights.ngram_rows[:0],
        buckets=Buckets(),
    )


def write_model(weights: Weights, file: BinaryIO, may_quantize: bool = True) -> None:
    """Write a model that `find_fasttext_incompatibility` accepts."""
    is_quantized = may_quantize and _has_shared_codebook(weights)
    if not is_quantized:
        weights = _drop_unused_buckets(weights)
    options, output, dim = weights.options, weights.output, weights.dim
    settings = options.get_stored_settings()
    settings |= {"loss": options.loss_type, "model": MODES.index(options.model) + 1}
    file.write(MAGIC + struct.pack("<i", VERSION))
    file.write(struct.pack(SETTINGS_LAYOUT, *(settings[name] for name in SETTINGS)))
    _write_dictionary(file, weights)

    file.write(bytes([is_quantized]))
    if is_quantized:
        _write_quantized(file, weights.word_rows, weights.ngram_rows)
    else:
        _write_dense_input(file, weights)

    file.write(bytes([is_quantized and output is not None and output.precision == "pq"]))
    if output is None:  # word vectors do not need it, but gensim checks its shape
        row_count = 0 if is_quantized else weights.vocabulary.word_count
        zeros = np.zeros((CHUNK_FLOATS // dim, dim), np.float32)
        _write_dense(file, row_count, dim, lambda rows: zeros[: rows.stop - rows.start])
    elif is_quantized and output.precision == "pq":
        _write_quantized(file, output)
    else:
        _write_dense(file, len(output), dim, output.read_rows)
