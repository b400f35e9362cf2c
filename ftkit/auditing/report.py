"""The audit of a labeled input: cross-validated scores, and the rows and labels to review."""

from collections import Counter
from dataclasses import replace
from typing import Any

import numpy as np

from ftkit.auditing.cross_validation import Predictions, assign_folds, cross_validate
from ftkit.auditing.rows import NO_TEXT, RowTable
from ftkit.errors import InputError
from ftkit.evaluation.metrics import Scores
from ftkit.options.audit import AuditOptions
from ftkit.tasks import Loss
from ftkit.text.readers import read_lines
from ftkit.text.sources import Input
from ftkit.text.vocabulary import WordTable, decode_entries
from ftkit.training.dataset import read_training_data
from ftkit.training.linear.dataset import LinearDataset, build_dataset

MIN_ERROR_ODDS = {Loss.SOFTMAX: 10, Loss.OVA: 100}  # the latter multiplies two labels' odds
MIN_LABEL_TEXTS = 5  # the model rarely predicts a label with fewer, however correct its rows are
MIN_OVERLAP_COUNT, MIN_OVERLAP_FRACTION = 5, 0.05

type Findings = list[dict[str, Any]]


def _compute_scores(predictions: Predictions, names: list[str]) -> dict[str, Any]:
    gold_counts, predicted_counts, true_positives = (
        +Counter(dict(zip(names, counts, strict=True)))
        for counts in predictions.label_counts.tolist()
    )
    report = Scores(
        names,
        line_count=len(predictions.examples),
        top1_correct_count=int((predictions.top_labels == predictions.gold_labels).sum()),
        gold_counts=gold_counts,
        predicted_counts=predicted_counts,
        true_positives=true_positives,
    ).report()
    return {key: report[key] for key in ("accuracy", "micro_f1", "macro_f1", "labels")}


def _list_label_errors(
    predictions: Predictions, table: RowTable, rows: np.ndarray, names: list[str], loss: Loss
) -> Findings:
    (indices,) = np.nonzero((odds := predictions.error_odds) >= MIN_ERROR_ODDS[loss])
    return [
        table.describe_row(int(rows[predictions.examples[i]]))
        | {
            "suggested": names[predictions.suggested_labels[i]],
            "replaces": names[label] if (label := predictions.replaced_labels[i]) >= 0 else None,
            "probability": float(predictions.suggested_probabilities[i]),
            "odds": float(odds[i]),
        }
        for i in indices[np.lexsort((predictions.examples[indices], -odds[indices]))]
    ]


def _list_conflicts(table: RowTable, rows: np.ndarray, groups: np.ndarray) -> Findings:
    """Return the texts that occur with different label sets, the most frequent first."""
    is_repeated, duplicates = np.bincount(groups)[groups] > 1, dict[int, Findings]()
    for group, row in zip(groups[is_repeated].tolist(), rows[is_repeated].tolist(), strict=True):
        duplicates.setdefault(group, []).append(table.describe_row(row))
    return [
        {"rows": members}
        for members in sorted(duplicates.values(), key=len, reverse=True)
        if len({frozenset(member["labels"]) for member in members}) > 1
    ]


def _list_overlaps(predictions: Predictions, names: list[str]) -> Findings:
    """Return the label pairs with the largest fraction of their rows predicted as the other."""
    is_error = predictions.top_labels != predictions.gold_labels
    pairs = np.column_stack([predictions.gold_labels, predictions.top_labels])[is_error]
    pairs, counts = np.unique(np.sort(pairs, axis=1), axis=0, return_counts=True)
    fractions = counts / predictions.label_counts[0][pairs].sum(axis=1)
    (indices,) = np.nonzero((counts >= MIN_OVERLAP_COUNT) & (fractions >= MIN_OVERLAP_FRACTION))
    return [
        {
            "labels": [names[label] for label in pairs[i]],
            "count": int(counts[i]),
            "fraction": float(fractions[i]),
        }
        for i in indices[np.argsort(-fractions[indices], kind="stable")]
    ]


def _count_label_texts(dataset: LinearDataset, groups: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each label's number of distinct texts, and its first example."""
    offsets, label_count = dataset.targets.offsets[: len(groups) + 1], dataset.label_count
    examples = np.arange(len(groups)).repeat(np.diff(offsets))
    labels = dataset.targets.columns[: offsets[-1]]
    pairs = np.unique(groups[examples] * label_count + labels)
    np.minimum.at(first_examples := np.full(label_count, len(groups)), labels, examples)
    return np.bincount(pairs % label_count, minlength=label_count), first_examples


def _find_leaks(
    table: RowTable, first_rows: np.ndarray, test: RowTable, text_ids: np.ndarray
) -> dict[str, Any]:
    """`first_rows[text id]` is the text's first example in `table`, or negative if it has none."""
    if not (row_count := int((text_ids != NO_TEXT).sum())):
        raise InputError("the -test input has no text")
    matches = np.where(text_ids == NO_TEXT, -1, first_rows[text_ids])
    leaks = [
        test.describe_row(row) | {"training_row": table.describe_row(int(matches[row]))}
        for row in np.flatnonzero(matches >= 0).tolist()
    ]
    return {"test_rows": row_count, "leaks": leaks}


def run_audit(source: Input, options: AuditOptions) -> dict[str, Any]:
    """Return the report that `audit -json` prints."""
    test_chunks = None
    if options.test is not None:  # this call reports a missing file before any work
        test_options = replace(options, weightField="")
        test_chunks = read_lines(options.test, test_options, id_field=options.idField)
    table = RowTable(read_lines(source, options, id_field=options.idField), options.label)
    data = read_training_data(table.get_indexed_chunks(), options)
    assert data.examples is not None
    training_options, rows = data.resolve_options(data.options), data.examples.get_targets().values
    assert rows is not None

    texts = WordTable()
    text_ids, first_examples, groups = np.unique(
        table.compute_text_ids(texts, training_options, add=True)[rows],
        return_index=True,
        return_inverse=True,
    )
    if len(text_ids) < 2:
        raise InputError("every row has the same text; cross-validation needs two or more texts")
    leaks: dict[str, Any] = {"test_rows": None, "leaks": None}
    if test_chunks is not None:
        test, first_rows = RowTable(test_chunks, options.label), np.full(len(texts) + 1, -1)
        first_rows[text_ids] = rows[first_examples]
        test_ids = test.compute_text_ids(texts, training_options, add=False)
        leaks = _find_leaks(table, first_rows, test, test_ids)
    del texts

    dataset = build_dataset(data.examples, training_options)
    names = decode_entries(data.corpus.vocabulary.label_texts)
    text_counts, label_examples = _count_label_texts(dataset, groups)
    is_rare = text_counts < MIN_LABEL_TEXTS
    folds = assign_folds(dataset, groups, options.folds, options.seed)
    predictions = cross_validate(dataset, folds, training_options, is_trusted=is_rare)
    return {
        "rows": len(rows),
        "duplicate_rows": len(rows) - len(text_ids),
        "folds": int(folds.max()) + 1,
        **_compute_scores(predictions, names),
        "label_errors": _list_label_errors(
            predictions, table, rows, names, training_options.loss_type
        ),
        "conflicts": _list_conflicts(table, rows, groups),
        "overlaps": _list_overlaps(predictions, names),
        "rare_labels": [
            table.describe_row(int(rows[label_examples[label]]))
            | {"label": names[label], "texts": int(text_counts[label])}
            for label in np.argsort(text_counts, kind="stable")
            if is_rare[label] and text_counts[label]
        ],
        **leaks,
    }
