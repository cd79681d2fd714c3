"""How classes and numbers become targets, take noise, and are scored. Scores have shape (n_rows, n_columns)."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from ridgeless.datasets.noise import noisy_risk, with_label_noise
from ridgeless.fitting.rows import Array


@dataclass(frozen=True)
class ClassCoding:
    """Labels are class numbers of shape (n,), or several 0/1 labels of shape (n, L). The error is the share wrong."""

    classes: int

    name: ClassVar = "classes"
    overfitted_error: ClassVar = 0.0
    random_label_cost: ClassVar = 1.0  # the most that a label which is drawn again adds to the error
    variance: ClassVar = 1.0  # an mse is reported as it is

    def encode(self, labels: Array) -> Array:
        """Return ±1 for two classes or several labels, and else one 0/1 column for each class."""
        if self.classes == 2:
            return 2.0 * labels.reshape(len(labels), -1) - 1
        return (labels[:, None] == np.arange(self.classes)).astype(float)

    def with_noise(self, labels: Array, share: float, seed: int) -> Array:
        return with_label_noise(labels, share, seed)

    def errors(self, scores: Array, labels: Array, noise: float = 0.0) -> Array:
        """Return each row's expected error if its label is drawn again with probability `noise`."""
        if self.classes == 2:
            wrong = ((scores > 0) != labels.reshape(len(labels), -1)).mean(axis=1)
        else:
            wrong = scores.argmax(axis=1) != labels
        return noisy_risk(0, noise, self.classes) + (1 - noise) * wrong

    def losses_on_random_labels(self, scores: Array) -> Array:
        squares = np.square(scores).sum(axis=1)
        if self.classes == 2:
            return squares + scores.shape[1]
        return squares - 2 * scores.mean(axis=1) + 1

    def least_error(self, bayes_risk: float, noise: float) -> float:
        return noisy_risk(bayes_risk, noise, self.classes)


@dataclass(frozen=True)
class NumberCoding:
    """Labels are numbers of shape (n, columns). The error is the mse as a share of their variance, or 1 − R²."""

    mean: tuple[float, ...]
    variance: float  # summed over the columns

    name: ClassVar = "numbers"
    overfitted_error: ClassVar = 0.01
    random_label_cost: ClassVar = 2.0  # two independent labels differ by twice the variance

    @classmethod
    def of(cls, labels: Array) -> "NumberCoding":
        return cls(tuple(labels.mean(axis=0).tolist()), float(labels.var(axis=0).sum()) or 1.0)

    def encode(self, labels: Array) -> Array:
        return (labels - self.mean) / self.variance**0.5

    def with_noise(self, labels: Array, share: float, seed: int) -> Array:
        """Give a share of the rows the label of a random row."""
        return labels[with_label_noise(np.arange(len(labels)), share, seed)]

    def errors(self, scores: Array, labels: Array, noise: float = 0.0) -> Array:
        return squared_errors(self, scores, labels, noise)

    def losses_on_random_labels(self, scores: Array) -> Array:
        return np.square(scores).sum(axis=1) + 1

    def least_error(self, bayes_risk: float, noise: float) -> float:
        # The best prediction is the clean one times 1 − noise.
        return 1 - (1 - noise) ** 2 * (1 - bayes_risk)


Coding = ClassCoding | NumberCoding
CODINGS = {coding.name: coding for coding in (ClassCoding, NumberCoding)}


def squared_errors(coding: Coding, scores: Array, labels: Array, noise: float = 0.0) -> Array:
    """Return each row's expected squared error on the encoded targets, summed over the outputs."""
    clean = np.square(scores - coding.encode(labels)).sum(axis=1)
    return (1 - noise) * clean + noise * coding.losses_on_random_labels(scores)
