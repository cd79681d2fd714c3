"""The two pictures that open the page. They come from small fits of their own, so every page has them."""

import io
from functools import cache
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from ridgeless.datasets.images import digits
from ridgeless.estimators import KernelRegressor
from ridgeless.lab import fits
from ridgeless.lab.figures import COLOURS, DOTS_PER_INCH, GREY
from ridgeless.lab.task import Task

_POINTS = 40
_DIGITS = 1000
_LEVELS = np.linspace(0, 0.9, 10)
_QUOTED_LEVEL = 3


class Picture(NamedTuple):
    file: str
    png: bytes
    caption: str


@cache
def opening_pictures() -> tuple[Picture, Picture]:
    return _exact_fit(), _error_against_noise()


def _exact_fit() -> Picture:
    rng = np.random.default_rng(0)
    x = np.sort(rng.uniform(0, 1, _POINTS))
    y = np.sin(2 * np.pi * x) + rng.normal(0, 0.3, _POINTS)
    model = KernelRegressor("laplace", bandwidth=0.5).fit(x[:, None], y)
    grid = np.union1d(x, np.linspace(0, 1, 200))

    axes = _new_axes()
    axes.plot(grid, np.sin(2 * np.pi * grid), color=GREY, linewidth=4, alpha=0.4, label="the truth")
    axes.plot(grid, model.predict(grid[:, None]), color=COLOURS["laplace"], label="the exact fit")
    axes.plot(x, y, "o", color="black", markersize=3.5, label="noisy points")
    axes.set(xticks=[], yticks=[], xlabel="x", ylabel="y")
    caption = "A Laplace kernel machine passes through every noisy point, yet stays near the truth."
    return Picture("opening-01.png", _finish(axes, "upper right"), caption)


def _error_against_noise() -> Picture:
    task = Task.from_dataset(digits()).sample(_DIGITS, _DIGITS, seed=0)
    labellings = [task.noisy_labels(level, seed=0) for level in _LEVELS]
    floor = [task.coding.least_error(0, level) for level in _LEVELS]

    axes = _new_axes()
    errors = {}
    for kernel in fits.KERNELS:
        pairs = zip(fits.interpolate(task, kernel, labellings), _LEVELS, strict=True)
        errors[kernel] = [task.test_measures(fit.test_scores, level)["test_error"] for fit, level in pairs]
        axes.plot(_LEVELS, errors[kernel], "o-", color=COLOURS[kernel], markersize=3.5, label=kernel.title())
    axes.plot(_LEVELS, floor, color=GREY, linewidth=4, alpha=0.4, label="forced by the noise", zorder=1)
    axes.set(xlabel="labels drawn at random", ylabel="test error")
    for axis in axes.xaxis, axes.yaxis:
        axis.set_major_formatter(PercentFormatter(1, decimals=0))
    caption = (
        f"Exact fits of {_DIGITS:,} small digits. With {_LEVELS[_QUOTED_LEVEL]:.0%} of all labels random, Laplace errs "
        f"on {errors['laplace'][_QUOTED_LEVEL]:.0%} of new ones, where the noise alone forces "
        f"{floor[_QUOTED_LEVEL]:.0%}."
    )
    return Picture("opening-02.png", _finish(axes, "lower right"), caption)


def _new_axes() -> Axes:
    axes = Figure(figsize=(4.8, 3), layout="constrained").subplots()
    axes.spines[["top", "right"]].set_visible(False)
    return axes


def _finish(axes: Axes, legend_place: str) -> bytes:
    axes.legend(loc=legend_place, frameon=False)  # type: ignore[call-overload]
    image = io.BytesIO()
    axes.figure.savefig(image, format="png", dpi=DOTS_PER_INCH * 1.3)  # type: ignore[union-attr]
    return image.getvalue()
