"""From a corpus and a teacher to weights."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from ftkit.compression.quantizers import QuantizerConfig, quantize_table
from ftkit.distillation import words as word_fitting
from ftkit.distillation.cache import open_cache
from ftkit.distillation.ngrams import fit_ngram_rows
from ftkit.distillation.passages import PassageSampler
from ftkit.distillation.teacher import Teacher, load_teacher
from ftkit.errors import InputError, OptionError
from ftkit.kernels.native.store import get_cache_directory
from ftkit.log import logger
from ftkit.model.buckets import Buckets
from ftkit.model.csr_matrix import CsrMatrix
from ftkit.model.index import normalize_rows
from ftkit.model.tables import EmbeddingTable
from ftkit.model.weights import Weights
from ftkit.options import Options, make_options
from ftkit.options.distill import MIN_PASSAGES, DistillOptions
from ftkit.text.corpus import CorpusBuilder
from ftkit.text.normalize import get_normalizer
from ftkit.text.readers import get_input_size, read_lines
from ftkit.text.sources import Input
from ftkit.text.string_array import StringArray
from ftkit.text.token_filter import allows_sensitive_tokens, find_sensitive_tokens
from ftkit.text.vocabulary import END_OF_LINE, Vocabulary, decode_entries

MINN, MAXN = 3, 4
MAX_HELD_OUT_PASSAGES = 1000
PASSAGES_PER_HELD_OUT = 20


def _create_model_options(options: DistillOptions) -> Options:
    names = "dim", "minCount", "normalize", "encoding", "textField", "verbose"
    values = {name: getattr(options, name) for name in names}
    return make_options("skipgram", **values, minn=MINN, maxn=MAXN, thread=options.thread or None)


def _split_texts(texts: list[str], options: Options) -> tuple[StringArray, np.ndarray]:
    """Return the normalized tokens, and the index of each token's text."""
    strings = StringArray.from_strings(texts)
    normalizer = get_normalizer(options.normalize, options.label)
    return (normalizer.normalize_batch(strings) if normalizer else strings).find_tokens()


def _select_vocabulary(
    counted: Vocabulary, teacher: Teacher, options: Options, max_word_count: int
) -> Vocabulary:
    """Take the corpus's most frequent words, and then the teacher's tokens that are words."""
    is_kept = np.ones(len(counted), bool)
    if len(counted) and not allows_sensitive_tokens(options):
        is_kept = ~find_sensitive_tokens(counted.word_texts, counted.counts)
    counts = dict(zip(counted.word_texts[is_kept], counted.counts[is_kept].tolist(), strict=True))
    counts.pop(END_OF_LINE, None)
    if not counts:
        raise InputError(f"no word occurs {options.minCount} times or more; lower -minCount")
    if len(counts) < max_word_count:
        tokens, indices = _split_texts(teacher.list_words(), options)
        for token in tokens[np.bincount(indices)[indices] == 1]:
            counts.setdefault(token, 1)
    words = list(counts)[:max_word_count]
    word_counts = np.array([counts[word] for word in words], np.int64)
    return Vocabulary(b"\0".join([*words, b""]), word_counts, len(words), counted.token_count)


def _count_words(texts: list[str], vocabulary: Vocabulary, options: Options) -> CsrMatrix:
    tokens, rows = _split_texts(texts, options)
    is_known = (columns := vocabulary.lookup_word_ids(tokens)) >= 0
    shape = len(texts), len(vocabulary)
    return CsrMatrix.from_entries(rows[is_known], columns[is_known], is_known[is_known], shape)


def _fit_words(
    teacher: Teacher, passages: list[str], vocabulary: Vocabulary, options: Options, cache: Path
) -> np.ndarray:
    words = decode_entries(vocabulary.word_texts, "replace")
    split = min(len(passages) // PASSAGES_PER_HELD_OUT, MAX_HELD_OUT_PASSAGES)
    counts = _count_words(passages[split:], vocabulary, options)
    if not len(counts.columns):
        raise InputError("no passage has a word of the vocabulary; lower -minCount")
    with open_cache(cache, teacher.compute_digest()) as vector_cache:
        teacher_vectors = teacher.embed_texts(words + passages, vector_cache)
    frequencies = vocabulary.estimate_frequencies().astype(np.float32)
    targets, initial_vectors, basis = word_fitting.project_teacher_vectors(
        teacher_vectors[: len(words)], teacher_vectors[len(words) :], frequencies, options.dim
    )
    vectors = word_fitting.fit_word_vectors(counts, initial_vectors, targets[split:], basis)
    sums = normalize_rows(_count_words(passages[:split], vocabulary, options) @ vectors)
    cosine = np.vecdot(sums, targets[:split]).mean()
    logger.info(f"Mean cosine to the teacher on {split:,} held-out passages: {cosine:.3f}")
    is_number = np.array([word.isdecimal() for word in words])
    return word_fitting.sharpen_vectors(counts, vectors, is_number)


def distill_weights(source: Input, options: DistillOptions) -> Weights:
    model_options = _create_model_options(options)
    chunks = read_lines(source, model_options, split_long_lines=True)
    teacher = load_teacher(options.teacher, options.thread)
    if options.dim > teacher.dim and "dim" in options.explicit_options:
        raise OptionError(f"-dim {options.dim} exceeds the teacher's dimension, {teacher.dim}")
    model_options = replace(model_options, dim=min(options.dim, teacher.dim))

    builder = CorpusBuilder(model_options)
    sampler = PassageSampler(options.passages, model_options.label)
    builder.read_chunks(sampler.sample_chunks(chunks), get_input_size(source))
    if len(passages := sampler.list_passages()) < MIN_PASSAGES:
        raise InputError(
            f"the input has {len(passages)} distinct sentences, fewer than {MIN_PASSAGES}"
        )
    counted = builder.build_corpus().vocabulary
    vocabulary = _select_vocabulary(counted, teacher, model_options, options.vocab)
    logger.info(f"Selected {len(vocabulary):,} words and {len(passages):,} passages")

    cache = Path(options.cache or get_cache_directory() / "teachers")
    vectors = _fit_words(teacher, passages, vocabulary, model_options, cache)
    weights = fit_ngram_rows(
        Weights(
            model_options,
            vocabulary,
            word_rows=EmbeddingTable.from_matrix(vectors),
            ngram_rows=EmbeddingTable.from_matrix(vectors[:0]),
            buckets=Buckets(np.empty(0, np.int64)),
            output=None,
            precomposed_words=True,
            pooling="sum",
        )
    )
    int8 = QuantizerConfig("int8")
    return replace(
        weights,
        word_rows=quantize_table(weights.word_rows, int8),
        ngram_rows=quantize_table(weights.ngram_rows, int8),
    )
