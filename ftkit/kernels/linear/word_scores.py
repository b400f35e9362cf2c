"""Each word's label scores under a linear classifier, in time proportional to its weights."""

from ftkit.kernels.linear.terms import SparseRows
from ftkit.kernels.native import F32, I32, inline, kernel
from ftkit.kernels.tables import TableView, add_sparse_rows


@inline
def _move_scores(
    table: TableView, rows: I32, scores: F32, thresholds: F32, out: SparseRows, size: int
) -> int:
    """Zero the scores in the columns of `rows`, and append those over their thresholds to `out`."""
    for i in range(len(rows)):
        for entry in range(table.sparse_offsets[rows[i]], table.sparse_offsets[rows[i] + 1]):
            label = table.sparse_columns[entry]
            if scores[label] > thresholds[label]:
                out.columns[size], out.values[size] = label, scores[label]
                size += 1
            scores[label] = 0
    return size


@kernel
def list_word_scores(
    word_rows: TableView,
    ngram_rows: TableView,
    word_ids: I32,
    subwords: SparseRows,
    thresholds: F32,
    scores: F32,
    out: SparseRows,
) -> None:
    """Set row i of `out` to the sum of the word's own row and its n-gram rows in `subwords`,
    where that exceeds the label's non-negative threshold. `scores` is zero on entry and exit."""
    size = 0
    for i in range(len(word_ids)):
        rows = subwords.columns[subwords.offsets[i] : subwords.offsets[i + 1]]
        add_sparse_rows(scores, word_rows, word_ids[i : i + 1], 1)
        add_sparse_rows(scores, ngram_rows, rows, 1)
        size = _move_scores(word_rows, word_ids[i : i + 1], scores, thresholds, out, size)
        size = _move_scores(ngram_rows, rows, scores, thresholds, out, size)
        out.offsets[i + 1] = size
