"""From a text's vector to the probabilities of its labels. With logits = output @ vector, or
the calibrated vector in a linear classifier:

softmax: p = softmax(logits)
ova, ns: p = sigmoid(logits)
hs:      p(leaf) = product over its path of sigmoid(+logit) offset a right turn, or sigmoid(-logit)
"""

import math

from ftkit.kernels.embed import embed_text
from ftkit.kernels.matmul import FULL_BAND, accumulate_matmul
from ftkit.kernels.native import (
    F32,
    F64,
    I32,
    I64,
    LANES,
    U8,
    I32Matrix,
    Matrix,
    Struct,
    inline,
    kernel,
    noinline,
)
from ftkit.kernels.native.primitives import lane_max, lane_sum, load, maximum, splat, store
from ftkit.kernels.prefetch import PrefetchQueue
from ftkit.kernels.token_cache import EmbeddingWorkspace
from ftkit.kernels.tokenizer import PADDING_BYTES, Spans, get_span
from ftkit.kernels.top_k import (
    MAX_HEAP_K,
    MIN_KEY,
    heap_push_pop,
    insertion_sort,
    pack_key,
    select_top_keys,
    unpack_id,
    unpack_score,
)
from ftkit.kernels.vector_ops import (
    add_scaled,
    apply_softmax,
    copy_unpadded,
    dot,
    exp,
    fill,
    set_scaled,
    sigmoid,
)
from ftkit.tasks import Loss

MAX_EXHAUSTIVE_TREE_LABELS = 512  # up to here, scoring every node is as fast as searching


class PredictionWorkspace(Struct):
    """A classifier's output layer, and one thread's scratch space for it."""

    embedding: EmbeddingWorkspace
    loss: int
    label_count: int
    rows: Matrix  # (label_count, padded_dim): the output matrix
    columns: Matrix  # (dim, padded_label_count): its transpose
    biases: F32  # with the next three, a linear classifier's `Calibration`; else empty
    slopes: F32
    logit_scale: float
    spread_exponent: float
    children: I32Matrix  # (label_count - 1, 2), under hs
    identity_indices: I32  # 0, 1, 2, ...
    prefetch_queue: PrefetchQueue
    hidden: Matrix  # (batch_size, padded_dim)
    feature_counts: I64  # (batch_size,)
    scores: Matrix  # (batch_size, padded_label_count)
    nodes: F32  # (3 * padded_label_count,)
    keys: I64  # (2 * label_count + RADIX_COUNTER_COUNT,)
    best_labels: I64  # the result of `predict_one`
    best_probabilities: F64


@inline
def _compute_leaf_probabilities(workspace: PredictionWorkspace, scores: F32) -> None:
    """Replace the inner nodes' logits by the leaves' probabilities."""
    leaf_count, node_probabilities, children = (
        workspace.label_count,
        workspace.nodes,
        workspace.children,
    )
    left = node_probabilities[2 * len(scores) :]
    for offset in range(0, len(scores), LANES):
        odds = exp(0 - load(scores, offset))
        store(scores, offset, 1 / (1 + odds))
        store(left, offset, odds / (1 + odds))  # 1 - p would round small values to 0
    node_probabilities[2 * leaf_count - 2] = 1
    for inner in range(leaf_count - 2, -1, -1):
        probability = node_probabilities[leaf_count + inner]
        node_probabilities[children[inner, 0]] = probability * left[inner]
        node_probabilities[children[inner, 1]] = probability * scores[inner]
    set_scaled(scores, node_probabilities, 1)


@inline
def _calibrate(workspace: PredictionWorkspace, scores: F32, logits: F32) -> None:
    """Apply `model.calibration.Calibration` to zero-padded `scores`."""
    if len(workspace.slopes):
        for offset in range(0, len(scores), LANES):
            score = load(scores, offset)
            factor = load(workspace.slopes, offset) / (1 + maximum(score, 0 - score))
            store(logits, offset, factor * score + load(workspace.biases, offset))
    else:
        top = total = splat(0)
        for offset in range(0, len(scores), LANES):
            top, total = maximum(load(scores, offset), top), total + load(scores, offset)
        spread = 1 + lane_max(top) - lane_sum(total) / workspace.label_count
        set_scaled(logits, scores, workspace.logit_scale * spread**workspace.spread_exponent)
        add_scaled(logits, workspace.biases, 1 / (spread * spread))


@noinline
def _compute_probabilities(workspace: PredictionWorkspace, count: int) -> None:
    """Turn the first `count` hidden vectors into rows of probabilities."""
    for i in range(count):
        fill(workspace.scores[i], 0)
        if len(workspace.biases):
            _calibrate(workspace, workspace.hidden[i], workspace.scores[i])
    texts, dims = (
        workspace.identity_indices[:count],
        workspace.identity_indices[: len(workspace.columns)],
    )
    accumulate_matmul(
        workspace.scores,
        texts,
        workspace.hidden,
        workspace.columns,
        dims,
        workspace.prefetch_queue,
        FULL_BAND,
    )
    for i in range(count):
        scores = workspace.scores[i]
        if workspace.loss == Loss.SOFTMAX:
            apply_softmax(scores, workspace.label_count)
        elif workspace.loss == Loss.HS:
            _compute_leaf_probabilities(workspace, scores)
        else:
            for offset in range(0, len(scores), LANES):
                store(scores, offset, sigmoid(load(scores, offset)))


@noinline
def _search_tree(workspace: PredictionWorkspace, hidden: F32, k: int, threshold: float) -> int:
    """Branch and bound: depth first, skipping subtrees that cannot reach the top `k`."""
    leaf_count, heap, stack = workspace.label_count, workspace.keys[:k], workspace.keys[k:]
    for i in range(k):
        heap[i] = MIN_KEY
    stack[0] = pack_key(1, 2 * leaf_count - 2)
    depth, found = 1, 0
    while depth:
        depth -= 1
        node, probability = unpack_id(stack[depth]), unpack_score(stack[depth])
        if not probability >= max(threshold, unpack_score(heap[0])):
            continue
        if node < leaf_count:
            heap_push_pop(heap, stack[depth])
            found += 1
            continue
        score = dot(workspace.rows[node - leaf_count], hidden)
        likelier_side, odds = int(score > 0), math.exp(-abs(score))
        children = workspace.children[node - leaf_count]
        stack[depth] = pack_key(probability * odds / (1 + odds), children[1 - likelier_side])
        stack[depth + 1] = pack_key(probability / (1 + odds), children[likelier_side])
        depth += 2
    insertion_sort(heap)
    return min(found, k)


@inline
def _uses_tree_search(workspace: PredictionWorkspace, k: int) -> bool:
    return (
        workspace.loss == Loss.HS
        and workspace.label_count > MAX_EXHAUSTIVE_TREE_LABELS
        and k <= MAX_HEAP_K
    )


@noinline
def _select_top_labels(
    workspace: PredictionWorkspace, i: int, threshold: float, labels: I32, probabilities: F32
) -> int:
    """Write and count the top labels of the batch's text `i`. Without features, it has none."""
    if workspace.feature_counts[i] == 0:
        return 0
    if _uses_tree_search(workspace, len(labels)):
        count = _search_tree(workspace, workspace.hidden[i], len(labels), threshold)
    else:
        count = select_top_keys(
            workspace.scores[i][: workspace.label_count], len(labels), threshold, workspace.keys
        )
    for rank in range(count):
        labels[rank], probabilities[rank] = (
            unpack_id(workspace.keys[rank]),
            unpack_score(workspace.keys[rank]),
        )
    return count


@inline
def _embed_batch(workspace: PredictionWorkspace, texts: Spans, first: int) -> int:
    count = min(len(workspace.hidden), len(texts.starts) - first)
    for i in range(count):
        workspace.feature_counts[i] = embed_text(
            workspace.embedding, get_span(texts, first + i), workspace.hidden[i]
        )
    return count


@kernel
def predict_one(workspace: PredictionWorkspace, text: U8, k: int, threshold: float) -> int:
    """Store the top labels in the workspace, and count them. `text` includes its padding."""
    workspace.feature_counts[0] = embed_text(
        workspace.embedding, text[: len(text) - PADDING_BYTES], workspace.hidden[0]
    )
    if not _uses_tree_search(workspace, k):
        _compute_probabilities(workspace, 1)
    return _select_top_labels(
        workspace, 0, threshold, workspace.best_labels[:k], workspace.best_probabilities
    )


@kernel
def predict_texts(
    workspace: PredictionWorkspace,
    texts: Spans,
    threshold: float,
    labels: I32Matrix,
    probabilities: Matrix,
    raw_scores: F32,
) -> None:
    """Write each text's top labels to arrays of shape (text_count, k). Unused entries are kept.

    `raw_scores` is empty, or receives the uncalibrated score of a linear classifier's top label.
    """
    for first in range(0, len(labels), len(workspace.hidden)):
        count = _embed_batch(workspace, texts, first)
        if not _uses_tree_search(workspace, len(labels[0])):
            _compute_probabilities(workspace, count)
        for i in range(count):
            _select_top_labels(workspace, i, threshold, labels[first + i], probabilities[first + i])
            if len(raw_scores):
                raw_scores[first + i] = workspace.hidden[i][max(labels[first + i][0], 0)]


@kernel
def score_texts(workspace: PredictionWorkspace, texts: Spans, probabilities: Matrix) -> None:
    """Write every label's probability. The row of a text with no features is not changed."""
    for first in range(0, len(probabilities), len(workspace.hidden)):
        count = _embed_batch(workspace, texts, first)
        _compute_probabilities(workspace, count)
        for i in range(count):
            if workspace.feature_counts[i]:
                copy_unpadded(probabilities[first + i], workspace.scores[i])
