"""The result of a batch of top-k queries, for labels or for neighbors."""

from typing import NamedTuple

import numpy as np


class Ranked(NamedTuple):
    """Arrays of shape (query_count, k), best first. An unused entry has id -1 and score 0."""

    ids: np.ndarray
    scores: np.ndarray

    @classmethod
    def create_empty(cls, query_count: int, k: int) -> Ranked:
        shape = query_count, k
        return cls(np.full(shape, -1, np.int32), np.zeros(shape, np.float32))

    @classmethod
    def from_scores(
        cls, scores: np.ndarray, k: int, has_features: np.ndarray, threshold: float = 0
    ) -> Ranked:
        """Rank the top `k` columns that reach `threshold`, in each row that `has_features`."""
        order = (
            scores.argmax(axis=1)[:, None] if k == 1 else np.argsort(-scores, kind="stable")[:, :k]
        )
        top_scores = np.take_along_axis(scores, order, axis=1)
        is_kept = has_features[:, None] & (top_scores >= threshold)
        return cls(np.where(is_kept, order, -1).astype(np.int32), top_scores * is_kept)

    @classmethod
    def from_entries(
        cls, query_count: int, rows: np.ndarray, ids: np.ndarray, scores: np.ndarray
    ) -> Ranked:
        """Rank entries that are sorted by row. k is the largest count in a row, and at least 1."""
        order = np.lexsort((-scores, rows))
        columns = np.arange(len(rows)) - rows.searchsorted(rows)
        ranked = cls.create_empty(query_count, columns.max(initial=0) + 1)
        ranked.ids[rows, columns], ranked.scores[rows, columns] = ids[order], scores[order]
        return ranked

    def select_entries(self, is_kept: np.ndarray) -> Ranked:
        """Mark the other entries as unused. In each row, the kept entries must be a prefix."""
        return Ranked(np.where(is_kept, self.ids, -1), np.where(is_kept, self.scores, 0))
