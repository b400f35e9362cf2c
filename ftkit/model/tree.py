"""The Huffman tree of hierarchical softmax (Morin and Bengio 2005, Mikolov et al. 2013)."""

from collections.abc import Iterator

import numpy as np

from ftkit.kernels.huffman import build_huffman_tree


def build_tree_children(counts: np.ndarray) -> np.ndarray:
    """Return the left and right child of each inner node. Nodes below `len(counts)` are leaves."""
    children = np.empty((len(counts) - 1, 2), np.int32)
    build_huffman_tree(np.pad(counts.astype(np.int64), (0, len(children))), children)
    return children


def build_tree_parents(counts: np.ndarray) -> np.ndarray:
    """Return `2 * parent_row + side` for each node, and -1 for the root."""
    parents = np.full(2 * len(counts) - 1, -1, np.int32)
    parents[build_tree_children(counts).ravel()] = np.arange(len(parents) - 1)
    return parents


def iterate_tree_levels(
    parents: np.ndarray, leaves: np.ndarray
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Walk from `leaves` to the root. Each step yields the indices into `leaves` of the paths
    that continue, and their entries of `parents`."""
    leaf_count = (len(parents) + 1) // 2
    indices, edges = np.arange(len(leaves)), parents[leaves]
    while (continues := edges >= 0).any():
        indices, edges = indices[continues], edges[continues]
        yield indices, edges
        edges = parents[leaf_count + (edges >> 1)]
