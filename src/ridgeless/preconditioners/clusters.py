"""An order of the rows in which each tile is a cluster."""

import math

import numpy as np
import torch
from torch import Tensor

from ridgeless.backends.points import Points
from ridgeless.kernels.distance import squared_distances
from ridgeless.linalg.tiles import spans

# Rows are clustered in this many principal directions, which are estimated from one tile of rows.
SKETCH_COLUMNS = 16


def cluster_order(points: Points, tile: int, rng: np.random.Generator) -> Tensor:
    """Order shuffled `points` by halving them along their principal direction, down to `tile` rows."""
    sample = points[:tile].load()
    directions = _principal_directions(sample, min(SKETCH_COLUMNS, *sample.shape), rng)
    sketch = torch.cat([points[rows].load() @ directions for rows in spans(len(points), tile)]).cpu()

    def split(index: Tensor) -> Tensor:
        if len(index) <= tile:
            return index
        rows = sketch[index]
        index = index[(rows @ _principal_directions(rows, 1, rng))[:, 0].argsort(stable=True)]
        half = len(spans(len(index), tile)) // 2 * tile
        return torch.cat([split(index[:half]), split(index[half:])])

    return split(torch.arange(len(points), device="cpu"))


def intrinsic_dimension(sample: Tensor) -> float:
    """From the ratio of each row's second and first neighbour distances (Facco et al., 2017)."""
    if len(sample) < 3:
        return 0.0
    _, first, second = squared_distances(sample, sample).topk(3, largest=False).values.T
    return float(2 * math.log(2) / (second / first).log().nanmedian())


def _principal_directions(rows: Tensor, count: int, rng: np.random.Generator) -> Tensor:
    rows = rows - rows.mean(0)
    basis = torch.from_numpy(rng.standard_normal((rows.shape[1], count))).to(rows)
    for _ in range(4):
        basis = torch.linalg.qr(rows.T @ (rows @ basis)).Q
    return basis
