"""A fit's kernel, with its bandwidth and its metric, in a model file."""

import torch

from ridgeless.kernels import Kernel
from ridgeless.kernels.scaled import ScaledKernel
from ridgeless.storage.container import Tree
from ridgeless.storage.fields import Field, Shape, read_fields, require
from ridgeless.storage.parameters import read_value, write_value

_SCALING = {
    "bandwidth": Field("bandwidth", float),
    "metric_root": Field("root", "features or square", nullable=True),
}


def write_kernel(kernel: ScaledKernel) -> Tree:
    return {
        "kernel": write_value(kernel.formula, "kernel"),
        "bandwidth": kernel.bandwidth,
        "metric_root": None if kernel.root is None else kernel.root.numpy(),
    }


def read_kernel(tree: Tree, shapes: dict[str, Shape]) -> ScaledKernel:
    formula = read_value(tree["kernel"])
    (bandwidth, root) = read_fields(tree, _SCALING, **shapes).values()
    require(isinstance(formula, Kernel), "kernel")
    require(bandwidth > 0, "bandwidth")
    return ScaledKernel(formula, bandwidth, None if root is None else torch.tensor(root, device="cpu"))
