"""The page of `plot`, whose templates are `pages/templates/plot.*`."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ftkit.model.embedder import Embedder
from ftkit.model.index import normalize_rows
from ftkit.options.plot import PlotOptions
from ftkit.pages import render_page
from ftkit.pipelines.discovery import Shard
from ftkit.plotting.layout import compute_layout
from ftkit.plotting.points import Points, collect_frequent_words, collect_neighbors, collect_records
from ftkit.plotting.records import read_corpus
from ftkit.text.sources import chunk_strings

MAX_TEXT_LENGTH = 300
LISTED_NEIGHBOR_COUNT = 5
QUERY_EXAGGERATION = 0.6  # spreads the neighbors of a query, so that their captions fit
MIN_COSINE_DIM = 4  # with fewer, as for a classifier's two labels, unit vectors nearly coincide


def _format_text(text: str) -> str:
    text = " ".join(text.split()) or text
    return text[: MAX_TEXT_LENGTH - 1] + "…" if len(text) > MAX_TEXT_LENGTH else text


def _describe_points(points: Points, options: PlotOptions) -> dict[str, Any]:
    vectors = points.vectors
    vectors = normalize_rows(vectors) if vectors.shape[1] >= MIN_COSINE_DIM else vectors
    exaggeration = QUERY_EXAGGERATION if options.query else 1
    coordinates, neighbor_ids = compute_layout(vectors, options.seed, options.thread, exaggeration)
    coordinates = coordinates.astype(float) / (np.abs(coordinates).max() or 1)
    label_counts = Counter(label for labels in points.labels for label in labels)
    label_ids = {label: index for index, (label, _) in enumerate(label_counts.most_common())}
    return {
        "noun": points.noun,
        "labelTitle": points.label_title,
        "labelNames": list(label_ids),
        "texts": list(map(_format_text, points.texts)),
        "numbers": points.numbers,
        "sources": points.sources if len(set(points.sources)) > 1 else [],
        "labels": [[label_ids[label] for label in labels] for labels in points.labels],
        "coordinates": coordinates.round(4).tolist(),
        "neighbors": neighbor_ids[:, :LISTED_NEIGHBOR_COUNT].tolist(),
    }


def render_plot(
    embedder: Embedder,
    options: PlotOptions,
    shards: Sequence[Shard] = (),
    lines: Iterable[str] | None = None,
) -> str:
    """Return the page for the records in `shards` or `lines`, or with neither, for words."""
    options.check_input(has_records := bool(shards) or lines is not None)
    options = replace(options, label=options.label or embedder.weights.options.label)
    if not has_records:
        points = (collect_neighbors if options.query else collect_frequent_words)(embedder, options)
    elif lines is None:
        points = collect_records(embedder, read_corpus(shards, options), options)
    else:
        points = collect_records(embedder, chunk_strings(lines, "the texts"), options)
    return render_page("plot", _describe_points(points, options), description=points.description)
