"""The Huffman tree against fastText's."""

import numpy as np

from ftkit.model.tree import build_tree_parents


def test_paths_equal_fasttexts():
    parents, paths = build_tree_parents(np.array([5, 4, 3, 3, 1])), []
    for edge in parents[:5].tolist():
        paths.append([])
        while edge >= 0:
            paths[-1].append(divmod(edge, 2))
            edge = parents[5 + edge // 2]
    assert paths == [
        [(2, 1), (3, 1)],
        [(2, 0), (3, 1)],
        [(1, 0), (3, 0)],
        [(0, 1), (1, 1), (3, 0)],
        [(0, 0), (1, 1), (3, 0)],
    ]
