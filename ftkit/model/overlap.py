"""Confirm near-duplicates by the word bigrams that their texts share.

A sentence vector ignores word order, and nearly ignores "not", signs and unknown words. So two
short texts with opposite meanings can have the cosine 1.
"""

import hashlib
import re
import unicodedata
from collections import defaultdict, deque
from collections.abc import Callable
from functools import partial
from itertools import pairwise
from zlib import crc32

import numpy as np

from ftkit.model.duplicates import Duplicates
from ftkit.model.text_index import MAX_THRESHOLD
from ftkit.options.search import DuplicateOptions
from ftkit.text.string_array import compile_label_pattern, decode_text, encode_text

# A number with its sign, a word, or a symbol other than sentence punctuation, quotes and dashes.
TOKEN = re.compile(r"""(?<!\w)[-.]\d+|\w+|[^\s.,;:!?'"()\[\]¡¿«»\u2010-\u2027\u3001-\u3011-]""")
SKETCH_SIZE = 256  # the Jaccard index is exact up to this many bigrams, and then an estimate
MAX_CANDIDATES = 8  # for one record, so that records from one template take linear time

# map_texts(indices, function) returns function(text) by index, for the texts that can be read.
type TextMapper = Callable[[np.ndarray, Callable[[bytes], bytes]], dict[int, bytes]]


def _compute_digest(text: bytes) -> bytes:
    return hashlib.blake2b(text, digest_size=16).digest()


def compute_sketch(data: bytes, label_pattern: re.Pattern[str]) -> bytes:
    """Return the smallest hashes of a text's word bigrams (Broder, 1997), as uint32."""
    text = unicodedata.normalize("NFKC", label_pattern.sub("", decode_text(data))).casefold()
    tokens = map(encode_text, ["", *(TOKEN.findall(text) or text.split()), ""])
    hashes = set(map(crc32, map(b" ".join, pairwise(tokens))))
    return np.array(sorted(hashes)[:SKETCH_SIZE], np.uint32).tobytes()


def estimate_overlap(*sketches: bytes) -> float:
    """Return the Jaccard index of the bigrams of two texts."""
    first, second = (set(memoryview(sketch).cast("I")) for sketch in sketches)
    sample = sorted(first | second)[:SKETCH_SIZE]
    return len((first & second).intersection(sample)) / len(sample)


def confirm_duplicates(
    duplicates: Duplicates,
    vectors: np.ndarray,
    options: DuplicateOptions,
    reference_count: int | None,
    label_prefix: str,
    map_texts: TextMapper,
) -> None:
    """Undo, in place, each match of `find_duplicates` that is below `options.min_overlap`.

    Such a record may still match a reference record with the same bigrams or, without a reference
    corpus, an earlier record whose match was undone.
    """
    if not (min_overlap := options.min_overlap):
        return
    kept_indices, cosines, _ = duplicates
    offset, threshold = reference_count or 0, min(options.threshold, MAX_THRESHOLD)
    (rows,) = np.nonzero(kept_indices >= 0)
    pairs = np.stack([rows + offset, kept_indices[rows]], axis=1)
    digests = map_texts(pairs, _compute_digest)  # most duplicates are copies, which need no sketch
    pairs = pairs[[b in digests and digests[a] != digests[b] for a, b in pairs.tolist()]]
    sketch_text = partial(compute_sketch, label_pattern=compile_label_pattern(label_prefix))
    sketches = map_texts(pairs, sketch_text)
    pairs = pairs[
        [estimate_overlap(sketches[a], sketches[b]) < min_overlap for a, b in pairs.tolist()]
    ]
    reference_sketches = map_texts(np.arange(offset if len(pairs) else 0), sketch_text)
    sketches |= reference_sketches
    index_by_sketch = {sketch: index for index, sketch in reversed(reference_sketches.items())}
    recent_indices = defaultdict[int, deque[int]](partial(deque, maxlen=MAX_CANDIDATES))
    for index, first_match in pairs.tolist():
        row, sketch = index - offset, sketches[index]
        kept_indices[row], cosines[row] = -1, 0
        candidates = [index_by_sketch[sketch]] if sketch in index_by_sketch else []
        for candidate in *candidates, *recent_indices[first_match]:
            if (
                estimate_overlap(sketch, sketches[candidate]) >= min_overlap
                and (cosine := vectors[index] @ vectors[candidate]) >= threshold
            ):
                kept_indices[row], cosines[row] = candidate, min(cosine, 1)
                break
        if reference_count is None:
            index_by_sketch[sketch] = int(kept_indices[row]) if cosines[row] else index
            if not cosines[row]:
                recent_indices[first_match].append(index)
