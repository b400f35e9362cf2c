"""ftkit's own model format, a safetensors file. docs/file-format.md specifies it."""

import json
import zlib
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any, BinaryIO

import numpy as np
from isal.isal_zlib import crc32, crc32_combine  # the same CRC-32 as zlib's, with SIMD

from ftkit.atomic import preallocate
from ftkit.errors import FtkitError, ModelFileError
from ftkit.model.buckets import Buckets
from ftkit.model.calibration import NO_SLOPES, Calibration
from ftkit.model.decision_parameters import DecisionParameters, HeldOutPredictions
from ftkit.model.sparse_table import SparseTable
from ftkit.model.tables import EmbeddingTable
from ftkit.model.weights import NO_TERM_COUNTS, LinearParameters, Weights
from ftkit.options import load_stored_options
from ftkit.parallel import chunk_slices, map_ordered
from ftkit.tasks import REGRESSION
from ftkit.text.vocabulary import Vocabulary

VERSION = "2"
READABLE_VERSIONS = ("1", "2")
HEADER_PREFIX = b'{"__metadata__":{"format":"ftkit","header_crc":"'
HEADER_CRC_SPAN = slice(8 + len(HEADER_PREFIX), 16 + len(HEADER_PREFIX))
MAX_HEADER_BYTES = 1 << 20
MIN_LAZILY_VERIFIED_BYTES = 100_000_000
WRITE_CHUNK_BYTES = 2 << 20
CHECKSUM_CHUNK_BYTES = 16 << 20
DTYPES = {
    "I64": "int64",
    "U64": "uint64",
    "F32": "float32",
    "U32": "uint32",
    "F16": "float16",
    "U16": "uint16",
    "I8": "int8",
    "U8": "uint8",
}
DTYPE_CODES = {name: code for code, name in DTYPES.items()}
PREDICTION_PREFIXES = ("decisions.top_", "decisions.set_")
DEFLATABLE_ARRAYS = (
    *("entries", "counts", "bucket_gaps", "words.row_sizes", "ngrams.row_sizes"),
    *(prefix + "outcomes" for prefix in PREDICTION_PREFIXES),
)
QUANTIZED_SPARSE_ARRAYS = tuple(
    table + suffix
    for table in ("words", "ngrams")
    for suffix in ("", ".columns", ".centroids", ".scale_codes")
)
MAX_SLOW_DEFLATE_BYTES = 1 << 17  # the default level saves a few percent, in 5 times the time
CHECKPOINT_PREFIX = "training."

type Arrays = dict[str, np.ndarray]
type Json = dict[str, Any]
type Verifier = Callable[[], None]


def matches_magic(head: bytes) -> bool:
    return head[8:].startswith(HEADER_PREFIX[:16]) or head[4:10] == b'\0\0\0\0{"'


# The schema: `Weights` to and from named arrays and the JSON object `model`.


def _serialize(weights: Weights) -> tuple[Arrays, Json]:
    vocabulary, buckets, ngram_rows = weights.vocabulary, weights.buckets, weights.ngram_rows
    arrays = {CHECKPOINT_PREFIX + name: array for name, array in weights.checkpoint_state.items()}
    arrays["entries"] = np.frombuffer(vocabulary.terminated_entries, np.uint8)
    arrays["counts"] = _downcast_integers(vocabulary.counts)
    if (ids := buckets.ids) is not None:
        if not buckets.is_sorted:
            ids, ngram_rows = np.sort(ids), ngram_rows[np.argsort(ids)]
        arrays["bucket_gaps"] = _downcast_integers(np.diff(ids, prepend=0))
    model: Json = {
        "settings": weights.options.get_stored_settings(),
        "words": vocabulary.word_count,
        "tokens": vocabulary.token_count,
        "pruned": buckets.pruned,
        "whole_words": weights.precomposed_words,
        "slice_widths": {},
        "deflated": {},
    }
    tables = {"words": weights.word_rows, "ngrams": ngram_rows, "output": weights.output}
    for name, table in tables.items():
        if table is None:
            continue
        arrays[name] = table.values
        if isinstance(table, SparseTable):
            arrays[f"{name}.row_sizes"] = _downcast_integers(np.diff(table.offsets))
            arrays[f"{name}.columns"] = _downcast_integers(table.columns)
            arrays[f"{name}.centroids"] = table.centroids
        if table.subvector_dim:
            model["slice_widths"][name] = table.subvector_dim
            if name == "words" or table.centroids is not weights.word_rows.centroids:
                arrays[f"{name}.centroids"] = table.centroids
        if table.scale_codes is not None:
            arrays[f"{name}.scale_codes"] = table.scale_codes
            arrays[f"{name}.scales"] = table.scales
    if weights.pooling:
        model["pooling"] = weights.pooling
    if weights.linear:
        model["logit_scale"], model["spread_exponent"], arrays["biases"], slopes = (
            weights.linear.calibration
        )
        if len(slopes):
            arrays["slopes"] = slopes
        arrays["missing_scales"] = weights.linear.missing_scales
        if weights.options.task is REGRESSION:
            model["slope"], model["intercept"] = weights.linear.slope, weights.linear.intercept
        if len(weights.linear.term_counts):
            arrays["term_counts"] = weights.linear.term_counts
    if decisions := weights.decisions:
        model["held_out_examples"] = decisions.example_count
        model["scope_cutoff"] = decisions.scope_cutoff
        if len(decisions.label_thresholds):
            arrays["decisions.label_thresholds"] = decisions.label_thresholds
        all_predictions = decisions.top_predictions, decisions.set_predictions
        for prefix, predictions in zip(PREDICTION_PREFIXES, all_predictions, strict=True):
            if predictions:
                arrays |= {prefix + name: array for name, array in predictions._asdict().items()}
    if not weights.is_float32:  # only then is the vocabulary a large fraction of the file
        sparse_names = QUANTIZED_SPARSE_ARRAYS if weights.linear and weights.is_quantized else ()
        for name in arrays.keys() & {*DEFLATABLE_ARRAYS, *sparse_names}:
            model["deflated"][name] = [DTYPE_CODES[arrays[name].dtype.name], len(arrays[name])]
            level = (
                1 if arrays[name].nbytes > MAX_SLOW_DEFLATE_BYTES else zlib.Z_DEFAULT_COMPRESSION
            )
            arrays[name] = np.frombuffer(zlib.compress(arrays[name].data, level), np.uint8)
    return arrays, model


def _deserialize_decisions(arrays: Arrays, model: Json) -> DecisionParameters | None:
    if "held_out_examples" not in model:
        return None
    top_predictions, set_predictions = (
        HeldOutPredictions(*(arrays[prefix + name] for name in HeldOutPredictions._fields))
        if prefix + "outcomes" in arrays
        else None
        for prefix in PREDICTION_PREFIXES
    )
    return DecisionParameters(
        int(model["held_out_examples"]),
        arrays.get("decisions.label_thresholds", np.empty(0, np.float32)),
        float(model["scope_cutoff"]),
        top_predictions,
        set_predictions,
    )


def _deserialize(arrays: Arrays, model: Json, verifiers: dict[str, Verifier]) -> Weights:
    for name, (code, count) in model["deflated"].items():
        dtype = np.dtype(DTYPES[code])
        inflated = zlib.decompressobj().decompress(arrays[name].data, count * dtype.itemsize + 1)
        arrays[name] = np.frombuffer(inflated, dtype).reshape(count)
    options = load_stored_options(model["settings"])

    def create_table(name: str) -> EmbeddingTable:
        fields: Json = {"verify_checksum": verifiers[name]}
        if f"{name}.scale_codes" in arrays:
            fields["scale_codes"] = arrays[f"{name}.scale_codes"]
            fields["scales"] = arrays[f"{name}.scales"]
        if f"{name}.columns" in arrays:
            verifiers[name]()
            fields["offsets"] = np.append(0, arrays[f"{name}.row_sizes"].cumsum(dtype=np.int64))
            fields["columns"] = arrays[f"{name}.columns"].astype(np.int32)
            fields["is_quantized"] = name in model["deflated"]
            return SparseTable(arrays[name], options.dim, arrays[f"{name}.centroids"], **fields)
        if subvector_dim := model["slice_widths"].get(name):
            centroids = arrays.get(f"{name}.centroids", arrays.get("words.centroids"))
            fields["centroids"] = np.asarray(centroids)
            fields["subvector_dim"] = min(int(subvector_dim), options.dim)
        return EmbeddingTable(arrays[name], options.dim, **fields)

    linear = None
    if options.is_linear:
        scale, exponent = float(model["logit_scale"]), float(model["spread_exponent"])
        slopes = arrays.get("slopes", NO_SLOPES)
        linear = LinearParameters(
            Calibration(scale, exponent, arrays["biases"], slopes),
            arrays["missing_scales"],
            arrays.get("term_counts", NO_TERM_COUNTS),
            slope=float(model.get("slope", 1)),
            intercept=float(model.get("intercept", 0)),
        )
    entries, counts = arrays["entries"].tobytes(), arrays["counts"].astype(np.int64).ravel()
    bucket_ids = arrays["bucket_gaps"].cumsum(dtype=np.int64) if "bucket_gaps" in arrays else None
    return Weights(
        options=options,
        vocabulary=Vocabulary(entries, counts, int(model["words"]), int(model["tokens"])),
        word_rows=create_table("words"),
        ngram_rows=create_table("ngrams"),
        buckets=Buckets(bucket_ids, bool(model["pruned"])),
        output=create_table("output") if "output" in arrays else None,
        precomposed_words=bool(model["whole_words"]),
        checkpoint_state={
            name.removeprefix(CHECKPOINT_PREFIX): array
            for name, array in arrays.items()
            if name.startswith(CHECKPOINT_PREFIX)
        },
        linear=linear,
        decisions=_deserialize_decisions(arrays, model),
        pooling=model.get("pooling", ""),
    )


def _downcast_integers(values: np.ndarray) -> np.ndarray:
    return values.astype(np.min_scalar_type(values.max(initial=0)))


# The container: a header with checksums, then the arrays.


def _split_rows(array: np.ndarray, chunk_bytes: int) -> list[np.ndarray]:
    row_count = chunk_bytes // max(array[:1].nbytes, 1)
    return [array[rows] for rows in chunk_slices(len(array), row_count)]


def _compute_crcs(
    arrays: Sequence[np.ndarray],
    chunk_bytes: int,
    consume: Callable[[memoryview], object] = lambda _: None,
) -> list[str]:
    """Return the CRC-32 of each array's bytes in C order, as 8 hex digits, and pass those bytes to
    `consume`, in order. Uses all cores if an array has several chunks."""

    def process_chunk(item: tuple[int, np.ndarray]) -> tuple[int, memoryview, int]:
        index, chunk = item
        data = np.ascontiguousarray(chunk).reshape(-1).view(np.uint8).data
        return index, data, crc32(data)

    items = [
        (i, chunk) for i, array in enumerate(arrays) for chunk in _split_rows(array, chunk_bytes)
    ]
    crcs, thread_count = [0] * len(arrays), None if len(items) > len(arrays) else 1
    for index, data, crc in map_ordered(process_chunk, items, thread_count):
        consume(data)
        crcs[index] = crc32_combine(crcs[index], crc, len(data))
    return [f"{crc:08x}" for crc in crcs]


def compute_header_crc(header: bytes | bytearray) -> bytes:
    """Return the CRC-32 of all bytes of `header` but for those that store it."""
    return b"%08x" % crc32(header[: HEADER_CRC_SPAN.start] + header[HEADER_CRC_SPAN.stop :])


def _encode_header(arrays: Arrays, model: Json, crcs: list[str]) -> bytearray:
    metadata = {
        "format": "ftkit",
        "header_crc": "0" * 8,
        "version": VERSION,
        "array_crcs": " ".join(crcs),
        "model": json.dumps(model, sort_keys=True),
    }
    header: Json = {"__metadata__": metadata}
    offset = 0
    for name, array in arrays.items():
        offsets = [offset, offset := offset + array.nbytes]
        code = DTYPE_CODES[array.dtype.name]
        header[name] = {"dtype": code, "shape": array.shape, "data_offsets": offsets}
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-(len(text) + 8) % 64)
    encoded = bytearray(len(text).to_bytes(8, "little") + text)
    encoded[HEADER_CRC_SPAN] = compute_header_crc(encoded)
    return encoded


def write_model(weights: Weights, file: BinaryIO) -> None:
    arrays, model = _serialize(weights)
    # Widest elements first, so that every array is aligned without padding.
    names = sorted(arrays, key=lambda name: (-arrays[name].itemsize, -arrays[name].ndim, name))
    encode_header = partial(_encode_header, {name: arrays[name] for name in names}, model)
    compute_crcs = partial(_compute_crcs, [arrays[name] for name in names], WRITE_CHUNK_BYTES)
    if not file.seekable():
        file.write(encode_header(compute_crcs()))
        compute_crcs(file.write)
        return
    # The checksums are computed while the arrays are written. The header's length is constant.
    start = file.tell()
    file.write(encode_header(["0" * 8] * len(names)))
    preallocate(file, sum(array.nbytes for array in arrays.values()))
    crcs, end = compute_crcs(file.write), file.tell()
    file.seek(start)
    file.write(encode_header(crcs))
    file.seek(end)


def _parse_header(data: np.ndarray) -> tuple[Json, Json, np.ndarray]:
    """Verify the header. Return its metadata, its entry for each array, and the bytes after it."""
    end = 8 + int.from_bytes(data[:8].tobytes(), "little")
    if end > MAX_HEADER_BYTES:
        raise ModelFileError(f"its header length, {end - 8:,}, is out of range")
    if end > len(data):
        raise ModelFileError("the file is truncated, inside its header")
    header = data[:end].tobytes()
    if not header[8:].startswith(HEADER_PREFIX):
        raise ModelFileError("its header is damaged, or it is a safetensors file of another kind")
    if header[HEADER_CRC_SPAN] != compute_header_crc(header):
        raise ModelFileError("it is damaged: the header does not match its checksum")
    entries = json.loads(header[8:])
    return entries.pop("__metadata__"), entries, data[end:]


def _split_body(entries: Json, body: np.ndarray) -> Arrays:
    """Return the bytes of each array."""
    size = max(entry["data_offsets"][1] for entry in entries.values())
    if size != len(body):
        problem = "is truncated" if size > len(body) else "has trailing bytes"
        raise ModelFileError(f"the file {problem}: its data is {len(body):,} bytes, not {size:,}")
    return {name: body[slice(*entry["data_offsets"])] for name, entry in entries.items()}


def get_array_sizes(data: np.ndarray) -> dict[str, int]:
    """Return the size in bytes of each array in the file."""
    _, entries, body = _parse_header(data)
    return {name: len(content) for name, content in _split_body(entries, body).items()}


def _verify_crc(content: np.ndarray, expected: str, description: str) -> None:
    if _compute_crcs([content], CHECKSUM_CHUNK_BYTES) != [expected]:
        raise ModelFileError(f"{description} does not match its checksum; the file is damaged")


def _create_verifiers(
    metadata: Json, contents: Arrays, body: np.ndarray, file_name: str
) -> dict[str, Verifier]:
    """Return a function for each array that verifies it, and is free after its first success."""
    if metadata["version"] == "1":  # one checksum covers all arrays
        verify_body = partial(_verify_crc, body, metadata["data_crc"], f"the data of {file_name}")
        return dict.fromkeys(contents, cache(verify_body))
    return {
        name: cache(partial(_verify_crc, contents[name], crc, f"the array '{name}' of {file_name}"))
        for name, crc in zip(contents, metadata["array_crcs"].split(), strict=True)
    }


def read_model(data: np.ndarray, file_name: str) -> Weights:
    """Parse and verify a model. A large file's embedding tables, of which most queries read a few
    rows, are verified on demand by `EmbeddingTable.verify_checksum`."""
    try:
        metadata, entries, body = _parse_header(data)
        if metadata["version"] not in READABLE_VERSIONS:
            raise ModelFileError(f"it has format version {metadata['version']}; upgrade ftkit")
        model, contents = json.loads(metadata["model"]), _split_body(entries, body)
        verifiers = _create_verifiers(metadata, contents, body, file_name)
        if len(data) < MIN_LAZILY_VERIFIED_BYTES:
            deferred = set()
        elif metadata["version"] == "1":
            deferred = set(verifiers)
        elif load_stored_options(model["settings"]).task.is_supervised:
            deferred = {"words", "ngrams"}
        else:
            deferred = {"words", "ngrams", "output"}
        for name in sorted(verifiers.keys() - deferred):
            verifiers[name]()
        arrays = {
            name: contents[name].view(DTYPES[entry["dtype"]]).reshape(entry["shape"])
            for name, entry in entries.items()
        }
        return _deserialize(arrays, model, verifiers)
    except FtkitError:
        raise
    except (LookupError, TypeError, ValueError, AttributeError, OverflowError, zlib.error) as error:
        raise ModelFileError(f"its data does not match its header ({error!r})") from None
