"""Shrink word vectors: precompose the frequent words; reduce, refit and quantize the n-grams."""

from dataclasses import replace
from functools import cache, cached_property, partial

import numpy as np

from ftkit.compression import refit, rehashing
from ftkit.compression.budget_allocator import BudgetAllocator, ShrinkPlan
from ftkit.compression.comparison import FIT_SEED, generate_oov_words
from ftkit.compression.out_of_core import RowReader
from ftkit.compression.projection import check_dim, compute_principal_components
from ftkit.compression.pruning import PrunedTable, compute_row_importance, select_top_rows
from ftkit.compression.quantize import quantize_with_shared_codebook
from ftkit.compression.quantizers import QuantizerConfig, encode_rows, quantize_table
from ftkit.compression.rehashing import RehashedTable
from ftkit.errors import OptionError
from ftkit.log import logger, warn
from ftkit.model.embedder import Embedder
from ftkit.model.tables import EmbeddingTable
from ftkit.model.weights import Weights
from ftkit.options.shrink import ShrinkOptions

type ReducedTable = PrunedTable | RehashedTable


class VectorShrinker:
    def __init__(self, weights: Weights, options: ShrinkOptions) -> None:
        check_dim(weights, options.dim or 1)
        self._weights, self._options = weights, options
        self._targets: dict[int, refit.RefitTargets] = {}
        self._get_oov_words = cache(partial(generate_oov_words, weights.vocabulary, seed=FIT_SEED))

    def _get_targets(self, word_count: int) -> refit.RefitTargets:
        if word_count not in self._targets:  # they are large, so only the last is cached
            self._targets = {
                word_count: refit.RefitTargets(self._weights, word_count, self._get_oov_words)
            }
        return self._targets[word_count]

    def _compute_importance(self, word_count: int) -> np.ndarray:
        if not len(self._weights.ngram_rows):
            return np.empty(0)
        return compute_row_importance(self._weights, self._get_targets(word_count))

    @cached_property
    def _allocator(self) -> BudgetAllocator:
        total, vocab = self._weights.vocabulary.word_count, self._options.vocab
        importance = self._compute_importance(total // 20 if vocab is None else min(vocab, total))
        return BudgetAllocator(self._weights, self._options, importance)

    def _choose_plan(self, budget: int | None) -> ShrinkPlan:
        weights, options = self._weights, self._options
        if budget is not None:
            return self._allocator.choose_plan(budget)
        word_count = weights.vocabulary.word_count if options.vocab is None else options.vocab
        ngram_count = max(weights.options.bucket, 1) if options.size is None else options.size
        config = QuantizerConfig(options.precision or "float32")
        return ShrinkPlan(word_count, ngram_count, options.dim or weights.dim, config, config)

    def _reduce_ngrams(self, plan: ShrinkPlan, word_count: int) -> tuple[ReducedTable, bool]:
        """Return the new n-gram table, and whether it loses any row."""
        weights, options = self._weights, self._options
        row_count, bucket_count = len(weights.ngram_rows), weights.options.bucket
        pruned = options.targets_fasttext and plan.ngram_quantizer.precision == "pq"
        needs_all_buckets = options.targets_fasttext and not pruned
        method = options.method or ("avg" if needs_all_buckets else "select")
        if row_count and plan.ngram_count < bucket_count:
            if method != "select":
                size = max(plan.ngram_count, 1)
                if options.size != plan.ngram_count:  # the budget determined it
                    size = rehashing.round_down_to_divisor(size, bucket_count)
                elif suggestion := rehashing.suggest_bucket_count(size, bucket_count):
                    warn(
                        f"-size {size} has a small greatest common divisor with the model's "
                        f"{bucket_count} buckets; {suggestion} would lose less"
                    )
                return RehashedTable(weights, size, keep_most_frequent=method == "max"), True
            if needs_all_buckets:
                raise OptionError(
                    "fastText's format can omit rows only if it is quantized; "
                    "add -precision pq, or use -method avg"
                )
        if plan.ngram_count >= row_count:
            return PrunedTable(weights, np.arange(row_count), pruned), False
        rows = select_top_rows(self._compute_importance(word_count), plan.ngram_count)
        return PrunedTable(weights, rows, pruned), True

    def build_model(self, budget: int | None) -> Weights:
        weights, options, plan = self._weights, self._options, self._choose_plan(budget)
        word_count = min(plan.word_count, weights.vocabulary.word_count)
        ngrams, is_lossy = self._reduce_ngrams(plan, word_count)
        settings = replace(weights.options, bucket=ngrams.bucket_count)
        read_ngrams: RowReader = ngrams.read_rows
        fitter = None
        is_lossy |= word_count < weights.vocabulary.word_count
        if (
            is_lossy
            and not options.method
            and 0 < len(ngrams) * ngrams.dim <= refit.MAX_TABLE_FLOATS
        ):
            rows = quantize_table(ngrams, QuantizerConfig())
            reduced = replace(weights, options=settings, ngram_rows=rows, buckets=ngrams.buckets)
            fitter = refit.NgramFitter(reduced, self._get_targets(word_count))
            read_ngrams = fitter.refit_rows(rows.values).__getitem__
            del rows, reduced
        logger.info(
            f"Keeping {word_count:,} words as {plan.word_quantizer} "
            f"and {len(ngrams):,} n-gram rows as {plan.ngram_quantizer}"
        )
        basis = compute_principal_components(weights, plan.dim) if plan.dim < weights.dim else None

        def build_table(
            read: RowReader,
            row_count: int,
            config: QuantizerConfig,
            fitter: refit.NgramFitter | None = None,
        ) -> EmbeddingTable:
            config = QuantizerConfig() if options.targets_fasttext else config  # quantized below
            read_projected = read if basis is None else lambda ids: read(ids) @ basis
            if fitter and config.precision == "pq":
                return fitter.encode_rows(read_projected(np.arange(row_count)), config)
            return encode_rows(read_projected, row_count, plan.dim, config)

        embedder = Embedder(weights)
        small = replace(
            weights,
            options=replace(settings, dim=plan.dim),
            vocabulary=weights.vocabulary.select_words(np.arange(word_count)),
            ngram_rows=build_table(read_ngrams, len(ngrams), plan.ngram_quantizer, fitter),
            word_rows=build_table(
                lambda ids: embedder.embed_word_ids(ids, thread_count=1),
                word_count,
                plan.word_quantizer,
            ),
            buckets=ngrams.buckets,
            output=None,
            precomposed_words=True,
        )
        if options.targets_fasttext and plan.word_quantizer.precision == "pq":
            return quantize_with_shared_codebook(small, plan.word_quantizer)
        return small
