"""A data set as the lab needs it: coded labels, a test part, and a bandwidth for each kernel."""

import hashlib
import math
import warnings
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from ridgeless.errors import InputError
from ridgeless.estimators import KernelRegressor
from ridgeless.files.dataset import Dataset
from ridgeless.files.task import prepare_task
from ridgeless.fitting.geometry import auto_bandwidth
from ridgeless.fitting.rows import Array, find_rows
from ridgeless.kernels import Kernel, Laplace
from ridgeless.kernels.names import resolve_kernel
from ridgeless.lab.coding import ClassCoding, Coding, NumberCoding, squared_errors
from ridgeless.lab.estimates import with_folds
from ridgeless.lab.own_data import as_numbers

# σ for the Laplace and the Gaussian kernel, where the paper states them.
_BANDWIDTHS = {
    "mnist": (10.0, 5.0),
    "cifar10": (10.0, 5.0),
    "svhn": (10.0, 5.0),
    "timit": (20.0, 16.0),
    "hint-s": (20.0, 11.0),
    "20news": (0.1, 0.1),
}
# How far each kernel is from Laplace toward Gaussian: 1 − 1/2ν for a Matérn kernel of smoothness ν.
# Any other kernel takes the Laplace kernel's bandwidth.
_SMOOTHNESS = {"matern32": 2 / 3, "matern52": 4 / 5, "gaussian": 1}
MIN_ROWS = 40
_TOO_FEW = f"the lab needs {MIN_ROWS} training rows or more, with two different targets or more."
_AS_NUMBERS = "the target is fitted as numbers, less their mean, and an error is the mse as a share of their variance"
_AS_CLASSES = "this question needs classes, so they are the targets above and below the median"


@dataclass(frozen=True, eq=False)
class Task:
    name: str
    source: str  # the catalogue's name, or "" for the user's own data
    x: Array
    labels: Array
    x_test: Array
    test_labels: Array
    coding: Coding
    bandwidths: tuple[float, float]
    bayes_risk: float | None
    note: str
    n_sampled: int  # training rows, before repeats were dropped
    chosen_bandwidth: bool = False  # the user gave `bandwidths`, so they apply to every kernel
    noise: float | None = None  # the share of a sample's training and test labels that is drawn again
    own_kernels: dict[str, Kernel] = field(default_factory=dict)

    @classmethod
    def from_dataset(cls, data: Dataset, source: str = "", kind: str = "auto") -> "Task":
        data = as_numbers(data)
        notes = [data.note] if data.note else []
        if len(data.x_train) < MIN_ROWS:
            raise InputError(f"{data.name}: {_TOO_FEW}")
        data, kind, _ = prepare_task(data, kind)
        x = data.x_train
        y = data.y_train
        if data.x_test is None or data.y_test is None:
            test = np.random.default_rng(0).permutation(len(x)) % 5 == 0
            x_test = x[test]
            y_test = y[test]
            x = x[~test]
            y = y[~test]
            notes.append("a random fifth is held out for testing")
        else:
            x_test = data.x_test
            y_test = data.y_test

        if len(x) < MIN_ROWS or (y == y[0]).all():
            raise InputError(f"{data.name}: {_TOO_FEW}")
        both = np.concatenate([y, y_test])
        coding: Coding
        if kind == "regression":
            labels = both.reshape(len(both), -1).astype(float)
            if not np.isfinite(labels).all():
                raise InputError(f"{data.name}: the targets hold infinity. Drop those rows.")
            coding = NumberCoding.of(labels[: len(x)])
            notes.append(_AS_NUMBERS)
        else:
            values, labels = np.unique(both, return_inverse=True)
            coding = ClassCoding(len(values))

        if source in _BANDWIDTHS:
            bandwidths = _BANDWIDTHS[source]
        else:
            median = float(f"{auto_bandwidth(x, Laplace()):.3g}")
            bandwidths = median, median / 2
        return cls(
            name=data.name,
            source=source,
            x=x,
            labels=labels[: len(x)],
            x_test=x_test,
            test_labels=labels[len(x) :],
            coding=coding,
            bandwidths=bandwidths,
            bayes_risk=data.bayes_risk,
            note="; ".join(notes),
            n_sampled=len(x),
        )

    @cached_property
    def fingerprint(self) -> str:
        digest = hashlib.sha256(repr((self.name, self.source, self.x.shape, self.bandwidths, self.bayes_risk)).encode())
        for array in (self.x, self.labels, self.x_test, self.test_labels):
            digest.update(np.ascontiguousarray(array).data)
        if self.noise:
            digest.update(repr(self.noise).encode())
        for name in self.own_kernels:
            digest.update(name.encode() + self._probe(name).tobytes())
        return digest.hexdigest()

    def _probe(self, kernel: str) -> Array:
        """Fit a few rows. That checks a user's kernel, and tells it from an edited one of the same name."""
        x = self.x[:: math.ceil(len(self.x) / 64)]
        model = KernelRegressor(self.kernel(kernel), bandwidth=self.bandwidth(kernel), ridge=1.0)
        with warnings.catch_warnings(action="ignore"):  # the experiment's own fits will warn
            return model.fit(x, np.linspace(0, 1, len(x))).dual_coef_.astype(np.float32)

    def sample(self, rows: int, test_rows: int, seed: int) -> "Task":
        """Draw random training rows and drop any repeats, which no function could fit with two labels."""
        chosen = np.random.default_rng(seed).permutation(len(self.x))[:rows]
        x = self.x[chosen] + 0.0
        distinct = find_rows(x, among=x) == np.arange(len(x))
        test = np.random.default_rng(0).permutation(len(self.x_test))[:test_rows]
        return replace(
            self,
            x=x if distinct.all() else x[distinct],
            labels=self.noisy_labels(self.noise or 0, seed)[chosen][distinct],
            x_test=self.x_test[test],
            test_labels=self.coding.with_noise(self.test_labels, self.noise or 0, seed + 1)[test],
            n_sampled=len(chosen),
        )

    def subset(self, rows: Any) -> "Task":
        """Keep these training rows of a sample."""
        x = self.x[rows]
        return replace(self, x=x, labels=self.labels[rows], n_sampled=len(x))

    @property
    def has_classes(self) -> bool:
        return isinstance(self.coding, ClassCoding)

    def with_classes(self) -> "Task":
        """Split numbers at their median, for a question that is about classification."""
        if self.has_classes:
            return self
        median = np.median(self.labels, axis=0)
        # Where most labels are the largest, the median itself must count as high.
        edge = np.where(median < self.labels.max(axis=0), median, np.nextafter(median, -np.inf))
        return replace(
            self,
            labels=(self.labels > edge).astype(int),
            test_labels=(self.test_labels > edge).astype(int),
            coding=ClassCoding(2),
            bayes_risk=None,
            note=self.note.replace(_AS_NUMBERS, _AS_CLASSES),
        )

    def with_first_label(self) -> "Task":
        """Keep only the first of several labels, for methods that take one."""
        if self.labels.ndim == 1:
            return self
        if not self.has_classes:
            first = self.labels[:, :1]
            return replace(self, labels=first, test_labels=self.test_labels[:, :1], coding=NumberCoding.of(first))
        return replace(self, labels=self.labels[:, 0], test_labels=self.test_labels[:, 0])

    def kernel(self, name: str) -> Kernel:
        return self.own_kernels.get(name) or resolve_kernel(name)

    def bandwidth(self, kernel: str) -> float:
        laplace, gaussian = self.bandwidths
        if kernel in self.own_kernels and self.own_kernels[kernel].has_own_scale() and not self.chosen_bandwidth:
            return 1.0
        return laplace * (gaussian / laplace) ** _SMOOTHNESS.get(kernel, 0)

    def noisy_labels(self, noise: float, seed: int) -> Array:
        return self.coding.with_noise(self.labels, noise, seed)

    def encode(self, labels: Array) -> Array:
        """Return targets of shape (n, columns)."""
        return self.coding.encode(labels)

    def error(self, scores: Array, labels: Array) -> float:
        return float(self.coding.errors(scores, labels).mean())

    def is_overfitted(self, train_scores: Array, labels: Array) -> bool:
        return self.error(train_scores, labels) <= self.coding.overfitted_error

    def squared_errors(self, scores: Array, labels: Array, noise: float = 0.0) -> Array:
        """Return each row's squared error summed over the outputs, as the paper's figures for MNIST are."""
        return self.coding.variance * squared_errors(self.coding, scores, labels, noise)

    def train_measures(self, scores: Array, labels: Array) -> dict[str, float]:
        losses = self.squared_errors(scores, labels)
        return {
            "train_error": self.error(scores, labels),
            "train_mse": float(losses.mean()),
            "train_mse_se": float(losses.std() / math.sqrt(len(losses))),
        }

    def test_measures(self, scores: Array, noise: float | None = None) -> dict[str, Any]:
        """Score the test rows. With `noise`, give what is expected if their labels have it, and the least possible.

        Where the clean Bayes risk is unknown it is taken as 0, which gives a lower bound.
        """
        measures = with_folds("test_error", self.coding.errors(scores, self.test_labels, noise or 0))
        measures |= with_folds("test_mse", self.squared_errors(scores, self.test_labels, noise or 0))
        if noise is not None:
            measures["clean_test_error"] = self.error(scores, self.test_labels)
            measures["bayes_risk"] = self.coding.least_error(self.bayes_risk or 0.0, noise)
        return measures
