"""Labels and their probabilities."""

from collections.abc import Iterable, Iterator
from functools import cached_property, partial

import numpy as np

from ftkit.errors import ModelError, OptionError
from ftkit.kernels import predict
from ftkit.kernels.native import LANES, allocate_aligned, copy_padded, round_up_to_lanes
from ftkit.kernels.prefetch import EMPTY_PREFETCH_QUEUE
from ftkit.kernels.projected_rows import Projection
from ftkit.kernels.token_cache import EmbeddingWorkspace
from ftkit.kernels.top_k import RADIX_COUNTER_COUNT
from ftkit.model.calibration import Calibration
from ftkit.model.embedder import Embedder, Strings, create_workspace
from ftkit.model.pool import WorkspacePool
from ftkit.model.ranked import Ranked
from ftkit.model.tables import EmbeddingTable
from ftkit.model.tree import build_tree_children, build_tree_parents, iterate_tree_levels
from ftkit.options import RankingOptions, format_close_match, parse_number, parse_options
from ftkit.parallel import chunk_slices, for_each_chunk
from ftkit.tasks import REGRESSION, Loss
from ftkit.text.sources import TextChunk
from ftkit.text.string_array import PADDING, StringArray, encode_text
from ftkit.text.vocabulary import decode_entries

CHUNK_PREDICTIONS = 1 << 18  # (text, label) pairs in memory at once
MAX_LOGIT_TABLE_BYTES = 64 << 20
MIN_LOGIT_TABLE_RATIO = 8  # of the size of the n-gram rows to that of their logits
NO_OUTPUT = np.empty((0, 0), np.float32)
NO_SCORES = np.empty(0, np.float32)
NO_CALIBRATION = Calibration(1, 0, NO_SCORES)
NO_TREE = np.empty((0, 2), np.int32)


class Classifier:
    def __init__(self, embedder: Embedder) -> None:
        weights = embedder.weights
        if not weights.options.task.is_supervised:
            raise ModelError(
                f"this is a {weights.options.model} model of word vectors, with no labels to "
                "predict; train a classifier with `supervised`"
            )
        if weights.options.task is REGRESSION:
            raise ModelError(
                "this regression model has no labels or probabilities; "
                "`predict` gives its values, and `test` its errors"
            )
        vocabulary = weights.vocabulary
        self.embedder, self.label_count = embedder, vocabulary.label_count
        self.label_names = decode_entries(vocabulary.label_texts)
        self.loss = loss = weights.options.loss_type
        self._is_linear = weights.linear is not None
        self._output = output = NO_OUTPUT if weights.output is None else weights.output.read_rows()
        self._label_counts = vocabulary.counts[vocabulary.word_count :]
        self._normalizer = embedder.normalizer
        self._name_array = np.array(self.label_names, object)
        children = build_tree_children(self._label_counts) if loss == Loss.HS else NO_TREE
        create_embedding = partial(create_workspace, embedder.kernel_model)
        if self.label_count <= LANES < weights.dim:  # cache logits, which are shorter than vectors
            create_embedding = partial(
                create_embedding, _create_projection(output, weights.ngram_rows)
            )
            output = np.eye(self.label_count)
        calibration = weights.linear.calibration if weights.linear else NO_CALIBRATION
        layer = copy_padded(output), copy_padded(output.T), calibration, children
        self._workspaces = WorkspacePool(
            lambda: _create_workspace(create_embedding(), loss, *layer)
        )

    def resolve_k(self, k: int) -> int:
        """Return the number of labels that `k` selects."""
        if type(k) is not int or (k < 1 and k != -1):
            k = parse_number("-k", parse_options(RankingOptions, {"k": k}).k, int, maximum=2**63)
        return self.label_count if k == -1 else min(k, self.label_count)

    def predict_one(
        self, text: str, k: int, threshold: float
    ) -> tuple[tuple[str, ...], np.ndarray]:
        """Return one text's top labels and probabilities. Programs call this for each document,
        so every Python operation in it is measurable."""
        try:
            data = text.encode() + PADDING
        except AttributeError, UnicodeEncodeError:
            data = encode_text(text) + PADDING
        if self._normalizer:
            data = self._normalizer.normalize_text(data)
        k = 1 if k == 1 else self.resolve_k(k)
        if threshold:
            threshold = _parse_threshold(threshold)
        workspace = self._workspaces.acquire()
        count = predict.predict_one.call_unchecked(workspace.address, data, k, threshold)
        if count == 1:
            labels: tuple[str, ...] = (self.label_names[workspace.best_labels.item(0)],)
        else:
            labels = tuple(self._name_array[workspace.best_labels[:count]].tolist())
        probabilities = workspace.best_probabilities[:count].copy()
        self._workspaces.idle.append(workspace)
        return labels, probabilities

    def predict(
        self,
        texts: Strings,
        k: int = 1,
        threshold: float = 0.0,
        allowed_label_ids: np.ndarray | None = None,
        thread_count: int | None = None,
    ) -> Ranked:
        """Return each text's top `k` labels, out of all or out of `allowed_label_ids`."""
        k, threshold = self.resolve_k(k), _parse_threshold(threshold)
        if allowed_label_ids is not None:
            return self._predict_subset(texts, k, threshold, allowed_label_ids, thread_count)
        return self._rank_labels(texts, k, threshold, NO_SCORES, thread_count)

    def predict_with_raw_scores(
        self, texts: Strings, thread_count: int | None = None
    ) -> tuple[Ranked, np.ndarray]:
        """Return each text's top label and, if the model is linear, its uncalibrated score."""
        raw_scores = np.empty(len(texts) * self._is_linear, np.float32)
        return self._rank_labels(texts, 1, 0.0, raw_scores, thread_count), raw_scores

    def _rank_labels(
        self,
        texts: Strings,
        k: int,
        threshold: float,
        raw_scores: np.ndarray,
        thread_count: int | None,
    ) -> Ranked:
        ranked = Ranked.create_empty(len(texts), k)

        def process_batch(batch: StringArray, chunk: slice) -> None:
            with self._workspaces.use_workspace() as workspace:
                outputs = ranked.ids[chunk], ranked.scores[chunk], raw_scores[chunk]
                predict.predict_texts(workspace, batch.spans, threshold, *outputs)

        self.embedder.for_each_batch(process_batch, texts, self._overhead_bytes, thread_count)
        return ranked

    def predict_probabilities(self, texts: Strings, thread_count: int | None = None) -> np.ndarray:
        """Return a matrix of shape (text_count, label_count)."""
        probabilities = np.zeros((len(texts), self.label_count), np.float32)

        def process_batch(batch: StringArray, chunk: slice) -> None:
            with self._workspaces.use_workspace() as workspace:
                predict.score_texts(workspace, batch.spans, probabilities[chunk])

        self.embedder.for_each_batch(process_batch, texts, self._overhead_bytes, thread_count)
        return probabilities

    def iterate_line_batches(
        self, chunks: Iterable[TextChunk], k: int
    ) -> Iterator[tuple[TextChunk, StringArray]]:
        """Split `chunks` into batches of lines whose top `k` labels take bounded memory."""
        size = CHUNK_PREDICTIONS // self.resolve_k(k)
        splits = ((chunk, StringArray.from_terminated_bytes(chunk.data)) for chunk in chunks)
        return (
            (chunk, lines[batch])
            for chunk, lines in splits
            for batch in chunk_slices(len(lines), size)
        )

    def resolve_label_ids(self, labels: str | Iterable[str]) -> np.ndarray:
        """Return the ids of labels, named with or without their prefix."""
        labels, ids = [labels] if isinstance(labels, str) else list(labels), self._label_ids
        for label in labels:
            if label not in ids:
                hint = (
                    format_close_match(label, ids) or f"; it has {', '.join(self.label_names[:5])}"
                )
                raise OptionError(f"the model has no label {label!r}{hint}")
        return np.array([ids[label] for label in labels], np.int32)

    def get_label_weights(self, label_ids: np.ndarray) -> np.ndarray:
        """Return the vectors whose dot products with a text's vector are these labels' scores.

        Under `hs` that is the sum of the inner nodes' rows on the path, signed by the turn.
        """
        if self._is_linear:
            return (np.arange(self.label_count) == label_ids[:, None]).astype(np.float32)
        if self.loss != Loss.HS:
            return self._output[label_ids]
        weights = np.zeros((len(label_ids), self._output.shape[1]), np.float32)
        for indices, edges in iterate_tree_levels(self._tree_parents, label_ids):
            weights[indices] += self._output[edges >> 1] * (2 * (edges & 1) - 1)[:, None]
        return weights

    @cached_property
    def _label_ids(self) -> dict[str, int]:
        prefix = self.embedder.weights.options.label
        ids = {name.removeprefix(prefix): i for i, name in enumerate(self.label_names)}
        return ids | {name: i for i, name in enumerate(self.label_names)}

    @cached_property
    def _tree_parents(self) -> np.ndarray:
        return build_tree_parents(self._label_counts)

    @property
    def _overhead_bytes(self) -> int:
        return 16 + self._output.size // 100 + self.label_count

    def _predict_subset(
        self,
        texts: Strings,
        k: int,
        threshold: float,
        label_ids: np.ndarray,
        thread_count: int | None,
    ) -> Ranked:
        """Probabilities are not renormalized, so a threshold means the same as without a subset."""
        label_ids = np.unique(label_ids)
        ranked = Ranked.create_empty(len(texts), min(k, len(label_ids)))

        def process_chunk(chunk: slice) -> None:
            probabilities = self.predict_probabilities(texts[chunk], thread_count=1)
            indices, ranked.scores[chunk] = Ranked.from_scores(
                probabilities[:, label_ids], k, probabilities.any(axis=1), threshold
            )
            ranked.ids[chunk] = np.append(label_ids, -1)[indices]

        for_each_chunk(
            process_chunk, len(texts), CHUNK_PREDICTIONS // self.label_count, thread_count
        )
        return ranked


def _create_projection(output: np.ndarray, ngram_rows: EmbeddingTable) -> Projection:
    """Return the projection by `output`, with a table of logits unless that would be too large."""
    max_bytes = min(ngram_rows.nbytes // MIN_LOGIT_TABLE_RATIO, MAX_LOGIT_TABLE_BYTES)
    row_count = len(ngram_rows) if 4 * len(output) * len(ngram_rows) <= max_bytes else 0
    return Projection(output=copy_padded(output), logits=allocate_aligned(row_count, len(output)))


def _parse_threshold(threshold: float) -> float:
    if type(threshold) is float and 0 <= threshold <= 1:
        return threshold
    return parse_options(RankingOptions, {"threshold": threshold}).threshold


def _create_workspace(
    embedding: EmbeddingWorkspace,
    loss: Loss,
    rows: np.ndarray,
    columns: np.ndarray,
    calibration: Calibration,
    children: np.ndarray,
) -> predict.PredictionWorkspace:
    linear_dim = len(calibration.biases)
    label_count, dim = linear_dim or len(rows), linear_dim or len(columns)
    batch_size = LANES if label_count < 1 << 16 else 2
    return predict.PredictionWorkspace(
        embedding=embedding,
        loss=loss,
        label_count=label_count,
        rows=rows,
        columns=columns,
        biases=copy_padded(calibration.biases[None])[0],
        slopes=copy_padded(calibration.slopes[None])[0],
        logit_scale=calibration.scale,
        spread_exponent=calibration.exponent,
        children=children,
        identity_indices=np.arange(max(dim, LANES), dtype=np.int32),
        prefetch_queue=EMPTY_PREFETCH_QUEUE,
        hidden=allocate_aligned(batch_size, round_up_to_lanes(dim)),
        feature_counts=np.zeros(batch_size, np.int64),
        scores=allocate_aligned(batch_size, round_up_to_lanes(label_count)),
        nodes=allocate_aligned(1, 3 * round_up_to_lanes(label_count))[0],
        keys=np.zeros(2 * label_count + RADIX_COUNTER_COUNT, np.int64),
        best_labels=np.zeros(label_count, np.int64),
        best_probabilities=np.zeros(label_count),
    )
