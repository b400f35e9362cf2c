"""Vectors for misspelled words, by a noisy-channel model over the words one edit away."""

from collections import Counter

import numpy as np

from ftkit.errors import OptionError
from ftkit.model.character_model import CharacterLanguageModel
from ftkit.model.embedder import Embedder, Strings
from ftkit.model.index import normalize_rows
from ftkit.text.string_array import StringArray, decode_text
from ftkit.text.vocabulary import END_OF_LINE, decode_entries, unique_with_inverse

MIN_LENGTH, MAX_LENGTH = 3, 40  # a shorter word is one edit from too many others
MAX_ALPHABET_SIZE = 64
LANGUAGE_MODEL_WORDS = 100_000  # the most frequent
INVERSE_TEMPERATURE = 3  # candidates are weighted by their likelihood to this power
WRONG_CHARACTER_ODDS = 1 / 20  # of one given wrong character, against an omission or a swap
PRIOR_LOG_ODDS = -9  # of a typo, against a rare word with an equally probable spelling
COSINE_WEIGHT = 8  # log-odds added for each unit of cosine between the word and the candidates
LOG_ODDS_RANGE = 10  # over which the correction's weight rises from 0 to 1


class TypoCorrector:
    def __init__(self, embedder: Embedder) -> None:
        self._embedder, self._vocabulary = embedder, embedder.weights.vocabulary
        self._alphabets: dict[frozenset[int], list[str]] = {}
        words = decode_entries(self._vocabulary.word_texts[:LANGUAGE_MODEL_WORDS])
        self._language_model = CharacterLanguageModel(words)
        self._characters = [character for character, _ in Counter("".join(words)).most_common()]
        self._frequencies = self._vocabulary.estimate_frequencies()

    def _get_alphabet(self, word: str) -> list[str]:
        """Return the vocabulary's most frequent characters in the scripts of `word`."""
        scripts = frozenset(map(_get_script, word))
        if scripts not in self._alphabets:
            alphabet = [c for c in self._characters if _get_script(c) in scripts]
            self._alphabets[scripts] = alphabet[:MAX_ALPHABET_SIZE]
        return self._alphabets[scripts]

    def _find_candidates(self, word: str) -> tuple[np.ndarray, np.ndarray]:
        """Return the ids of the words one edit away, and P(candidate) * P(word | candidate)."""
        edits: dict[str, float] = {}
        alphabet = self._get_alphabet(word)
        for index in range(len(word) + 1) if MIN_LENGTH <= len(word) <= MAX_LENGTH else ():
            head, tail = word[:index], word[index:]
            replacements = [head + character + tail[1:] for character in ("", *alphabet)]
            edits |= dict.fromkeys(replacements, WRONG_CHARACTER_ODDS)
            edits |= dict.fromkeys([head + character + tail for character in alphabet], 1)
            edits[head + tail[1:2] + tail[:1] + tail[2:]] = 1
        ids = self._vocabulary.lookup_word_ids(StringArray.from_strings(edits))
        odds = np.fromiter(edits.values(), float, len(edits))[ids >= 0]
        return ids[ids >= 0], odds * self._frequencies[ids[ids >= 0]]

    def _correct_vector(self, word: str, vector: np.ndarray) -> np.ndarray:
        """Interpolate toward the candidates by the log-odds that `word` is a typo. They are high
        for `pyhton`, an improbable spelling, and low for `canker`."""
        ids, likelihoods = self._find_candidates(word)
        if not likelihoods.any():
            return vector
        weights = (likelihoods / likelihoods.max()) ** INVERSE_TEMPERATURE
        candidates = self._embedder.embed_word_ids(ids, thread_count=1)
        correction, original = normalize_rows(
            np.array([weights @ normalize_rows(candidates), vector])
        )
        log_odds = np.log(likelihoods.max()) - self._language_model.compute_log_probability(word)
        log_odds = log_odds + PRIOR_LOG_ODDS + COSINE_WEIGHT * correction @ original
        fraction = np.clip(0.5 + log_odds / LOG_ODDS_RANGE, 0, 1)
        blend = normalize_rows((fraction * correction + (1 - fraction) * original)[None])[0]
        return blend * np.linalg.norm(candidates[weights.argmax()])

    def embed_words(self, words: Strings) -> np.ndarray:
        """As `Embedder.embed_words`, with the vectors of unknown words corrected."""
        vectors, forms = self._embedder.embed_words(words), self._embedder.normalize_texts(words)
        for i in np.flatnonzero(self._embedder.lookup_word_ids(words) < 0):
            vectors[i] = self._correct_vector(decode_text(forms.get_bytes(i)).strip(), vectors[i])
        return vectors

    def embed_texts(self, texts: Strings) -> np.ndarray:
        """Return the mean of the corrected unit vectors of each text's words."""
        if self._embedder.weights.options.task.is_supervised:
            raise OptionError(
                "-typos is for word vectors; a classifier's text vector cannot use it"
            )
        tokens, text_indices = self._embedder.normalize_texts(texts).find_tokens()
        words, ids = unique_with_inverse(tokens)
        units = normalize_rows(self.embed_words(words))
        units[[word == END_OF_LINE for word in words]] = 0
        vectors = np.zeros((len(texts), units.shape[1]), np.float32)
        np.add.at(vectors, text_indices, units[ids])
        word_counts = np.bincount(text_indices, (units != 0).any(axis=1)[ids], len(texts))
        vectors /= word_counts.clip(1)[:, None]
        return vectors


def _get_script(character: str) -> int:
    """Return 0 for Latin, and otherwise the character's block of 128 code points."""
    return 0 if character < "\u0250" else ord(character) >> 7
