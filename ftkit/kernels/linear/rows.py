"""The linear classifier's weights during training.

A feature has weights only for the labels that it occurs with. If those are many, it has a dense
row. Otherwise it has records of RECORD_SLOTS weights each, so that loops over them have no
data-dependent branches. Every weight is stored multiplied by its feature's scale g.
"""

import math

from ftkit.kernels.linear.terms import SparseRows
from ftkit.kernels.native import F32, I32, I32Matrix, Matrix, Struct, kernel
from ftkit.kernels.vector_ops import add_scaled

# A record is 8 words: AdaGrad's accumulator, g ** 2, RECORD_SLOTS weights and their labels.
ACCUMULATOR, ENERGY, WEIGHTS, LABELS = 0, 1, 2, 5
RECORD_SLOTS, RECORD_WORDS = 3, 8
DENSE = -1  # in place of a feature's record count


class LinearRows(Struct):
    dense: Matrix  # (dense_count, padded_label_count)
    dense_state: Matrix  # (dense_count, 2): ACCUMULATOR and ENERGY
    records: Matrix  # (record_count, RECORD_WORDS)
    record_labels: I32Matrix  # the same memory. An unused slot has the label `label_count`
    term_spans: I32Matrix  # (term_count, 4): the bounds in `term_rows` of dense rows, then records
    term_rows: I32  # followed by LANES readable elements


@kernel
def count_support(label_features: SparseRows, min_counts: F32, sizes: I32) -> None:
    """Count each feature's labels, among those whose count reaches `min_counts[feature]`."""
    for entry in range(len(label_features.columns)):
        feature = label_features.columns[entry]
        sizes[feature] += label_features.values[entry] >= min_counts[feature]


@kernel
def initialize_rows(
    rows: LinearRows,
    label_features: SparseRows,
    min_counts: F32,
    energies: F32,
    locations: I32,
    record_counts: I32,
    cursors: I32,
    centroid_norm: float,
) -> None:
    """Assign labels to record slots, and start each label's weights at its centroid (Rocchio
    1971), scaled to `centroid_norm`. `locations` has each feature's dense row or first record."""
    for label in range(len(label_features.offsets) - 1):
        start, stop = label_features.offsets[label], label_features.offsets[label + 1]
        squared_norm = 1e-30
        for entry in range(start, stop):
            squared_norm += (
                label_features.values[entry] ** 2 * energies[label_features.columns[entry]]
            )
        scale = centroid_norm / math.sqrt(squared_norm)
        for entry in range(start, stop):
            feature, count = label_features.columns[entry], label_features.values[entry]
            weight = scale * count * energies[feature]
            if record_counts[feature] == DENSE:
                rows.dense[locations[feature], label] = weight
            elif count >= min_counts[feature]:
                record, slot = divmod(cursors[feature], RECORD_SLOTS)
                rows.records[locations[feature] + record, WEIGHTS + slot] = weight
                rows.record_labels[locations[feature] + record, LABELS + slot] = label
                cursors[feature] += 1


@kernel
def list_term_rows(
    term_features: SparseRows, locations: I32, record_counts: I32, spans: I32Matrix, out: I32
) -> int:
    """Write `LinearRows.term_spans` and `term_rows`, and return the length of the latter. An empty
    `out` only counts."""
    offsets, size = term_features.offsets, 0
    for term in range(len(spans)):
        features = term_features.columns[offsets[term] : offsets[term + 1]]
        spans[term, 0] = size
        for i in range(len(features)):
            if len(out):
                out[size] = locations[features[i]]
            size += record_counts[features[i]] == DENSE
        spans[term, 1] = spans[term, 2] = size
        for i in range(len(features)):
            record_count = max(record_counts[features[i]], 0)
            for record in range(record_count if len(out) else 0):
                out[size + record] = locations[features[i]] + record
            size += record_count
        spans[term, 3] = size
    return size


@kernel
def add_ngram_rows(rows: LinearRows, spans: I32Matrix, sign: float, out: Matrix) -> None:
    """`out[i] += sign * ` the sum of the rows in `spans[i]`, but for the first: a word's own."""
    for i in range(len(spans)):
        for entry in range(spans[i, 0] + 1, spans[i, 1]):
            add_scaled(out[i], rows.dense[rows.term_rows[entry]], sign)
        for entry in range(spans[i, 2], spans[i, 3]):
            record = rows.term_rows[entry]
            for slot in range(RECORD_SLOTS):
                label = min(rows.record_labels[record, LABELS + slot], len(out[i]) - 1)
                out[i, label] += sign * rows.records[record, WEIGHTS + slot]  # 0 if unused
