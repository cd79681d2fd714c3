"""A local fit's cells in a model file. Each field is one array for all cells, so that the header stays small."""

import numpy as np

from ridgeless.fitting.local.blend import Blend, Cell
from ridgeless.fitting.local.partition import Partition
from ridgeless.storage.container import Tree
from ridgeless.storage.fields import Field, Shape, read_fields, require, write_fields
from ridgeless.storage.scaled_kernel import read_kernel, write_kernel

_BLEND = {
    "rows": Field("x", "rows"),
    "weights": Field("weights", "weights"),
    "scales": Field("scales", "features"),
    "has_intercept": Field("fit_intercept", bool),
}
_PARTITION = {name: Field(name, "nodes") for name in ("children", "columns", "thresholds")} | {
    "reaches": Field("reaches", "cells")
}
_CELLS = {
    "members": Field("members", "members"),
    "coefficients": Field("coef", "member scores"),
    "intercepts": Field("intercept", "cell scores"),
    "amplitudes": Field("amplitudes", "cell scores", finite=False),
    "ridges": Field("ridges", "cell scores"),
    "radii": Field("radius", "cells"),
    "kernel_places": Field("kernel", "cells"),
}
_SLOPES = {"slopes": Field("slopes", "cell slopes", optional=True)}


def write_blend(blend: Blend) -> Tree:
    places = {kernel: place for place, kernel in enumerate(dict.fromkeys(cell.kernel for cell in blend.cells))}
    rows = [vars(cell) | {"kernel": places[cell.kernel]} for cell in blend.cells]
    fields = _CELLS if blend.cells[0].slopes is None else _CELLS | _SLOPES
    cells = {name: np.array([row[field.attribute] for row in rows]) for name, field in fields.items()}
    parts = {"cells": cells, "kernels": [*map(write_kernel, places)]}
    return write_fields(blend, _BLEND) | parts | {"partition": write_fields(blend.partition, _PARTITION)}


def read_blend(tree: Tree, shapes: dict[str, Shape]) -> Blend:
    (count, size) = tree["cells"]["members"].shape
    (n, d) = shapes["rows"]
    columns = shapes["columns"]
    shapes = shapes | {"nodes": (2 * count - 1,), "cells": (count,), "members": (count, size)}
    shapes |= {"member scores": (count, size, *columns), "cell scores": (count, *columns)}
    shapes |= {"cell slopes": (count, d, *columns)}
    values = read_fields(tree, _BLEND, **shapes)
    stacks = read_fields(tree["cells"], _CELLS | _SLOPES, **shapes)
    partition = Partition(**read_fields(tree["partition"], _PARTITION, **shapes))
    kernels = [read_kernel(kernel, shapes) for kernel in tree["kernels"]]

    parents = np.flatnonzero(partition.children)
    lower = partition.children[parents]
    require(np.array_equal(lower, np.arange(1, 2 * count - 1, 2)) and (lower > parents).all(), "children")
    indices = stacks["members"], stacks["kernel"], partition.children, partition.columns
    for places, limit in zip(indices, (n, len(kernels), 2 * count, d), strict=True):
        require(places.dtype.kind == "i" and 0 <= places.min() <= places.max() < limit, "cells")
    sizes = values["weights"], values["scales"], partition.reaches, stacks["radius"]
    require(all((positive > 0).all() for positive in sizes), "cells")

    stacks["kernel"] = [kernels[place] for place in stacks["kernel"]]
    cells = [Cell(**dict(zip(stacks, row, strict=True))) for row in zip(*stacks.values(), strict=True)]
    return Blend(**values, partition=partition, cells=cells)
