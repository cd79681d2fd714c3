"""Which rows a kernel takes to be near each other."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch

from ridgeless.engine.backends.points import evenly_spaced
from ridgeless.engine.hardware import usable_threads
from ridgeless.kernels import Kernel
from ridgeless.kernels.combination import Combination, Constant, terms_of
from ridgeless.kernels.inner import InnerProductKernel
from ridgeless.kernels.spans import spans
from ridgeless.model.expansion import Array

_SAMPLE_ROWS = 1024
_ROWS_AT_ONCE = 2**14
# A tree sees the principal axes that have this share of the first one's spread, up to a number of them.
_LEAST_SPREAD = 1e-6
_MOST_AXES = 16
# In more axes a search would visit most rows, so it settles for rows that are up to twice as far as the nearest.
_FEW_AXES = 4
_SLACK = 1.0
# The nearest rows may all lie along one edge of a gap. So these shares of the neighbours come from every 8th row,
# and from every 64th.
_LEVELS = {1: 0.5, 8: 0.25, 64: 0.25}
_FURTHEST = 1e100


@dataclass(frozen=True, eq=False)
class _Metric:
    """The principal axes of a term's embedding, in units of the rows' spread."""

    term: Kernel
    origin: Array
    axes: Array

    @classmethod
    def of(cls, term: Kernel, sample: Array) -> "_Metric":
        embedding = _embedded(term, sample)
        origin = np.median(embedding, axis=0)
        centred = embedding - origin
        # A wild row pulls on the axes no harder than most others.
        lengths = np.linalg.norm(centred, axis=1, keepdims=True)
        longest = np.quantile(lengths, 0.9) or 1.0
        _, spreads, axes = np.linalg.svd(centred / np.maximum(lengths, longest), full_matrices=False)
        count = np.clip((spreads > _LEAST_SPREAD * spreads[0]).sum(), 1, _MOST_AXES)
        return cls(term, origin, axes[:count].T / longest)

    def __call__(self, x: Array) -> Array:
        parts = (_embedded(self.term, x[rows]) for rows in spans(len(x), _ROWS_AT_ONCE))
        return np.vstack([(part - self.origin) @ self.axes for part in parts])


class Finder:
    """Trees over the rows x. Each term of a sum has its own, and an equal share of the neighbours."""

    def __init__(self, kernel: Kernel, x: Array) -> None:
        self._metrics = [_Metric.of(term, evenly_spaced(x, _SAMPLE_ROWS)) for term in _local_terms(kernel)]
        self._points = [metric(x) for metric in self._metrics]
        self._trees: dict[int, tuple[Array, list[Any]]] = {}

    @cached_property
    def coordinates(self) -> Array:
        return np.hstack(self._points)

    def coordinates_of(self, x: Array) -> Array:
        return np.hstack([metric(x) for metric in self._metrics])

    def nearest(self, coordinates: Array, count: int, stride: int = 1) -> Array:
        """Return for each row the places of up to `count` near rows, the nearest first, among every `stride`th."""
        places, trees = self._level(stride)
        count = min(count, len(places))
        parts = np.split(coordinates, np.cumsum([points.shape[1] for points in self._points[:-1]], dtype=int), axis=1)
        lists = []
        for tree, part in zip(trees, parts, strict=True):
            _, found = tree.query(part, count, eps=_SLACK * (tree.m > _FEW_AXES), workers=usable_threads())
            lists.append(places[found.reshape(len(part), count)])
        return _merged(lists, [1.0] * len(lists), count)

    def around(self, coordinates: Array, count: int) -> Array:
        """Return for each row the places of `count` rows, most of them near, and the others ever further out."""
        lists = [self.nearest(coordinates, count, stride) for stride in _LEVELS]
        return _merged(lists, list(_LEVELS.values()), lists[0].shape[1])

    def _level(self, stride: int) -> tuple[Array, list[Any]]:
        from scipy.spatial import KDTree

        if stride not in self._trees:
            # In a tree's own order, rows at even steps are spread evenly.
            order = np.arange(len(self._points[0])) if stride == 1 else self._level(1)[1][0].indices
            places = order[::stride]
            self._trees[stride] = places, [KDTree(points[places]) for points in self._points]
        return self._trees[stride]


def compact_groups(coordinates: Array, size: int) -> list[Array]:
    """Cut the rows across their widest axis into the fewest groups of up to `size`. Each adjoins earlier ones."""
    groups = []
    waiting = [np.arange(len(coordinates))]
    while waiting:
        places = waiting.pop()
        n_groups = -(-len(places) // size)
        if n_groups <= 1:
            groups.append(places)
            continue
        sample = np.sort(coordinates[evenly_spaced(places, 64)], axis=0)
        widths = sample[-1 - len(sample) // 10] - sample[len(sample) // 10]
        cut = len(places) * (n_groups // 2) // n_groups
        ordered = places[coordinates[places, widths.argmax()].argpartition(cut)]
        waiting += [ordered[cut:], ordered[:cut]]
    return groups


def compact_order(coordinates: Array) -> Array:
    """Order the rows so that each half, quarter and so on of them is compact."""
    from scipy.spatial import KDTree

    return KDTree(coordinates, leafsize=1).indices


def most_wanted(nearest: Array, allowed: Array, count: int) -> Array:
    """Return up to `count` distinct places among a group's `nearest`: every row's first choice, then its second."""
    choices = nearest.T[allowed.T]
    _, first = np.unique(choices, return_index=True)
    return choices[np.sort(first)[:count]]


def _merged(lists: list[Array], shares: list[float], count: int) -> Array:
    """Take from each row's lists by turns, as often as their shares say, and pass over repeats."""
    if len(lists) == 1:
        return lists[0]
    turns = np.concatenate([np.arange(one.shape[1]) / share for one, share in zip(lists, shares, strict=True)])
    choices = np.hstack(lists)[:, turns.argsort(kind="stable")]
    by_place = choices.argsort(axis=1, kind="stable")
    is_repeat = np.zeros(choices.shape, dtype=bool)
    repeats = np.diff(np.take_along_axis(choices, by_place, axis=1), axis=1) == 0
    np.put_along_axis(is_repeat, by_place[:, 1:], repeats, axis=1)
    return np.take_along_axis(choices, is_repeat.argsort(axis=1, kind="stable")[:, :count], axis=1)


def _local_terms(kernel: Kernel) -> list[Kernel]:
    """A linear or a constant term is no more alike at near rows, and the centres carry it."""
    return [term for term in terms_of(kernel) if _is_local(term)] or [kernel]


def _is_local(kernel: Kernel | float) -> bool:
    if isinstance(kernel, Combination):
        return _is_local(kernel.left) or _is_local(kernel.right)
    return not isinstance(kernel, InnerProductKernel | Constant | float)


def _embedded(term: Kernel, x: Array) -> Array:
    rows = torch.tensor(np.ascontiguousarray(x), dtype=torch.float64, device="cpu")
    embedding = term.embedding(rows).numpy()
    return np.nan_to_num(embedding if embedding.size else rows.numpy()).clip(-_FURTHEST, _FURTHEST)
