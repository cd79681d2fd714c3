"""A ReLU network trained until it overfits, to set beside the kernel machines.

The width, the optimiser and its rate are those with which Zhang et al. (arXiv:1611.03530) memorise random labels.
They also shrink the rate after every epoch, which on a sample, with few steps to an epoch, would stop the learning too
soon. A constant rate is too noisy to fit the last rows of a large set, so ours shrinks when the loss fails to fall.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ridgeless.fitting.rows import Array
from ridgeless.kernels.matmul import matmul
from ridgeless.lab.coding import ClassCoding
from ridgeless.lab.task import Task

WIDTH = 512
DEPTH = 3
BATCH = 128
RATE = 0.01
MOMENTUM = 0.9
DECAY = 0.95
RECIPE = (
    f"A hidden layer has {WIDTH} units, and is trained by SGD with momentum {MOMENTUM} at the rate {RATE}, with which "
    "Zhang et al. (arXiv:1611.03530) memorise random labels. They shrink the rate by 5% after each epoch, and we "
    "only after one that sets no new low in the loss."
)


def overfit_network(
    task: Task, labels: Array, depth: int, epochs: int, seed: int, noise: float | None = None
) -> dict[str, Any]:
    """Run SGD until the network is overfitted, or for at most `epochs`. `noise` is that of the test labels."""
    centre = task.x.mean(axis=0)
    spread = np.std(task.x - centre) or 1.0
    x = torch.tensor((task.x - centre) / spread, dtype=torch.float32, device="cpu")
    x_test = torch.tensor((task.x_test - centre) / spread, dtype=torch.float32, device="cpu")
    targets = torch.tensor(task.encode(labels), dtype=torch.float32, device="cpu")
    loss: nn.Module = nn.MSELoss()
    if isinstance(task.coding, ClassCoding):
        targets = targets.clip(min=0)
        loss = nn.BCEWithLogitsLoss() if task.coding.classes == 2 else nn.CrossEntropyLoss()

    with torch.random.fork_rng(devices=[]), torch.enable_grad():
        torch.default_generator.manual_seed(seed)
        hidden: list[nn.Module] = []
        for inputs in [x.shape[1]] + [WIDTH] * (depth - 1):
            hidden += [_HiddenLayer(inputs, WIDTH, device="cpu"), nn.ReLU()]
        network = nn.Sequential(*hidden, nn.Linear(WIDTH, targets.shape[1], device="cpu")).float()
        predict = torch.no_grad()(network.forward)
        optimiser = torch.optim.SGD(network.parameters(), RATE, MOMENTUM, fused=True)
        schedule = torch.optim.lr_scheduler.ReduceLROnPlateau(optimiser, factor=DECAY, patience=0, threshold=0)
        epoch = 0
        train_error = 1.0
        while train_error > task.coding.overfitted_error and epoch < epochs:
            for batch in torch.randperm(len(x), device="cpu").split(BATCH):
                optimiser.zero_grad()
                loss(network(x[batch]), targets[batch]).backward()
                optimiser.step()
            scores = predict(x)
            schedule.step(float(loss(scores, targets)))
            epoch += 1
            train_error = task.error(scores.numpy(), labels)
    measures = task.test_measures(predict(x_test).numpy(), noise)
    if task.has_classes:  # The scores are logits, whose mse means nothing.
        measures = {name: value for name, value in measures.items() if not name.startswith("test_mse")}
    return {"epochs": epoch, "train_error": train_error} | measures


class _HiddenLayer(nn.Linear):
    """A linear layer on our own matrix product, which is quicker than torch's on AMD processors."""

    def forward(self, x: Tensor) -> Tensor:
        return _Product.apply(x, self.weight) + self.bias


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor, weight: Tensor) -> Tensor:
        context.save_for_backward(x, weight)
        return matmul(x, weight.T)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, Tensor]:
        x, weight = context.saved_tensors
        x_gradient = matmul(gradient, weight) if context.needs_input_grad[0] else None
        return x_gradient, matmul(gradient.T, x)
