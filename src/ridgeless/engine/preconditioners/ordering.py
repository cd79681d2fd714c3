"""Orders of the rows that put the landmarks first, and make each later tile a good block.

Two nearly equal rows in different blocks would leave a tiny eigenvalue that no block can see, so both orders
eliminate one of the two first, as a landmark. Both take a sketch of shuffled points.
"""

import math

import numpy as np
import torch
from torch import Tensor

from ridgeless.engine.backends.points import Points
from ridgeless.kernels import Kernel
from ridgeless.kernels.distance import squared_distances
from ridgeless.kernels.matmul import matmul
from ridgeless.kernels.spans import by_spans, spans

# Rows are compared in this many principal directions, which are estimated from one tile of rows.
SKETCH_COLUMNS = 16
# A row is a twin when it is this much closer to another than the rows of a random tile typically are.
_TWIN_DISTANCE_RATIO = 1 / 16


def scattered_order(sketch: Tensor, landmarks: int, tile: int, rng: np.random.Generator) -> Tensor:
    """Make each block random, and twins landmarks. If there are too many twins for that, cluster the rows."""
    limit = _TWIN_DISTANCE_RATIO**2 * _nearest(sketch[:tile], 1).median()
    twin = torch.zeros(len(sketch), dtype=torch.bool, device="cpu")
    for cluster in clustered_order(sketch, 0, tile, rng).split(tile):
        rows = sketch[cluster] - sketch[cluster].mean(0)
        halves = rows.square().sum(1) / 2 - limit / 4
        # This is (limit − ‖x − z‖²)/2. Its rounding is harmless, since an order cannot move the answer.
        closeness = matmul(rows, rows.T).sub_(halves).sub_(halves[:, None])
        twin[cluster] = closeness.tril_(-1).amax(1) > 0
    if twin.sum() > landmarks // 2:
        return clustered_order(sketch, landmarks, tile, rng)
    return twin.argsort(descending=True, stable=True)


def intrinsic_dimension(sample: Tensor) -> float:
    """Estimate it from the ratio of each row's second and first neighbour distances (Facco et al., 2017)."""
    first, second = _nearest(sample, 2).T
    median_log_ratio = (second / first).log().nanmedian()
    return float(2 * math.log(2) / median_log_ratio)


def clustered_order(sketch: Tensor, landmarks: int, tile: int, rng: np.random.Generator) -> Tensor:
    """Make each block a cluster, by halving the rows along their principal direction until a tile is left.

    The landmarks are random, but for a few at each cut.
    """
    blocks = len(spans(len(sketch), tile, landmarks))
    per_cut = landmarks // (2 * blocks)
    order = torch.arange(len(sketch), device="cpu")
    random_landmarks, rest = order.tensor_split([landmarks - per_cut * (blocks - 1)])
    chosen = [random_landmarks]

    def split(index: Tensor, blocks: int) -> Tensor:
        if blocks == 1:
            return index
        rows = sketch[index]
        projection = rows @ _principal_directions(rows, 1, rng)
        index = index[projection[:, 0].argsort(stable=True)]
        half = blocks // 2
        cut = half * tile + (half - 1) * per_cut
        left, border, right = index.tensor_split([cut, cut + per_cut])
        chosen.append(border)
        return torch.cat([split(left, half), split(right, blocks - half)])

    clusters = split(rest, blocks)
    return torch.cat([*chosen, clusters])


def sketch_rows(kernel: Kernel, points: Points, tile: int, rng: np.random.Generator) -> Tensor:
    """Project the rows on their first principal directions."""
    sample = points[:tile].load_dense(kernel)
    directions = _principal_directions(sample, min(SKETCH_COLUMNS, *sample.shape), rng)
    return by_spans(lambda rows: points[rows].load_dense(kernel) @ directions, len(points), tile).cpu()


def _nearest(rows: Tensor, count: int) -> Tensor:
    """Return each row's squared distances to its `count` nearest others."""
    return squared_distances(rows, rows).topk(count + 1, largest=False).values[:, 1:]


def _principal_directions(rows: Tensor, count: int, rng: np.random.Generator) -> Tensor:
    rows = rows - rows.mean(0)
    basis = torch.from_numpy(rng.standard_normal((rows.shape[1], count))).to(rows)
    for _ in range(4):
        basis = torch.linalg.qr(rows.T @ (rows @ basis)).Q
    return basis
