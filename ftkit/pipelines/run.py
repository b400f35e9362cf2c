"""Run `score` or `embed` over a corpus."""

import hashlib
from collections import Counter
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext

from ftkit import formats
from ftkit.errors import InputError, OptionError
from ftkit.log import warn
from ftkit.options.scoring import EmbeddingOptions, ScoringOptions, ShardOptions
from ftkit.options.spec import raise_first_conflict
from ftkit.overwrite import check_stdout
from ftkit.parallel import for_each_chunk, get_cpu_count
from ftkit.pipelines.batch_scorer import create_batch_model
from ftkit.pipelines.discovery import Shard, find_shards
from ftkit.pipelines.engines import Engine, ShardFunction, open_process_engine, read_model_bytes
from ftkit.pipelines.filesystem import (
    canonicalize_url,
    check_output_directory,
    get_file_size,
    get_file_version,
    remove_temporary_files,
)
from ftkit.pipelines.manifest import describe_work
from ftkit.pipelines.outputs import ShardOutputs, get_metadata_url, get_output_urls
from ftkit.pipelines.readers import has_table_suffix
from ftkit.pipelines.shard import run_shard, store_shard_scores
from ftkit.pipelines.summary import Summary
from ftkit.pipelines.top_fraction import assign_cutoffs, load_scores
from ftkit.progress import Progress

MIN_MULTIPROCESS_BYTES = 64 << 20  # less input is processed faster than workers start
MAX_LARGEST_SHARD_FRACTION = 0.6  # above this, threads within a shard are faster than processes
METADATA_THREAD_COUNT = 16  # object store requests are bound by latency
SHARDS_PER_METADATA_TASK = 64


def _check_output_directories(options: ShardOptions) -> None:
    directories = options.output_directories.values()
    if len(set(map(canonicalize_url, directories))) < len(directories):
        raise OptionError("-output, -rejected and -malformed must be different directories")
    for directory in directories:
        check_output_directory(directory)


def _check_output_urls(options: ShardOptions, urls: list[str], excluded_urls: list[str]) -> None:
    """Reject colliding outputs, and inputs that were excluded although they are not outputs."""
    for url, count in Counter(urls).items():
        if count > 1:
            raise OptionError(f"{count} inputs would be written to {url}; rename them")
    if not excluded_urls:
        return
    directories = [canonicalize_url(url) + "/" for url in options.output_directories.values()]
    for url in sorted(set(excluded_urls) - set(map(canonicalize_url, urls))):
        metadata_urls = (
            get_metadata_url(directory, url.removeprefix(directory), suffix)
            for directory in filter(url.startswith, directories)
            for suffix in (".owner", ".receipt")
        )
        if not any(map(get_file_size, metadata_urls)):
            raise OptionError(
                f"the input {url} is inside an output directory; choose another output directory"
            )


def _check_shards(options: ShardOptions, shards: list[Shard]) -> None:
    check_stdout(shard.url for shard in shards)
    has_streams = any(shard.is_stream for shard in shards)
    has_tables = any(has_table_suffix(shard.name) for shard in shards)
    raise_first_conflict(
        (not shards, "every input file is an output of an earlier run"),
        (has_streams and options.engine == "ray", "-engine ray needs input files, not a stream"),
        (
            has_streams and getattr(options, "keepTop", None),
            "-keepTop reads its input twice, so it needs files, not a stream",
        ),
        (
            has_tables and len(shards) > 1 and options.writes_shards and not options.output,
            "several inputs that include a table need -output DIR",
        ),
    )


def find_input_shards(
    patterns: Sequence[str], options: ShardOptions
) -> tuple[list[Shard], list[str]]:
    """Return the shards that `patterns` match and the URLs of their outputs, after all checks."""
    _check_output_directories(options)
    shards, excluded_urls = find_shards(patterns, options.output_directories.values())
    output_urls = [url for s in shards for url in get_output_urls(options, s).values()]
    _check_output_urls(options, output_urls, excluded_urls)
    _check_shards(options, shards)
    return shards, output_urls


def _open_engine(
    model_url: str, options: ShardOptions, shards: list[Shard], allow_processes: bool
) -> tuple[AbstractContextManager[Engine], str, ShardOptions]:
    """Return the engine, the SHA-256 digest of the model if manifests need it, and `options` with
    the model's defaults."""
    cpu_count, sizes = options.thread or get_cpu_count(), [shard.size for shard in shards]
    has_streams = any(shard.is_stream for shard in shards)
    is_balanced = max(sizes) <= MAX_LARGEST_SHARD_FRACTION * sum(sizes) and not has_streams
    use_processes = allow_processes and is_balanced and sum(sizes) >= MIN_MULTIPROCESS_BYTES
    model_url = formats.resolve_model_path(model_url)
    model_bytes = read_model_bytes(model_url)
    model_version = get_file_version(model_url) if use_processes else ""
    weights = formats.parse_model(model_bytes, model_url)
    weights.verify_checksums()
    model = create_batch_model(weights, options)
    digest = hashlib.sha256(model_bytes.data).hexdigest() if options.output else ""
    if options.engine == "ray":
        from ftkit.pipelines.ray_engine import open_ray_engine

        return open_ray_engine(model_bytes, digest, options), digest, model.options
    if use_processes and options.output and cpu_count > 1:
        model_key, worker_count = (model_url, model_version, options), min(cpu_count, len(shards))
        return (
            open_process_engine(model_key, digest, worker_count, cpu_count),
            digest,
            model.options,
        )
    engine: AbstractContextManager[Engine] = nullcontext(
        lambda function, shards: ((s, function(model, digest, s, cpu_count)) for s in shards)
    )
    return engine, digest, model.options


def _run_pass(engine: Engine, function: ShardFunction, shards: list[Shard], name: str) -> Summary:
    total, completed_bytes = Summary(), 0
    with Progress(name, sum(shard.size for shard in shards)) as progress:
        for shard, summary in engine(function, shards):
            for message in summary.warnings:
                warn(message)
            total.add(summary)
            completed_bytes += shard.size
            progress.update(completed_bytes, f"{total.document_count:,} documents")
    return total


def check_record_counts(summary: Summary, options: ShardOptions) -> None:
    if summary.malformed_count:
        first_error = summary.first_error and f"; {summary.first_error}"
        message = f"{summary.malformed_count:,} malformed records are in {options.malformed}"
        if not summary.document_count:
            raise InputError(f"no record is valid: {message}{first_error}")
        warn(message + first_error)
    elif not summary.document_count:
        raise InputError("the input has no records")


def run_pipeline(
    model_url: str, patterns: Sequence[str], options: ShardOptions, allow_processes: bool = False
) -> Summary:
    """Process every shard that `patterns` match. Worker processes import the main module again."""
    shards, output_urls = find_input_shards(patterns, options)
    engine_context, model_digest, options = _open_engine(
        model_url, options, shards, allow_processes
    )
    remove_temporary_files(output_urls)  # of a killed run
    with engine_context as engine:
        if isinstance(options, ScoringOptions) and options.keepTop:
            _run_pass(engine, store_shard_scores, shards, "Ranking")
            work = describe_work(options, model_digest, None)
            shards = assign_cutoffs(
                shards, options.keepTop, lambda s: load_scores(options, s, work)
            )
        name = "Embedding" if isinstance(options, EmbeddingOptions) else "Scoring"
        summary = _run_pass(engine, run_shard, shards, name)
    remove_temporary_files(output_urls)  # of killed Ray workers

    def verify_owners(chunk: slice) -> None:
        for shard in shards[chunk]:
            work = describe_work(options, model_digest, None, shard.cutoff)
            ShardOutputs(options, shard, work).verify_owners()

    for_each_chunk(verify_owners, len(shards), SHARDS_PER_METADATA_TASK, METADATA_THREAD_COUNT)
    check_record_counts(summary, options)
    return summary
