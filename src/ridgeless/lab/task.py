"""A data set as the lab needs it: classes, a test part, and a bandwidth for each kernel."""

import hashlib
import math
import warnings
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from ridgeless.datasets.noise import noisy_risk, with_label_noise
from ridgeless.errors import InputError
from ridgeless.estimators import KernelRegressor
from ridgeless.files.dataset import Dataset
from ridgeless.files.task import prepare_task
from ridgeless.fitting.geometry import auto_bandwidth
from ridgeless.fitting.rows import Array, find_rows
from ridgeless.kernels import Kernel, Laplace
from ridgeless.kernels.names import resolve_kernel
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
_TOO_FEW = f"the lab needs {MIN_ROWS} training rows or more, of two classes or more."


@dataclass(frozen=True, eq=False)
class Task:
    """Labels are class numbers of shape (n,), or several 0/1 labels of shape (n, L)."""

    name: str
    source: str  # the catalogue's name, or "" for the user's own data
    x: Array
    labels: Array
    x_test: Array
    test_labels: Array
    classes: int
    bandwidths: tuple[float, float]
    bayes_risk: float | None
    note: str
    n_sampled: int  # training rows, before repeats were dropped
    chosen_bandwidth: bool = False  # the user gave `bandwidths`, so they apply to every kernel
    noise: float | None = None  # the share of a sample's training and test labels that is drawn again
    own_kernels: dict[str, Kernel] = field(default_factory=dict)

    @classmethod
    def from_dataset(cls, data: Dataset, source: str = "") -> "Task":
        data = as_numbers(data)
        notes = [data.note] if data.note else []
        if len(data.x_train) < MIN_ROWS:
            raise InputError(f"{data.name}: {_TOO_FEW}")
        data, kind, _ = prepare_task(data)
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

        both = np.concatenate([y, y_test])
        if kind == "regression":
            both = both > np.median(y, axis=0)
            notes.append("the target is numbers, so the classes are above and below its median")
        values, labels = np.unique(both, return_inverse=True)
        if len(x) < MIN_ROWS or len(np.unique(labels[: len(x)])) < 2:
            raise InputError(f"{data.name}: {_TOO_FEW}")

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
            classes=len(values),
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
            labels=with_label_noise(self.labels, self.noise or 0, seed)[chosen][distinct],
            x_test=self.x_test[test],
            test_labels=with_label_noise(self.test_labels, self.noise or 0, seed + 1)[test],
            n_sampled=len(chosen),
        )

    def with_first_label(self) -> "Task":
        """Keep only the first of several labels, for methods that take one."""
        if self.labels.ndim == 1:
            return self
        return replace(self, labels=self.labels[:, 0], test_labels=self.test_labels[:, 0])

    def kernel(self, name: str) -> Kernel:
        return self.own_kernels.get(name) or resolve_kernel(name)

    def bandwidth(self, kernel: str) -> float:
        laplace, gaussian = self.bandwidths
        if kernel in self.own_kernels and self.own_kernels[kernel].has_own_scale() and not self.chosen_bandwidth:
            return 1.0
        return laplace * (gaussian / laplace) ** _SMOOTHNESS.get(kernel, 0)

    def noisy_labels(self, noise: float, seed: int) -> Array:
        return with_label_noise(self.labels, noise, seed)

    def encode(self, labels: Array) -> Array:
        """Return targets of shape (n, columns): ±1 for two classes or several labels, else one 0/1 column a class."""
        if self.classes == 2:
            return 2.0 * labels.reshape(len(labels), -1) - 1
        return (labels[:, None] == np.arange(self.classes)).astype(float)

    def decode(self, scores: Array) -> Array:
        return (scores > 0).reshape(-1, *self.labels.shape[1:]) if self.classes == 2 else scores.argmax(axis=1)

    def error(self, scores: Array, labels: Array) -> float:
        return float(np.mean(self.decode(scores) != labels))

    def mse(self, scores: Array, labels: Array) -> float:
        """Return the mean squared error summed over the outputs, as the paper's figures for MNIST are."""
        return float(np.square(scores - self.encode(labels)).sum(axis=1).mean())

    def noisy_errors(self, clean_error: float, noise: float) -> dict[str, float]:
        """Return the expected error on test labels with the same noise, beside the least that is possible.

        Where the clean Bayes risk is unknown it is taken as 0, which gives a lower bound.
        """
        return {
            "test_error": noisy_risk(clean_error, noise, self.classes),
            "clean_test_error": clean_error,
            "bayes_risk": noisy_risk(self.bayes_risk or 0.0, noise, self.classes),
        }
