"""The Huffman tree of hierarchical softmax. Files do not store it, so it must be fastText's."""

from ftkit.kernels.native import I64, I32Matrix, kernel


@kernel
def build_huffman_tree(counts: I64, children: I32Matrix) -> None:
    """Merge the two nodes with the lowest counts until one is left; an inner node wins a tie.

    `children` has shape (leaf_count - 1, 2). `counts` starts with the leaves' counts in descending
    order, and receives the inner nodes'. Inner node i is node `leaf_count + i`; the last is the
    root.
    """
    leaf_count = len(children) + 1
    leaf, inner = leaf_count - 1, leaf_count
    for node in range(leaf_count, 2 * leaf_count - 1):
        counts[node] = 0
        for side in range(2):
            if leaf >= 0 and (inner == node or counts[leaf] < counts[inner]):
                child, leaf = leaf, leaf - 1
            else:
                child, inner = inner, inner + 1
            children[node - leaf_count, side] = child
            counts[node] += counts[child]
