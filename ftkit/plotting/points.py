"""The points of a plot: words, words with their neighbors, or records."""

from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np

from ftkit.errors import InputError, ModelError
from ftkit.log import warn
from ftkit.model.classifier import Classifier
from ftkit.model.decisions import DecisionRule
from ftkit.model.embedder import Embedder
from ftkit.model.neighbors import NeighborIndex
from ftkit.model.sentences import SentenceEmbedder, resolve_pooling
from ftkit.options import PredictionOptions
from ftkit.options.plot import PlotOptions
from ftkit.plotting.records import sample_records
from ftkit.tasks import CLASSIFICATION
from ftkit.text.sources import TextChunk
from ftkit.text.string_array import split_tokens
from ftkit.text.vocabulary import decode_entries


@dataclass(frozen=True)
class Points:
    """Each list has an item for each row of `vectors`."""

    noun: str  # "word" or "record"
    description: str
    vectors: np.ndarray
    texts: list[str]
    numbers: list[int]  # a record's line, or a word's 1-based rank (0 if it is unknown)
    labels: list[list[str]]
    label_title: str = "Label"
    sources: list[str] = field(default_factory=list)  # only for records


def _select_nonzero(vectors: np.ndarray) -> np.ndarray:
    """Return the indices of the rows that have a direction."""
    return np.flatnonzero(vectors.any(axis=1) & np.isfinite(vectors).all(axis=1))


def collect_frequent_words(embedder: Embedder, options: PlotOptions) -> Points:
    vectors = embedder.embed_word_ids(slice(options.sample), thread_count=options.thread)
    if not len(ids := _select_nonzero(vectors)):
        raise ModelError("the model has no word vectors to plot")
    vocabulary = embedder.weights.vocabulary
    return Points(
        noun="word",
        description=f"The {len(ids):,} most frequent of {vocabulary.word_count:,} words",
        vectors=vectors[ids],
        texts=decode_entries(vocabulary.word_texts[ids]),
        numbers=(ids + 1).tolist(),
        labels=[[]] * len(ids),
    )


def collect_neighbors(embedder: Embedder, options: PlotOptions) -> Points:
    """The queries come first. A word's labels are the queries that list it, nearest first."""
    queries = list(dict.fromkeys(word for query in options.query for word in split_tokens(query)))
    vectors = embedder.embed_words(queries)
    if not len(indices := _select_nonzero(vectors)):
        raise InputError("no word of -query has a vector in this model")
    for index in np.setdiff1d(np.arange(len(queries)), indices):
        warn(f"unknown word: {queries[index]} has no vector in this model")
    queries, vectors = [queries[index] for index in indices], vectors[indices]
    ranked = NeighborIndex(embedder).search_words(queries, options.k, vectors)
    query_ids = embedder.lookup_word_ids(queries).tolist()
    labels: dict[int, list[str]] = {}
    for index in np.argsort(-ranked.scores, axis=None, kind="stable").tolist():
        if (word_id := int(ranked.ids.flat[index])) >= 0:
            labels.setdefault(word_id, []).append(queries[index // ranked.ids.shape[1]])
    query_labels = [
        [query, *labels.pop(word_id, [])] for query, word_id in zip(queries, query_ids, strict=True)
    ]
    ids = np.array(list(labels), np.int32)
    return Points(
        noun="word",
        description=f"The {ranked.ids.shape[1]:,} nearest words to each query",
        vectors=np.concatenate([vectors, embedder.embed_word_ids(ids)]),
        texts=queries + decode_entries(embedder.weights.vocabulary.word_texts[ids]),
        numbers=[word_id + 1 for word_id in [*query_ids, *labels]],
        labels=[*query_labels, *labels.values()],
        label_title="Query",
    )


def _predict_labels(embedder: Embedder, texts: list[str]) -> list[list[str]]:
    classifier, prefix = Classifier(embedder), embedder.weights.options.label
    names = [[name.removeprefix(prefix)] for name in classifier.label_names]
    ids = DecisionRule(classifier, PredictionOptions()).predict(texts).ids[:, 0].tolist()
    return [names[label_id] if label_id >= 0 else [] for label_id in ids]


def collect_records(
    embedder: Embedder, chunks: Iterable[TextChunk], options: PlotOptions
) -> Points:
    """If no sampled record has a label, a classifier's predictions take their place."""
    pooling = resolve_pooling(embedder.weights, options.pooling, "sif")
    records, record_count = sample_records(chunks, options.sample, options.seed, options.label)
    if not (sample_size := len(records)):
        raise InputError("the input has no records")
    records = [record for record in records if record.text]
    texts = [record.text for record in records]
    vectors = SentenceEmbedder(embedder, pooling).embed_texts(texts, options.thread)
    if not len(indices := _select_nonzero(vectors)):
        raise InputError(f"none of the {sample_size:,} sampled records has a word with a vector")
    description = f"{len(indices):,} of {record_count:,} records, with -pooling {pooling}"
    if omitted_count := sample_size - len(indices):
        description += f" · Sampled records with no vector: {omitted_count:,}"
    records = [records[index] for index in indices]
    texts, labels = [record.text for record in records], [record.labels for record in records]
    is_predicted = embedder.weights.options.task is CLASSIFICATION and not any(labels)
    return Points(
        noun="record",
        description=description,
        vectors=vectors[indices],
        texts=texts,
        numbers=[record.line_number for record in records],
        labels=_predict_labels(embedder, texts) if is_predicted else labels,
        label_title="Predicted label" if is_predicted else "Label",
        sources=[record.source for record in records],
    )
