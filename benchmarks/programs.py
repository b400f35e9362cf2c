"""Programs that run on ftkit and on its peers: programs.py MODULE FUNCTION ARGS...

The peers run this file on Python 3.11.
"""

import csv
import importlib
import multiprocessing
import sys
import time
from functools import partial
from pathlib import Path
from typing import Any

MODULE = sys.argv[1]


def load_model(path: str) -> Any:
    return importlib.import_module(MODULE).load_model(path)


def time_calls(path: str, text: str, method: str, k: str = "") -> None:
    """Print the seconds of one call per line or, with `list:METHOD`, of one call on all lines."""
    model, lines = load_model(path), Path(text).read_text().split("\n")[:-1]
    function, args = getattr(model, method.removeprefix("list:")), [int(k)] if k else []
    function(["warm up"] if method.startswith("list:") else "warm", *args)
    start_time = time.perf_counter()
    if method.startswith("list:"):
        function(lines, *args)
    else:
        for line in lines:
            function(line, *args)
    print(time.perf_counter() - start_time)


def _read_megabytes(field: str) -> float:
    lines = Path("/proc/self/smaps_rollup").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(field)) / 1000


def predict_once(path: str) -> None:
    model = load_model(path)
    if MODULE == "fastertext":  # it has only a batch method
        model.batch(["the first prediction"])
    else:
        model.predict("the first prediction")
    print(f"{_read_megabytes('Anonymous:'):.0f} MB private")


def _run_worker(path: str, text: str, barrier: Any, results: Any) -> None:
    model = load_model(path)
    with open(text) as lines:
        for line in lines:
            model.predict(line[:-1])
    barrier.wait()
    results.put(_read_megabytes("Pss:"))
    barrier.wait()


def run_workers(path: str, text: str) -> None:
    """Print the total PSS of four processes, as a multiple of the model's file size."""
    context = multiprocessing.get_context("spawn")
    barrier, results = context.Barrier(4), context.Queue()
    for _ in range(4):
        context.Process(target=_run_worker, args=(path, text, barrier, results)).start()
    print(f"{sum(results.get() for _ in range(4)) * 1e6 / Path(path).stat().st_size:.2f} copies")


def _score_shard(path: str, shard: Path, output: Path) -> None:
    import orjson

    model = load_model(path)
    if shard.suffix == ".parquet":
        import pyarrow as pa
        import pyarrow.parquet as pq

        table = pq.read_table(shard)
        predictions = [model.predict(text.replace("\n", " ")) for text in table["text"].to_pylist()]
        table = table.append_column("label", pa.array([labels[0] for labels, _ in predictions]))
        pq.write_table(
            table.append_column("score", pa.array([p[0] for _, p in predictions])), output
        )
        return
    if shard.suffix in (".csv", ".tsv"):
        dialect = "excel" if shard.suffix == ".csv" else "excel-tab"
        csv.field_size_limit(sys.maxsize)
        with shard.open(newline="") as file, output.open("w", newline="") as table_file:
            rows, writer = csv.reader(file, dialect), csv.writer(table_file, dialect)
            text_index = (header := next(rows)).index("text")
            writer.writerow([*header, "label", "score"])
            for row in rows:
                labels, probabilities = model.predict(row[text_index].replace("\n", " "))
                writer.writerow([*row, labels[0], float(probabilities[0])])
        return
    with shard.open("rb") as lines, output.open("wb") as output_file:
        for line in lines:
            record = orjson.loads(line)
            labels, probabilities = model.predict(record["text"].replace("\n", " "))
            record |= {"label": labels[0], "score": float(probabilities[0])}
            output_file.write(orjson.dumps(record) + b"\n")


def _embed_shard(path: str, shard: Path, output: Path) -> None:
    import numpy as np
    import orjson

    model = load_model(path)
    with shard.open("rb") as lines:
        texts = (orjson.loads(line)["text"].replace("\n", " ") for line in lines)
        np.save(output, list(map(model.get_sentence_vector, texts)))


def _map_shards(
    process_shard: Any, path: str, directory: str, output: str, process_count: str
) -> None:
    Path(output).mkdir()
    with multiprocessing.Pool(int(process_count)) as pool:
        pool.starmap(
            process_shard,
            [(path, shard, Path(output, shard.name)) for shard in Path(directory).iterdir()],
        )


score_shards = partial(_map_shards, _score_shard)
embed_shards = partial(_map_shards, _embed_shard)


def time_ray_scoring(path: str, directory: str, output: str) -> None:
    import ftkit
    from ftkit.pipelines.ray_engine import connected

    with connected():
        start_time = time.perf_counter()
        ftkit.score(path, directory, output=output, engine="ray")
        print(time.perf_counter() - start_time)


def train_with_gensim(corpus: str, output: str, mode: str, *flags: str) -> None:
    from gensim.models import FastText, Word2Vec

    options = dict(zip(flags[::2], flags[1::2], strict=True))
    is_hs = options.get("-loss") == "hs"
    model = (Word2Vec if options.get("-maxn") == "0" else FastText)(
        corpus_file=corpus,
        sg=mode == "skipgram",
        vector_size=int(options.get("-dim", 100)),
        window=int(options.get("-ws", 5)),
        negative=0 if is_hs else int(options.get("-neg", 5)),
        hs=is_hs,
        workers=int(options["-thread"]),
        alpha=0.05,
        sample=1e-4,
        ns_exponent=0.5,
    )
    model.wv.save_word2vec_format(f"{output}.vec")


def read_vec_with_gensim(path: str) -> None:
    from gensim.models import KeyedVectors

    KeyedVectors.load_word2vec_format(path).most_similar("king")


def write_vec_with_gensim(path: str, output: str) -> None:
    from gensim.models.fasttext import load_facebook_vectors

    load_facebook_vectors(path).save_word2vec_format(output)


def evaluate_with_gensim(path: str, analogies: str) -> None:
    from gensim.models.fasttext import load_facebook_vectors

    load_facebook_vectors(path).evaluate_word_analogies(analogies, 30_000, case_insensitive=False)


def compress_vectors(path: str, output: str) -> None:
    import compress_fasttext
    from gensim.models.fasttext import load_facebook_vectors

    dense = load_facebook_vectors(path)
    compress_fasttext.prune_ft_freq(dense, pq=True, qdim=dense.vector_size // 2).save(output)


def save_compressed_vectors(path: str, words: str, output: str) -> None:
    import numpy as np
    from compress_fasttext.models import CompressedFastTextKeyedVectors

    compressed = CompressedFastTextKeyedVectors.load(path)
    np.save(output, [compressed[word] for word in Path(words).read_text().split("\n")])


if __name__ == "__main__":
    globals()[sys.argv[2]](*sys.argv[3:])
