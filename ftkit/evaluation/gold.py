"""Split a test set into batches of labeled lines, with their gold labels as ids."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from ftkit.errors import InputError
from ftkit.model.classifier import Classifier
from ftkit.parallel import map_ordered
from ftkit.text.labels import LABEL_SPACE, check_labels
from ftkit.text.sources import TextChunk
from ftkit.text.string_array import StringArray, encode_text
from ftkit.text.vocabulary import decode_entries, unique_with_inverse


@dataclass(frozen=True)
class LabeledBatch:
    """`lines[gold_rows[i]]` has the label `gold_ids[i]`. The pairs are distinct and sorted."""

    lines: StringArray
    label_names: list[str]  # the model's labels, then the batch's labels that the model lacks
    gold_rows: np.ndarray
    gold_ids: np.ndarray
    unlabeled_count: int  # skipped lines, other than blank ones

    @classmethod
    def from_lines(
        cls, classifier: Classifier, chunk: TextChunk, lines: StringArray
    ) -> LabeledBatch:
        weights, names = classifier.embedder.weights, classifier.label_names
        tokens, line_indices = lines.find_tokens(prefix := encode_text(weights.options.label))
        unique_tokens, inverse = unique_with_inverse(tokens)
        labels = StringArray.from_terminated_bytes(
            unique_tokens.to_terminated_bytes(0).replace(LABEL_SPACE, b" "), 0
        )
        ids = weights.vocabulary.lookup_label_ids(labels)
        unknown = np.flatnonzero(ids < 0)
        check_labels(chunk, prefix, unique_tokens[unknown], names)
        if len(unknown):
            ids[unknown] = len(names) + np.arange(len(unknown))
            names = names + decode_entries(labels[unknown])
        labeled, rows = np.unique(line_indices, return_inverse=True)
        gold_rows, gold_ids = np.divmod(np.unique(rows * len(names) + ids[inverse]), len(names))
        _, unlabeled = lines[np.delete(np.arange(len(lines)), labeled)].find_tokens()
        return cls(lines[labeled], names, gold_rows, gold_ids, len(np.unique(unlabeled)))

    @property
    def first_gold_ids(self) -> np.ndarray:
        """Each line's gold label of lowest id."""
        return self.gold_ids[self.gold_rows.searchsorted(np.arange(len(self.lines)))]

    def is_gold(self, label_ids: np.ndarray) -> np.ndarray:
        """Test `label_ids` of shape (line_count, k), where -1 stands for no prediction."""
        stride = len(self.label_names)
        keys = np.arange(len(self.lines))[:, None] * stride + label_ids
        return np.isin(keys, self.gold_rows * stride + self.gold_ids) & (label_ids >= 0)


def map_labeled_batches[Result](
    function: Callable[[LabeledBatch], Result],
    classifier: Classifier,
    chunks: Iterable[TextChunk],
    k: int,
    thread_count: int | None = None,
) -> Iterator[Result]:
    """Apply `function` on threads to batches whose top `k` labels take bounded memory.

    Raises InputError after the last batch if no line has a label.
    """

    def process_batch(item: tuple[TextChunk, StringArray]) -> tuple[LabeledBatch, Result]:
        return (batch := LabeledBatch.from_lines(classifier, *item)), function(batch)

    line_count = unlabeled_count = 0
    batches = classifier.iterate_line_batches(chunks, k)
    for batch, result in map_ordered(process_batch, batches, thread_count):
        line_count += len(batch.lines)
        unlabeled_count += batch.unlabeled_count
        yield result
    if not line_count:
        prefix = classifier.embedder.weights.options.label
        raise InputError(
            f"none of the {unlabeled_count:,} lines of the test set has a label; the model's "
            f"labels start with {prefix}, and a table needs -textField and -labelField"
            if unlabeled_count
            else "the test set is empty; it needs lines with a label"
        )
