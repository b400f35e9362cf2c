"""Scoring 1 GB of shards."""

import csv
import json
from itertools import batched
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.harness import FTKIT, Harness, time_command, time_inner_loop
from benchmarks.vectors import ENGLISH, RUSSIAN

PARAGRAPHS_PER_DOCUMENT = 6
FORMATS = "jsonl", "parquet", "csv", "tsv"
PEERS = "fastText", "fasttext-new", "fasttext-turbo"  # fastertext's labels are wrong on lid.176.ftz


def _write_shard(path: Path, records: list[dict[str, object]]) -> None:
    if path.suffix == ".parquet":
        pq.write_table(pa.Table.from_pylist(records), path)
        return
    with path.open("w", newline="") as file:
        if path.suffix == ".jsonl":
            file.writelines(json.dumps(record, ensure_ascii=False) + "\n" for record in records)
        else:
            writer = csv.writer(file, "excel" if path.suffix == ".csv" else "excel-tab")
            writer.writerows([records[0].keys(), *(record.values() for record in records)])


def write_shards(
    harness: Harness,
    name: str,
    shard_count: int,
    line_step: int = 1,
    formats: tuple[str, ...] = ("jsonl", "parquet"),
) -> Path:
    """Return a directory with a subdirectory for each of `formats`. Each shard has every
    `line_step`-th line of the English corpus and of half the Russian corpus."""
    directory = harness.work_directory / name
    if all((directory / f"{each}/{shard_count - 1}.{each}").exists() for each in formats):
        return directory
    english, russian = (
        harness.get_data_file(n).read_text().split("\n") for n in (ENGLISH, RUSSIAN)
    )
    lines = (english + russian[: len(russian) // 2])[::line_step]
    texts = map("\n".join, batched(lines, PARAGRAPHS_PER_DOCUMENT, strict=False))
    records = [{"id": i, "url": f"https://example.org/{i}", "text": t} for i, t in enumerate(texts)]
    for format_name in formats:
        (directory / format_name).mkdir(parents=True, exist_ok=True)
        _write_shard(first_path := directory / f"{format_name}/0.{format_name}", records)
        for index in range(1, shard_count):
            first_path.copy(first_path.with_stem(str(index)))
    return directory


def benchmark_scoring(harness: Harness) -> None:
    shards = write_shards(harness, "shards", shard_count=8, formats=FORMATS)
    thread_count = harness.thread_count
    lid, output = harness.get_data_file("lid.176.ftz"), harness.work_directory / "scored"

    def compare(name: str, command: str, peers: dict[str, str], measure=time_command) -> None:
        harness.compare_with_peers(
            name, command, peers, measure=measure, outputs=output, repeat=False
        )

    for command, format_name in (*(("score", each) for each in FORMATS), ("embed", "jsonl")):
        directory = shards / format_name
        compare(
            f"{command} {format_name}",
            f"{FTKIT} {command} {lid} {directory} -output {output} -thread {thread_count}",
            harness.build_peer_commands(
                PEERS, f"{command}_shards", lid, directory, output, thread_count
            ),
        )
    for format_name in "jsonl", "parquet":
        directory = shards / format_name
        command = harness.build_python_command("ftkit", "time_ray_scoring", lid, directory, output)
        compare(f"Ray, excluding start-up: {format_name}", command, {}, time_inner_loop)
