"""A character n-gram language model of a vocabulary's spelling."""

import numpy as np

ORDER = 4  # a character and the three before it
SLOT_COUNT = 1 << 21  # of the hashed count table
SMOOTHING = 10  # pseudo-count of the next shorter context
WORD_SEPARATOR = "\0" * (ORDER - 1)


def _hash_character_ngrams(words: list[str]) -> np.ndarray:
    """Row n has the slot of the n characters that end at each index of the joined words."""
    text = WORD_SEPARATOR + WORD_SEPARATOR.join(words) + "\0"
    code_points = np.frombuffer(text.encode("utf-32-le", "surrogatepass"), np.uint32)
    hashes = np.zeros((ORDER + 1, len(code_points)), np.uint32)
    for n in range(ORDER):
        hashes[n + 1] = (np.roll(hashes[n], 1) + code_points + 1) * np.uint32(2654435761)
    return hashes // ((1 << 32) // SLOT_COUNT)


class CharacterLanguageModel:
    """p(c | context) = (count(context + c) + SMOOTHING * p(c | shorter context))
    / (count(context) + SMOOTHING), which is Dirichlet smoothing."""

    def __init__(self, words: list[str]) -> None:
        slots = _hash_character_ngrams(words).ravel()
        self._counts = np.bincount(slots, minlength=SLOT_COUNT).astype(np.float32)

    def compute_log_probability(self, word: str) -> float:
        counts, probabilities = self._counts[_hash_character_ngrams([word])], np.float32(1 / 64)
        start = len(WORD_SEPARATOR)
        for n in range(ORDER):
            ngram_counts, context_counts = counts[n + 1, start:], counts[n, start - 1 : -1]
            probabilities = (ngram_counts + SMOOTHING * probabilities) / (
                context_counts + SMOOTHING
            )
        return float(np.log(probabilities).sum())
