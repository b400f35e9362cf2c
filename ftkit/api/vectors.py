"""A model's methods for words and vectors."""

from __future__ import annotations  # or `inspect.signature` fails on the lazily imported types

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from ftkit.api.base import ModelBase
from ftkit.api.cache import BoundedCache
from ftkit.atomic import StrPath
from ftkit.errors import OptionError
from ftkit.model.embedder import Strings
from ftkit.model.neighbors import NeighborIndex
from ftkit.model.ranked import Ranked
from ftkit.model.subwords import Subwords
from ftkit.options.spec import parse_bool, parse_number
from ftkit.text.string_array import SURROGATE_ESCAPE, StringArray, decode_text
from ftkit.text.vocabulary import decode_entries

if TYPE_CHECKING:
    from ftkit.model.embedder import Embedder
    from ftkit.model.sentences import SentenceEmbedder
    from ftkit.model.typos import TypoCorrector

CACHE_BYTES = 64 << 20  # for each cache of single lookups
MAX_CACHED_SUBWORDS = CACHE_BYTES // 128


def as_batch(texts: Iterable[str | bytes] | StringArray) -> Strings:
    if isinstance(texts, str | bytes):
        raise TypeError("expected several texts; put a single one in a list")
    if isinstance(texts, list | StringArray):
        return texts
    if hasattr(texts, "columns"):  # iterating over a data frame yields its column names
        raise TypeError("expected several texts, not a table; select its text column")
    return list(texts)


def lookup_id(ids: dict[str, int], name: str | bytes) -> int:
    """Return the id of `name`, or -1. Callers try the dictionary first, which is faster."""
    if isinstance(name, str):
        return -1
    if not isinstance(name, bytes):
        raise TypeError(f"expected str or bytes, got {type(name).__name__}")
    return ids.get(decode_text(name), -1)


class VectorMethods(ModelBase):
    @cached_property
    def neighbor_index(self) -> NeighborIndex:
        return NeighborIndex(self.embedder)

    @cached_property
    def subwords(self) -> Subwords:
        return Subwords(self.embedder)

    @cached_property
    def _typo_corrector(self) -> TypoCorrector:
        from ftkit.model.typos import TypoCorrector

        return TypoCorrector(self.embedder)

    def _select_embedder(self, typos: bool) -> Embedder | TypoCorrector:
        if typos is False or not parse_bool("typos", typos):
            return self.embedder
        return self._typo_corrector

    @cached_property
    def _sentence_embedders(self) -> dict[str, SentenceEmbedder]:
        return {}

    @cached_property
    def _embed_text(self) -> Callable[[str | bytes], np.ndarray]:
        if self.pooling == "mean":
            return partial(self.embedder.embed_single, is_word=False)
        return self.get_sentence_embedder().embed_text

    def get_sentence_embedder(
        self, pooling: str | None = None, default: str = "mean"
    ) -> SentenceEmbedder:
        """Return the cached embedder for `pooling`, the stored pooling, or else `default`."""
        from ftkit.model.sentences import SentenceEmbedder, resolve_pooling

        pooling = resolve_pooling(self.weights, pooling, default)
        if pooling not in self._sentence_embedders:
            self._sentence_embedders[pooling] = SentenceEmbedder(self.embedder, pooling)
        return self._sentence_embedders[pooling]

    @property
    def pooling(self) -> str:
        """The default pooling of `get_sentence_vector`: the stored one, or else "mean"."""
        return self.weights.pooling or "mean"

    def set_pooling(self, pooling: str | None) -> None:
        """Store a default pooling in the model, which `save_model` keeps.

        Parameters
        ----------
        pooling : {"mean", "sif", "sum"} or None
            None removes the stored pooling.

        Raises
        ------
        FtkitError
            If `pooling` is unknown, or is not "mean" for a classifier.
        """
        from ftkit.model.sentences import resolve_pooling

        resolved = "" if pooling is None else resolve_pooling(self.weights, pooling)
        is_supervised = self.weights.options.task.is_supervised
        self.use_weights(replace(self.weights, pooling="" if is_supervised else resolved))

    @cached_property
    def _word_vectors(self) -> BoundedCache[np.ndarray]:
        return BoundedCache(self.embedder.embed_single, CACHE_BYTES // (4 * self.weights.dim + 256))

    @cached_property
    def _subword_ids(self) -> dict[str, int]:
        return {}  # a lookup in a subclass such as BoundedCache is measurably slower

    @cached_property
    def words(self) -> list[str]:
        """The vocabulary, most frequent word first."""
        return self.weights.vocabulary.decode_words()

    @cached_property
    def _word_ids(self) -> dict[str, int]:
        return {word: i for i, word in enumerate(self.words)}

    def get_words(
        self, include_freq: bool = False, on_unicode_error: str = SURROGATE_ESCAPE
    ) -> Any:
        """Return the vocabulary, most frequent word first.

        Parameters
        ----------
        include_freq : bool, default=False
            Whether to return the words' counts in the training text too.
        on_unicode_error : str, default="surrogateescape"
            How to decode a word that is not UTF-8, as for `bytes.decode`.

        Returns
        -------
        words : list of str
        counts : ndarray of shape (word_count,)
            Only if `include_freq` is true.
        """
        vocabulary = self.weights.vocabulary
        words = vocabulary.decode_words(on_unicode_error)
        return (words, vocabulary.counts[: vocabulary.word_count].copy()) if include_freq else words

    def get_dimension(self) -> int:
        """Return the length of the model's vectors."""
        return self.weights.dim

    def get_word_id(self, word: str | bytes) -> int:
        """Return the index of `word` in `words`, which is its input row, or -1 if it is unknown."""
        if (word_id := self._word_ids.get(word)) is not None:  # type: ignore[arg-type]
            return word_id
        if self.embedder.normalizer:
            return int(self.embedder.lookup_word_ids([word])[0])
        return lookup_id(self._word_ids, word)

    def __contains__(self, word: str | bytes) -> bool:
        return self.get_word_id(word) >= 0

    def get_subword_id(self, subword: str) -> int:
        """Return the input row that a character n-gram hashes to, or -1 if there is none."""
        ids = self._subword_ids
        if (row := ids.get(subword)) is None:
            if len(ids) >= MAX_CACHED_SUBWORDS:
                ids.clear()
            row = ids[subword] = self.subwords.lookup_ngram_row(subword)
        return row

    def get_subwords(
        self, word: str, on_unicode_error: str = SURROGATE_ESCAPE
    ) -> tuple[list[str], np.ndarray]:
        """Return the features whose mean is the vector of `word`.

        Parameters
        ----------
        word : str or bytes
        on_unicode_error : str, default="surrogateescape"
            As for `get_words`.

        Returns
        -------
        names : list of str
            The word, if it is known, and then its character n-grams.
        rows : ndarray of int
            Their rows of the input matrix.
        """
        return self.subwords.list_subwords(word, on_unicode_error)

    def get_word_vector(self, word: str, typos: bool = False) -> np.ndarray:
        """Return the vector of a word, known or not.

        Parameters
        ----------
        word : str or bytes
        typos : bool, default=False
            Whether to move an unknown word's vector toward the known words one edit away.

        Returns
        -------
        ndarray of shape (dim,)
        """
        if typos:
            return self._select_embedder(typos).embed_words([word])[0]
        return self._word_vectors[word].copy()

    def __getitem__(self, word: str) -> np.ndarray:
        return self._word_vectors[word].copy()

    def get_word_vectors(
        self, words: Iterable[str] | StringArray, typos: bool = False
    ) -> np.ndarray:
        """Return the vectors of many words, computed on all cores.

        Parameters
        ----------
        words : iterable of str or bytes
        typos : bool, default=False
            As for `get_word_vector`.

        Returns
        -------
        ndarray of shape (word_count, dim)
        """
        return self._select_embedder(typos).embed_words(as_batch(words))

    def get_sentence_vector(self, text: str, *, pooling: str | None = None) -> np.ndarray:
        """Return the vector of a text.

        Parameters
        ----------
        text : str or bytes
        pooling : {"mean", "sif", "sum"}, optional
            By default the model's `pooling`. "mean" is fastText's mean of the words' unit
            vectors. "sif" weights words by inverse frequency and removes the common component.
            "sum" adds the word vectors as they are. Those two give unit vectors.

        Returns
        -------
        ndarray of shape (dim,)
            For word vectors, zeros if no word has a vector. For a classifier, the input of its
            output layer.

        Raises
        ------
        FtkitError
            If `pooling` is unknown, or is not "mean" for a classifier.
        """
        if pooling is None:
            return self._embed_text(text)
        return self.get_sentence_embedder(pooling).embed_text(text)

    def get_sentence_vectors(
        self, texts: Iterable[str] | StringArray, typos: bool = False, *, pooling: str | None = None
    ) -> np.ndarray:
        """Return the vectors of many texts, computed on all cores.

        Parameters
        ----------
        texts : iterable of str or bytes
        typos : bool, default=False
            As for `get_word_vector`.
        pooling : {"mean", "sif", "sum"}, optional
            As for `get_sentence_vector`.

        Returns
        -------
        ndarray of shape (text_count, dim)

        Raises
        ------
        FtkitError
            If `typos` is true for a classifier or with another pooling than "mean", or as for
            `get_sentence_vector`.
        """
        embedder = self.get_sentence_embedder(pooling)
        if typos is False or not parse_bool("typos", typos):
            return embedder.embed_texts(as_batch(texts))
        embedder.check_typos()
        return self._typo_corrector.embed_texts(as_batch(texts))

    def get_nearest_neighbors(
        self,
        word: str | np.ndarray,
        k: int = 10,
        on_unicode_error: str = SURROGATE_ESCAPE,
        typos: bool = False,
    ) -> list[tuple[float, str]]:
        """Return the words nearest to a word or a vector.

        Parameters
        ----------
        word : str, bytes or ndarray of shape (dim,)
        k : int, default=10
            The number of neighbors.
        on_unicode_error : str, default="surrogateescape"
            As for `get_words`.
        typos : bool, default=False
            As for `get_word_vector`.

        Returns
        -------
        list of (float, str)
            Cosines and words, nearest first. Empty if the query's vector is zero.
        """
        batch = [word] if isinstance(word, str | bytes) else np.asarray(word, np.float32)[None]
        return self._list_scored_words(self.nearest(batch, k, typos), on_unicode_error)

    def nearest(
        self, queries: Iterable[str] | StringArray | np.ndarray, k: int = 10, typos: bool = False
    ) -> Ranked:
        """Find the nearest words to many queries, on all cores.

        Parameters
        ----------
        queries : iterable of str, or ndarray of shape (query_count, dim)
        k : int, default=10
            The number of neighbors.
        typos : bool, default=False
            As for `get_word_vector`.

        Returns
        -------
        ids, scores : ndarray of shape (query_count, k)
            Indices into `words`, and cosines. An unused entry holds -1 and 0.

        Raises
        ------
        FtkitError
            If `k` is below 1, or a vector has the wrong length or is not finite.
        """
        if not (isinstance(queries, np.ndarray) and queries.dtype.kind in "fiu"):
            words: Any = as_batch(queries)
            return self.neighbor_index.search_words(words, k, self.get_word_vectors(words, typos))
        if queries.shape[1:] != (self.weights.dim,) or not np.isfinite(queries).all():
            raise OptionError(f"a query vector needs {self.weights.dim} finite numbers")
        return self.neighbor_index.search(queries.astype(np.float32), k)

    def get_analogies(
        self,
        wordA: str,
        wordB: str,
        wordC: str,
        k: int = 10,
        on_unicode_error: str = SURROGATE_ESCAPE,
        typos: bool = False,
    ) -> list[tuple[float, str]]:
        """Return the words nearest to A - B + C, other than those three.

        Parameters
        ----------
        wordA, wordB, wordC : str or bytes
        k, on_unicode_error, typos
            As for `get_nearest_neighbors`.

        Returns
        -------
        list of (float, str)
            Cosines and words, nearest first.
        """
        words = [wordA, wordB, wordC]
        ranked = self.neighbor_index.search_analogies(words, k, self.get_word_vectors(words, typos))
        return self._list_scored_words(ranked, on_unicode_error)

    def evaluate(
        self, path: StrPath, limit: int = 30_000, typos: bool = False, *, pooling: str | None = None
    ) -> dict[str, Any]:
        """Score the vectors on word pairs, sentence pairs or analogies, as `ftkit eval` does.

        Parameters
        ----------
        path : str or path-like
            Rows of two words or sentences and a score, or lines of four words.
        limit : int, default=30000
            Analogies use only this many of the most frequent words.
        typos : bool, default=False
            As for `get_word_vector`.
        pooling : {"mean", "sif", "sum"}, optional
            For sentence pairs; by default the stored pooling, or else "sif". If it is given,
            pairs are read as sentences however short they are.

        Returns
        -------
        dict
            `spearman`, `pairs` and `unknown` for pairs, with `pooling` if they are sentences;
            `sections` for analogies.

        Raises
        ------
        FtkitError
            If the file cannot be read as one of those.
        """
        from ftkit.evaluation.similarity import evaluate_vectors

        return evaluate_vectors(
            self.embedder,
            path,
            parse_number("limit", limit, int, minimum=1),
            parse_bool("typos", typos),
            pooling,
        )

    def _list_scored_words(self, ranked: Ranked, errors: str) -> list[tuple[float, str]]:
        is_used = ranked.ids >= 0
        words = decode_entries(self.weights.vocabulary.entries[ranked.ids[is_used]], errors)
        return list(zip(ranked.scores[is_used].tolist(), words, strict=True))
