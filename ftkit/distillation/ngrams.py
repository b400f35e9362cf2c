"""Fit character n-gram rows, which give unknown words their vectors, to words and their typos."""

import random
from dataclasses import replace

import numpy as np

from ftkit.compression.sparse import build_ngram_matrix
from ftkit.model.buckets import Buckets, list_character_buckets
from ftkit.model.csr_matrix import solve_ridge
from ftkit.model.tables import EmbeddingTable
from ftkit.model.weights import Weights
from ftkit.text.string_array import StringArray
from ftkit.text.vocabulary import decode_entries

ROWS_PER_WORD = 0.85
MIN_ROW_LIMIT = 5000
TYPOS_PER_WORD = 3
FREQUENCY_EXPONENT = 0.75  # of the probability that a typo is drawn for a word
MIN_TYPO_LENGTH = 3
L2_PENALTY = 4.0  # in units of a mean squared coefficient
CG_ITERATIONS = 8
GAIN = 1.3  # regression shrinks the vectors, which would make unknown names count too little


def add_typo(word: str, alphabet: str, rng: random.Random) -> str:
    """Delete, replace or insert a character, or swap two. `word` has at least two."""
    index, character = rng.randrange(len(word)), rng.choice(alphabet)
    head, tail = word[:index], word[index + 1 :]
    swapped = tail[0] + word[index] + tail[1:] if tail else character
    return head + rng.choice([tail, character + tail, character + word[index] + tail, swapped])


def _generate_typos(weights: Weights) -> tuple[list[str], list[int]]:
    """Return misspellings, and the ids of the words that they stand for."""
    words, rng = decode_entries(weights.vocabulary.word_texts), random.Random(0)
    ids = [i for i, word in enumerate(words) if len(word) >= MIN_TYPO_LENGTH and word.isalpha()]
    if not ids:
        return [], []
    probabilities = (weights.vocabulary.counts[ids] ** FREQUENCY_EXPONENT).tolist()
    ids = rng.choices(ids, probabilities, k=TYPOS_PER_WORD * len(ids))
    # Another word supplies the wrong character, so that it is in a script of the corpus.
    return [add_typo(words[i], words[rng.choice(ids)], rng) for i in ids], ids


def fit_ngram_rows(weights: Weights) -> Weights:
    """Return `weights`, which has only word rows, with rows for the most used n-grams."""
    words = weights.vocabulary.word_texts
    typos, word_ids = _generate_typos(weights)
    spellings = StringArray.from_strings([*words, *typos])
    uses = np.bincount(list_character_buckets(weights.hashing, spellings)[1], minlength=1)
    limit = min(max(int(ROWS_PER_WORD * len(words)), MIN_ROW_LIMIT), int(np.count_nonzero(uses)))
    bucket_ids = np.sort(np.argsort(-uses, kind="stable")[:limit])
    rows = EmbeddingTable.from_matrix(np.zeros((limit, weights.dim), np.float32))
    weights = replace(weights, buckets=Buckets(bucket_ids), ngram_rows=rows)
    matrix = build_ngram_matrix(weights, spellings)
    targets = weights.word_rows.read_rows(np.array([*range(len(words)), *word_ids]))
    penalty = L2_PENALTY * float((matrix.values**2).mean())
    rows.values[:] = GAIN * solve_ridge(matrix, targets, penalty, CG_ITERATIONS)
    return weights
