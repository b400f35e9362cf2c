"""The examples as two sparse matrices, whose product is their features.

An example has terms: its distinct tokens and word n-grams. A token has features: its own row, if
it is in the vocabulary, and its character n-grams. A word n-gram is one feature. Features are
numbered as the model's rows are: the words, then the n-gram buckets in use.

Terms are numbered: the token types, one term for all word n-grams with no row, the n-gram rows.
"""

import re
from dataclasses import dataclass, replace

import numpy as np

from ftkit.kernels.linear import terms as kernels
from ftkit.kernels.linear.terms import SparseRows, TermMatrix
from ftkit.kernels.ngrams import BUCKET_BUFFER_SIZE
from ftkit.kernels.term_counts import create_term_counter
from ftkit.model.buckets import Buckets, hash_tokens, list_character_buckets
from ftkit.model.features import FeatureExtractor
from ftkit.options import Options
from ftkit.parallel import map_ordered
from ftkit.tasks import REGRESSION, FeatureKind
from ftkit.text.corpus import Corpus
from ftkit.text.normalize import get_normalizer
from ftkit.text.string_array import StringArray, partition_by_cost
from ftkit.text.vocabulary import decode_entries
from ftkit.training.examples import ExampleIndex
from ftkit.training.linear.targets import apply_soft_labels, compute_example_weights

CHUNK_TOKENS = 1 << 17
MIN_FREQUENT_COUNT = 32
NAME_COPIES = 2
NON_LETTERS = re.compile(r"[\0-@[-`{-\x7f]+")  # in ASCII, since other scripts' words contain marks
MAX_TERMS_WITH_SINGLETONS = 1 << 20  # a larger set drops the word n-grams that occur once
NO_VALUES = np.empty(0, np.float32)


@dataclass(frozen=True)
class LinearDataset:
    matrix: TermMatrix  # examples x terms
    term_features: SparseRows  # terms x features
    missing_counts: np.ndarray  # (len(FeatureKind), token_count + 1): features with no row
    missing_totals: np.ndarray  # their occurrences in all examples, by kind
    feature_kinds: np.ndarray
    buckets: Buckets
    targets: SparseRows  # examples x labels
    example_weights: np.ndarray
    label_count: int
    word_count: int
    frequent_word_count: int  # the first words, which occur MIN_FREQUENT_COUNT times
    real_count: int  # the examples after these are synthetic

    def __len__(self) -> int:
        return len(self.example_weights)


def _concatenate_offsets(parts: list[np.ndarray]) -> np.ndarray:
    return np.concatenate([[0], *map(np.diff, parts)]).cumsum()


def _create_name_examples(corpus: Corpus, options: Options) -> ExampleIndex:
    """Return each label with the known words of its name as text, which helps rare labels."""
    vocabulary, prefix = corpus.vocabulary, options.label
    names = (name.removeprefix(prefix) for name in decode_entries(vocabulary.label_texts))
    texts = StringArray.from_strings(NON_LETTERS.sub(" ", name) for name in names)
    normalizer = get_normalizer(options.normalize, prefix)
    tokens, labels = (normalizer.normalize_batch(texts) if normalizer else texts).find_tokens()
    word_ids = vocabulary.lookup_word_ids(tokens)
    word_ids[:] = -1 if options.task is REGRESSION else word_ids  # a name has no target value
    labels, word_counts = np.unique(labels[word_ids >= 0], return_counts=True)
    suffixes = np.column_stack(
        [vocabulary.word_count + labels, np.full_like(labels, corpus.end_of_line_id)]
    )
    ids = np.insert(word_ids[word_ids >= 0], word_counts.cumsum().repeat(2), suffixes.ravel())
    ends = (word_counts + 2).cumsum()
    examples = ExampleIndex(
        replace(corpus, ids=ids), ends - word_counts - 2, ends, np.ones_like(labels)
    )
    return examples[np.arange(len(labels)).repeat(NAME_COPIES)]


def _count_terms(sources: list[ExampleIndex], options: Options) -> tuple[TermMatrix, SparseRows]:
    """Return the examples' terms, with word n-grams still as buckets, and their labels."""
    hashes, hashing = hash_tokens(sources[0].corpus.tokens), Buckets().create_hashing(options)

    def process_chunk(examples: ExampleIndex) -> tuple[np.ndarray, ...]:
        max_term_counts = (examples.ends - examples.starts) * max(options.wordNgrams, 1)
        corpus, capacity, size = examples.corpus, int(max_term_counts.sum()), len(examples) + 1
        lines = kernels.TokenizedLines(
            ids=corpus.ids,
            starts=examples.starts,
            ends=examples.ends,
            first_label=corpus.vocabulary.word_count,
            label_count=corpus.vocabulary.label_count,
            hashes=hashes,
            hashing=hashing,
            start_marker_count=int(options.is_linear),
        )
        matrix = TermMatrix(
            offsets=np.zeros(size, np.int64),
            terms=np.empty(capacity, np.int32),
            counts=np.empty(capacity, np.uint8),
        )
        label_columns = np.empty(examples.label_counts.sum(), np.int32)
        labels = SparseRows(
            offsets=np.zeros(size, np.int64), columns=label_columns, values=NO_VALUES
        )
        counter = create_term_counter(int(max_term_counts.max()))
        buffers = np.empty(BUCKET_BUFFER_SIZE, np.int64), np.empty(BUCKET_BUFFER_SIZE, np.int32)
        kernels.count_terms(lines, counter, *buffers, matrix, labels)
        used = slice(matrix.offsets[-1])
        term_arrays = matrix.offsets, matrix.terms[used], matrix.counts[used]
        return *term_arrays, labels.offsets, labels.columns[: labels.offsets[-1]]

    chunks = (
        examples[np.arange(chunk.start, chunk.stop)]
        for examples in sources
        for chunk in partition_by_cost(examples.ends - examples.starts, CHUNK_TOKENS)
    )
    offsets, terms, counts, label_offsets, labels = map(
        list, zip(*map_ordered(process_chunk, chunks, options.thread), strict=True)
    )
    matrix = TermMatrix(
        offsets=_concatenate_offsets(offsets),
        terms=np.concatenate(terms),
        counts=np.concatenate(counts),
    )
    columns = np.concatenate(labels)
    values = np.ones(len(columns), np.float32)
    return matrix, SparseRows(
        offsets=_concatenate_offsets(label_offsets), columns=columns, values=values
    )


def _select_buckets(
    examples: ExampleIndex, matrix: TermMatrix, options: Options, required_ids: np.ndarray | None
) -> Buckets:
    """Return the buckets that get rows: those used twice, and in a small set every word n-gram's.
    A token that occurs once therefore leaves no trace of its spelling in the n-grams."""
    corpus, counts = examples.corpus, np.zeros(options.bucket, np.uint8)
    token_counts = corpus.counts.copy()
    token_counts[corpus.label_ids] = 0
    for is_selected, increment in (token_counts == 1, 1), (token_counts > 1, 2):
        hashing = Buckets().create_hashing(options)
        kernels.count_buckets(
            list_character_buckets(hashing, corpus.tokens[is_selected])[1], 0, increment, counts
        )
    increment = 2 if len(matrix.terms) <= MAX_TERMS_WITH_SINGLETONS else 1
    kernels.count_buckets(matrix.terms, len(corpus.tokens), increment, counts)
    if required_ids is not None:
        counts[required_ids] = 2
    return Buckets(np.flatnonzero(counts == 2))


def build_dataset(
    examples: ExampleIndex, options: Options, required_buckets: np.ndarray | None = None
) -> LinearDataset:
    corpus, vocabulary = examples.corpus, examples.corpus.vocabulary
    token_count, word_count = len(corpus.tokens), vocabulary.word_count
    matrix, targets = _count_terms([examples, _create_name_examples(corpus, options)], options)
    numbers = examples.get_targets()
    targets = apply_soft_labels(targets, numbers, vocabulary)
    buckets = _select_buckets(examples, matrix, options, required_buckets)
    extractor = FeatureExtractor(options, buckets)
    kernels.map_terms_to_rows(matrix.terms, token_count, extractor.hashing, np.empty(1, np.int32))

    offsets, rows, ngram_counts = extractor.extract_subwords(corpus.tokens)
    row_count = len(buckets.get_bucket_ids(0))
    sizes = np.concatenate([np.diff(offsets), [0], np.ones(row_count, np.int64)])
    missing_counts = np.zeros((len(FeatureKind), token_count + 1), np.float32)
    missing_counts[FeatureKind.WORD, word_count:-1] = missing_counts[FeatureKind.WORD_NGRAM, -1] = 1
    missing_counts[FeatureKind.CHARACTER_NGRAM, :-1] = ngram_counts - sizes[:token_count]
    sizes[:word_count] += 1
    token_features = np.insert(rows + word_count, offsets[:word_count], np.arange(word_count))
    columns = np.append(
        token_features, np.arange(word_count, word_count + row_count, dtype=np.int32)
    )
    feature_kinds = np.full(word_count + row_count, FeatureKind.WORD_NGRAM, np.uint8)
    feature_kinds[token_features], feature_kinds[:word_count] = (
        FeatureKind.CHARACTER_NGRAM,
        FeatureKind.WORD,
    )
    frequencies = np.append(corpus.counts, np.count_nonzero(matrix.terms == token_count))
    frequencies[corpus.label_ids] = 0
    return LinearDataset(
        matrix=matrix,
        term_features=SparseRows(
            offsets=np.append(0, sizes.cumsum()), columns=columns, values=NO_VALUES
        ),
        missing_counts=missing_counts,
        missing_totals=missing_counts @ frequencies,
        feature_kinds=feature_kinds,
        buckets=buckets,
        targets=targets,
        example_weights=compute_example_weights(targets, numbers, options),
        label_count=vocabulary.label_count,
        word_count=word_count,
        frequent_word_count=int(np.sum(vocabulary.counts[:word_count] >= MIN_FREQUENT_COUNT)),
        real_count=len(examples),
    )
