"""Private copies of the shared rows that one shard of a deterministic step trains."""

from ftkit.kernels.native import F32, I32, Matrix, Struct, inline, noinline
from ftkit.kernels.vector_ops import set_scaled


class RowCopies(Struct):
    """One thread's copies, made on first use. A slot is a row index of `matrix`.

    `slots` and `rows` are a sparse set (Briggs and Torczon, 1993), so `count = 0` clears them.
    """

    shared_matrix: Matrix
    shared_accumulator: F32  # AdaGrad's, by row; empty for SGD
    matrix: Matrix  # (capacity, padded_dim); empty if the thread updates `shared_matrix` directly
    accumulator: F32  # by slot
    slots: I32  # by shared row; stale for a row without a copy
    rows: I32  # by slot; as long as `slots`, because `merge_copies` uses both as scratch
    count: int


@inline
def assign_slot(copies: RowCopies, row: int) -> tuple[int, bool]:
    """Return the slot of `row`, and whether this call assigned it."""
    slot = copies.slots[row]
    if slot < copies.count and copies.rows[slot] == row:
        return slot, False
    slot = copies.slots[row] = copies.count
    copies.rows[slot], copies.count = row, slot + 1
    return slot, True


@noinline
def redirect_to_copies(copies: RowCopies, rows: I32) -> None:
    """Replace each of `rows` by its slot, and copy those that have none yet."""
    for i in range(len(rows)):
        slot, is_new = assign_slot(copies, rows[i])
        if is_new:
            set_scaled(copies.matrix[slot], copies.shared_matrix[rows[i]], 1)
            if len(copies.accumulator):
                copies.accumulator[slot] = copies.shared_accumulator[rows[i]]
        rows[i] = slot
