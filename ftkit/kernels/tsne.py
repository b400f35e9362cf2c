"""The two terms of t-SNE's gradient in the plane (van der Maaten and Hinton 2008).

With w_ij = 1 / (1 + |y_i - y_j|^2), the gradient for y_i is proportional to
`attraction[i] - repulsion[i] / sum(w)`. Coordinates are the two rows of a matrix.
"""

from ftkit.kernels.native import F32, I32, I64, LANES, Matrix, kernel
from ftkit.kernels.native.primitives import lane_sum, load, splat

PADDING_COORDINATE = 1e8  # so distant that a padding point's weight is negligible


@kernel
def compute_attraction(
    points: Matrix, first: int, offsets: I64, columns: I32, affinities: F32, out: Matrix
) -> None:
    """`out[:, i] = sum(p_ij * w_ij * (y_i - y_j))` for the points from `first` on.

    `offsets`, `columns` and `affinities` are all rows of p in CSR form.
    """
    xs, ys = points[0], points[1]
    for i in range(len(out[0])):
        x, y, total_x, total_y = xs[first + i], ys[first + i], 0.0, 0.0
        for entry in range(offsets[first + i], offsets[first + i + 1]):
            dx, dy = x - xs[columns[entry]], y - ys[columns[entry]]
            force = affinities[entry] / (1 + dx * dx + dy * dy)
            total_x += force * dx
            total_y += force * dy
        out[0, i], out[1, i] = total_x, total_y


@kernel
def compute_repulsion(points: Matrix, others: Matrix, out: Matrix) -> None:
    """`out[:2, i] = sum(w_ij^2 * (y_i - y_j))` and `out[2, i] = sum(w_ij)`, over j in `others`.

    The rows of `others` are padded with PADDING_COORDINATE to a multiple of LANES.
    """
    xs, ys = others[0], others[1]
    for i in range(len(out[0])):
        x, y = splat(points[0, i]), splat(points[1, i])
        total_x, total_y, total_weight = splat(0), splat(0), splat(0)
        for offset in range(0, len(xs), LANES):
            dx, dy = x - load(xs, offset), y - load(ys, offset)
            weight = 1 / (1 + dx * dx + dy * dy)
            total_weight += weight
            total_x += weight * weight * dx
            total_y += weight * weight * dy
        out[0, i], out[1, i] = lane_sum(total_x), lane_sum(total_y)
        out[2, i] = lane_sum(total_weight)
