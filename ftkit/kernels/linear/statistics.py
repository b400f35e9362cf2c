"""How often each feature occurs with each label, and the feature weights that follow from it."""

import math

from ftkit.kernels.linear.terms import SparseRows, TermMatrix
from ftkit.kernels.native import F32, I32, Struct, inline, kernel
from ftkit.kernels.native.primitives import get_address, prefetch


class SparseAccumulator(Struct):
    """A dense vector that lists its non-zero indices. All values are zero between uses."""

    values: F32
    indices: I32  # one longer than `values`


@inline
def _accumulate(accumulator: SparseAccumulator, size: int, index: int, value: float) -> int:
    """Add a positive `value`, and return the new number of non-zero indices."""
    accumulator.indices[size] = index
    size += accumulator.values[index] == 0
    accumulator.values[index] += value
    return size


@kernel
def count_label_features(
    label_examples: SparseRows,
    matrix: TermMatrix,
    term_features: SparseRows,
    terms: SparseAccumulator,
    features: SparseAccumulator,
    out: SparseRows,
) -> int:
    """`out = label_examples @ (matrix > 0) @ term_features`, by Gustavson's (1978) algorithm.

    Stops before a row that might not fit, and returns the number of rows written.
    """
    entry = 0
    for label in range(len(label_examples.offsets) - 1):
        if entry + len(features.values) > len(out.columns):
            return label
        term_count = feature_count = 0
        for i in range(label_examples.offsets[label], label_examples.offsets[label + 1]):
            example, weight = label_examples.columns[i], label_examples.values[i]
            for j in range(matrix.offsets[example], matrix.offsets[example + 1]):
                term_count = _accumulate(terms, term_count, matrix.terms[j], weight)
        for i in range(term_count):
            term = terms.indices[i]
            weight, terms.values[term] = terms.values[term], 0
            for j in range(term_features.offsets[term], term_features.offsets[term + 1]):
                feature_count = _accumulate(
                    features, feature_count, term_features.columns[j], weight
                )
        for i in range(feature_count):
            feature = features.indices[i]
            out.columns[entry], out.values[entry] = feature, features.values[feature]
            features.values[feature] = 0
            entry += 1
        out.offsets[label + 1] = entry
    return len(label_examples.offsets) - 1


@kernel
def sum_columns(rows: SparseRows, sums: F32) -> None:
    for entry in range(len(rows.columns)):
        sums[rows.columns[entry]] += rows.values[entry]


@kernel
def compute_divergences(
    label_features: SparseRows, priors: F32, frequencies: F32, smoothing: float, out: F32
) -> None:
    """`out[f] = KL(q || priors)`, with q = (count[:, f] + smoothing * priors) / (frequency +
    smoothing). That equals ln(smoothing / (frequency + smoothing)) plus the sum of
    q * ln(1 + count / (smoothing * prior)), to which labels with no count add nothing."""
    features = label_features.columns
    for feature in range(len(out)):
        out[feature] = 0
    for label in range(len(priors)):
        pseudo_count = smoothing * priors[label]
        for entry in range(label_features.offsets[label], label_features.offsets[label + 1]):
            prefetch(get_address(out[features[min(entry + 16, len(features) - 1)] :]))
            count = label_features.values[entry] + pseudo_count
            out[features[entry]] += count * math.log(count / pseudo_count)
    for feature in range(len(out)):
        total = frequencies[feature] + smoothing
        out[feature] = out[feature] / total + math.log(smoothing / total)
