"""The summary of a model file that `ftkit info` prints."""

import os
from collections import Counter
from typing import Any

import numpy as np

from ftkit import formats
from ftkit.atomic import StrPath
from ftkit.errors import ModelFileError
from ftkit.formats import fasttext, safetensors
from ftkit.model.weights import Weights
from ftkit.text.vocabulary import decode_entries

ARRAY_SECTIONS = {"entries": "vocabulary", "counts": "vocabulary", "bucket_gaps": "bucket index"}
SAMPLE_SIZE = 8


def _compute_section_sizes(data: np.ndarray, format: str, weights: Weights) -> dict[str, int]:
    sizes: Counter[str] = Counter()
    if format == "ftkit":
        for name, size in safetensors.get_array_sizes(data).items():
            sizes[ARRAY_SECTIONS.get(name, name.split(".")[0])] += size
    elif format == "fasttext":
        sizes["words"] = weights.word_rows.nbytes
        sizes["output"] = weights.output.nbytes if weights.output else 0
        sizes["ngrams"] = weights.ngram_rows.nbytes - weights.ngram_rows.centroids.nbytes  # shared
        sizes["vocabulary and index"] = len(data) - sizes.total()
    return {**sizes, "total": len(data)}


def describe_model(path: StrPath, verify: bool = False) -> dict[str, Any]:
    data, name = formats.read_model_bytes(path), os.fspath(path)
    format, weights = formats.detect_format(data), formats.parse_model(data, name)
    if verify:
        if format != "ftkit":
            raise ModelFileError(f"{name} is well formed, but its format has no checksum to verify")
        weights.verify_checksums()
    vocabulary, settings = weights.vocabulary, weights.options.get_stored_settings()
    stored_names = {"ftkit": settings, "fasttext": (*fasttext.SETTINGS, "label"), "vec": ["dim"]}
    precisions = dict.fromkeys([weights.word_rows.precision, weights.ngram_rows.precision])
    return {
        "format": format,
        "model": settings["model"],
        "task": weights.options.task.name,
        **({"checksum": "ok"} if verify else {}),
        "words": vocabulary.word_count,
        "labels": vocabulary.label_count,
        "tokens": vocabulary.token_count,
        "ngram_rows": len(weights.ngram_rows),
        "pruned": weights.buckets.pruned,
        **({"pooling": weights.pooling} if weights.pooling else {}),
        "precision": "/".join(precisions),
        "commonest_words": decode_entries(vocabulary.word_texts[:SAMPLE_SIZE]),
        "commonest_labels": decode_entries(vocabulary.label_texts[:SAMPLE_SIZE]),
        "settings": {key: settings[key] for key in stored_names[format]},
        "bytes": _compute_section_sizes(data, format, weights),
    }
