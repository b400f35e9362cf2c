"""A cache for per-word queries, in which most words recur."""

from collections.abc import Callable


class BoundedCache[Value](dict[str, Value]):
    """Computes missing values, and is cleared when full. LRU order would cost more than a hit."""

    def __init__(self, compute_value: Callable[[str], Value], max_size: int) -> None:
        self._compute_value, self._max_size = compute_value, max_size

    def __missing__(self, key: str) -> Value:
        if len(self) >= self._max_size:
            self.clear()
        value = self[key] = self._compute_value(key)
        return value
