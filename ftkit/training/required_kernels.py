"""The kernels that a training run calls, so that a first run can compile them in parallel.

A kernel that is not listed is compiled on its first call. The tests compare the lists with the
calls of real runs.
"""

from ftkit.kernels import precompile
from ftkit.options import Options
from ftkit.parallel import get_cpu_count
from ftkit.tasks import REGRESSION
from ftkit.training.linear.defaults import select_architecture

MAX_PROCESS_COUNT = 4  # the largest kernel takes at least this fraction of the time

# Each list starts with its largest kernels.
_COMMON = (
    *("hash_table:lookup_words", "hash_table:encode_tokens", "hash_table:build_index"),
    *("tokenizer:find_prefixed_tokens", "ngrams:find_rows", "tokenizer:concatenate_spans"),
    *("hash_table:remap_ids", "tokenizer:find_byte", "utf8:is_valid_utf8"),
)
_VEC_FILE = ("embed:embed_words", "text_io:format_vectors")
_WORD_VECTORS = "rng:fill_uniform", "training.input_embeddings:compute_update_scales"
_SUBWORDS = "training.input_embeddings:sync_all_words", "ngrams:list_buckets"
_EMBEDDING_CLASSIFIER = (
    *("training.supervised:train_supervised", "training.example_index:find_lines"),
    "rng:fill_uniform",
)
_LINEAR_CLASSIFIER = (
    *("linear.sgd:train_examples", "linear.sgd:score_examples", "normalize:normalize_batch"),
    *("linear.terms:count_terms", "ngrams:list_buckets", "linear.terms:map_terms_to_rows"),
    *("linear.statistics:count_label_features", "linear.rows:initialize_rows"),
    *("linear.rows:add_ngram_rows", "linear.rows:list_term_rows", "ngrams:hash_tokens"),
    *("linear.statistics:compute_divergences", "linear.terms:count_buckets"),
    *("linear.terms:compute_squared_norms", "training.example_index:find_lines"),
    *("linear.statistics:sum_columns", "linear.rows:count_support"),
)


def _list_trainer_kernels(options: Options) -> tuple[str, ...]:
    if not options.task.is_supervised:
        subwords = _SUBWORDS if options.uses_ngrams else ()
        return f"training.{options.model}:train_{options.model}", *_WORD_VECTORS, *subwords
    if options.continueFrom or options.resume or options.task is REGRESSION:
        return ()
    return _LINEAR_CLASSIFIER if select_architecture(options).is_linear else _EMBEDDING_CLASSIFIER


def list_required_kernels(options: Options, writes_vec: bool) -> list[str]:
    """The kernels that training with `options` calls, roughly from the largest to the smallest."""
    trainer_kernels = _list_trainer_kernels(options)
    vec_kernels = _VEC_FILE if writes_vec else ()
    return [*trainer_kernels[:1], *vec_kernels, *trainer_kernels[1:], *_COMMON]


def compile_required_kernels(options: Options, writes_vec: bool) -> None:
    """Compile the run's uncached kernels in parallel, if `-thread` and the cache allow it."""
    process_count = min(options.thread or MAX_PROCESS_COUNT, get_cpu_count(), MAX_PROCESS_COUNT)
    if process_count > 1 and precompile.is_cache_writable():
        names = precompile.find_uncached(list_required_kernels(options, writes_vec))
        precompile.compile_kernels(names, process_count)
