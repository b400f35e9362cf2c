"""Time one Python entry point, on ftkit or on a peer: api_suite.py MODULE NAME DIRECTORY

An entry's parameters name attributes of `BenchmarkInputs`, which are loaded before the timer
starts. There is no warm-up call. The peers run this file on Python 3.11.
"""

import importlib
import inspect
import pickle
import sys
import time
from collections import deque
from collections.abc import Callable, Iterable
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np


def call_each(function: Callable[..., Any], *items: Iterable[Any]) -> None:
    deque(map(function, *items), maxlen=0)  # noqa: B912 - Python 3.11 has no `strict`


SHARED: dict[str, Callable[..., Any]] = {
    "load_model": lambda module, get_path: module.load_model(get_path("classifier.bin")).predict(
        "a"
    ),
    "save_model": lambda vectors, get_path: vectors.save_model(get_path("out")),
    "train_supervised": lambda module, get_path: module.train_supervised(
        get_path("test.txt"), lr=0.5, wordNgrams=2, dim=48, thread=2, verbose=0
    ),
    "train_unsupervised": lambda module, get_path: module.train_unsupervised(
        get_path("text.txt"), "cbow", epoch=1, dim=72, thread=2, verbose=0
    ),
    "tokenize": lambda module, lines: call_each(module.tokenize, lines),
    "predict": lambda classifier, lines: call_each(classifier.predict, lines),
    "predict, a list": lambda classifier, lines: classifier.predict(lines),
    "predict, k=-1": lambda classifier, lines: classifier.predict(lines[::4], -1),
    "predict, quantized": lambda quantized, lines: call_each(quantized.predict, lines),
    "test": lambda classifier, get_path: classifier.test(get_path("test.txt")),
    "test_label": lambda classifier, get_path: classifier.test_label(get_path("test.txt"), 3),
    "get_meter": lambda classifier, get_path: classifier.get_meter(
        get_path("test.txt"), 5
    ).precision_at_recall(0.5),
    "get_line": lambda classifier, lines: call_each(classifier.get_line, lines),
    "get_words": lambda classifier: classifier.get_words(include_freq=True),
    "get_labels": lambda classifier: classifier.get_labels(include_freq=True),
    "get_word_id": lambda vectors, words: call_each(vectors.get_word_id, words),
    "get_label_id": lambda classifier, labels: call_each(classifier.get_label_id, labels),
    "get_subword_id": lambda vectors, words: call_each(vectors.get_subword_id, words),
    "get_subwords": lambda vectors, unique_words: call_each(vectors.get_subwords, unique_words),
    "get_word_vector": lambda vectors, words: call_each(vectors.get_word_vector, words),
    "get_word_vector, all new": lambda vectors, unique_words: call_each(
        vectors.get_word_vector, unique_words
    ),
    "get_word_vector, into an array": lambda vectors, words: np.array(
        list(map(vectors.get_word_vector, words[: len(words) // 4]))
    ),
    "get_sentence_vector": lambda vectors, lines: call_each(vectors.get_sentence_vector, lines),
    "get_input_vector": lambda vectors, unique_words: call_each(
        vectors.get_input_vector, range(len(unique_words))
    ),
    "get_input_matrix": lambda vectors: vectors.get_input_matrix(),
    "get_output_matrix": lambda vectors: vectors.get_output_matrix(),
    "set_matrices": lambda vectors, matrices: vectors.set_matrices(*matrices),
    "get_nearest_neighbors": lambda vectors, queries: call_each(
        vectors.get_nearest_neighbors, queries
    ),
    "get_analogies": lambda vectors, queries: call_each(
        vectors.get_analogies, queries, queries[1:], queries[2:]
    ),
    "quantize": lambda classifier: classifier.quantize(cutoff=30_000, qnorm=True, thread=2),
    "reduce_model": lambda util, vectors: util.reduce_model(vectors, 32),
}

# Each entry is paired with its equivalent in SHARED, if there is one.
FTKIT_ONLY: dict[str, tuple[Callable[..., Any], str | None]] = {
    "predict_batch": (lambda classifier, lines: classifier.predict_batch(lines), "predict, a list"),
    "predict_proba": (
        lambda classifier, lines: classifier.predict_proba(lines[::4]),
        "predict, k=-1",
    ),
    "count_known_words": (lambda classifier, lines: classifier.count_known_words(lines), None),
    "get_word_vectors": (
        lambda vectors, words: vectors.get_word_vectors(words[: len(words) // 4]),
        "get_word_vector, into an array",
    ),
    "get_word_vectors, typos": (
        lambda vectors, unique_words: vectors.get_word_vectors(unique_words[::20], typos=True),
        None,
    ),
    "get_sentence_vectors": (
        lambda vectors, lines: vectors.get_sentence_vectors(lines),
        "get_sentence_vector",
    ),
    "get_sentence_vectors, sif": (
        lambda vectors, lines: vectors.get_sentence_vectors(lines, pooling="sif"),
        "get_sentence_vector",
    ),
    "plot": (lambda vectors, get_path: vectors.plot(get_path("test.txt")), None),
    "save_projector": (lambda vectors, get_path: vectors.save_projector(get_path("out")), None),
    "nearest": (lambda vectors, queries: vectors.nearest(queries), "get_nearest_neighbors"),
    "scores": (
        lambda classifier, get_path: classifier.scores(get_path("test.txt")).report(),
        "test",
    ),
    "html_report": (
        lambda classifier, get_path: classifier.html_report(get_path("test.txt")),
        None,
    ),
    "explain": (lambda classifier, lines: call_each(classifier.explain, lines[::20]), None),
    "strongest_words": (lambda classifier: classifier.strongest_words(), None),
    "evaluate": (lambda vectors, get_path: vectors.evaluate(get_path("analogies.txt")), None),
    "shrink": (lambda classifier: classifier.shrink(0, budget="2MB"), "quantize"),
    "audit": (lambda module, get_path: module.audit(get_path("test.txt"), verbose=0), None),
    "compare": (lambda module, vectors: module.compare(vectors, vectors), None),
    "score": (
        lambda module, get_path: module.score(
            get_path("classifier.bin"), get_path("shards"), output=get_path("out")
        ),
        None,
    ),
    "embed": (
        lambda module, get_path: module.embed(
            get_path("vectors.bin"), get_path("shards"), output=get_path("out")
        ),
        None,
    ),
    "search": (
        lambda module, get_path, queries: module.search(
            get_path("vectors.bin"), get_path("shards"), queries
        ),
        None,
    ),
    "dedupe": (
        lambda module, get_path: module.dedupe(
            get_path("vectors.bin"), get_path("shards"), output=get_path("out")
        ),
        None,
    ),
    "find_duplicates": (
        lambda module, vectors, lines: module.find_duplicates(vectors, lines),
        None,
    ),
    "pickle": (lambda quantized: pickle.loads(pickle.dumps(quantized)), None),
    "FastTextClassifier": (
        lambda sklearn, lines, labels: (
            sklearn.FastTextClassifier(lr=0.5, wordNgrams=2, dim=48)
            .fit(lines, labels)
            .predict(lines)
        ),
        "train_supervised",
    ),
    "FastTextVectorizer": (
        lambda sklearn, lines, get_path: sklearn.FastTextVectorizer(
            get_path("vectors.bin")
        ).fit_transform(lines),
        "get_sentence_vector",
    ),
}


class BenchmarkInputs:
    def __init__(self, name: str, directory: str) -> None:
        self.name, self.module = name, importlib.import_module(name)
        self.get_path = lambda file: str(Path(directory, file))

    def _read_lines(self, file: str) -> list[str]:
        return Path(self.get_path(file)).read_bytes().decode().split("\n")[:-1]

    util = cached_property(lambda self: importlib.import_module(f"{self.name}.util"))
    sklearn = cached_property(lambda self: importlib.import_module(f"{self.name}.sklearn"))
    vectors = cached_property(lambda self: self.module.load_model(self.get_path("vectors.bin")))
    classifier = cached_property(
        lambda self: self.module.load_model(self.get_path("classifier.bin"))
    )
    quantized = cached_property(lambda self: self.module.load_model(self.get_path("quantized.ftz")))
    lines = cached_property(lambda self: self._read_lines("text.txt"))
    labels = cached_property(
        lambda self: [line.split()[0] for line in self._read_lines("test.txt")]
    )
    words = cached_property(lambda self: self._read_lines("words.txt"))
    unique_words = cached_property(lambda self: list(dict.fromkeys(self.words)))
    queries = cached_property(lambda self: self._read_lines("queries.txt"))
    matrices = cached_property(
        lambda self: (self.vectors.get_input_matrix(), self.vectors.get_output_matrix())
    )


def main(module: str, name: str, directory: str) -> None:
    entry, inputs = SHARED.get(name) or FTKIT_ONLY[name][0], BenchmarkInputs(module, directory)
    arguments = [getattr(inputs, name) for name in inspect.signature(entry).parameters]
    start_time = time.perf_counter()
    entry(*arguments)
    print(time.perf_counter() - start_time)


if __name__ == "__main__":
    main(*sys.argv[1:])
