"""What y means: how it becomes the columns that a fit aims at, and how scores become answers.

A new kind of target is one more subclass of `Target`.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
import torch
from torch import nn

from ridgeless.errors import InputError
from ridgeless.model.bounds import Clamp, natural_bounds
from ridgeless.model.expansion import Array
from ridgeless.model.link import Link, class_shares
from ridgeless.model.loss import Loss
from ridgeless.model.score import Score, score_answers, score_in_loss, score_numbers, with_probabilities
from ridgeless.tables.labels import spell
from ridgeless.tables.schema import ColumnType

_RARE_SHARE_OF_COMMONEST = 0.1


@dataclass(frozen=True, eq=False, kw_only=True)
class Target(ABC):
    kind: ClassVar[str]
    classifies: ClassVar[bool]

    name: str | None = None  # A table's target has the name of its column.
    gaps: tuple[str, ...] = ()  # In that column, these cells were missing too.
    link: Link | None = None
    calibrated: bool = False  # The outputs are probabilities.
    loss: Loss = field(default_factory=Loss)  # Only numbers may have another than the default.

    @property
    @abstractmethod
    def score_shape(self) -> tuple[int, ...]:
        """The shape in which the user sees one row's scores."""

    @abstractmethod
    def encode(self, y: Array) -> Array:
        """Return the float64 columns that the scores aim at."""

    @abstractmethod
    def decode(self, scores: Array) -> Array:
        """Return predictions in the form of y."""

    @abstractmethod
    def truth(self, columns: Array) -> Array:
        """Return the outputs of a model that gets these columns exactly right."""

    @abstractmethod
    def outputs(self, scores: Array) -> Array:
        """Return each target's value, or each class's share."""

    @abstractmethod
    def score(self, truth: Array, outputs: Array, weights: Array, units: Array) -> Score:
        """Judge the outputs. Only rows of different `units` count as independent."""

    def calibrated_on(self, scores: Array, columns: Array, weights: Array, n_distinct: int) -> Self:
        """Learn from left-out scores how they become probabilities, if they do."""
        return self

    def rare_rows(self, truth: Array) -> Array:
        """Say which rows have a target so rare that no sample should pass over them."""
        return np.zeros(len(truth), dtype=bool)

    def bounded_as(self, columns: Array, weights: Array) -> Self:
        """Learn from the training targets which values they cannot pass, if there are such."""
        return self

    def bounded(self, network: nn.Sequential) -> nn.Sequential:
        """Make a network of the scores keep to those values."""
        return network

    def truth_of(self, y: Array) -> Array:
        """Return the truth for targets that come after the fit, as a file or a caller gives them."""
        if y.dtype.kind not in "biuf" or y.size != len(y) * self.n_columns:
            raise self._mismatch(y)
        if not np.isfinite(y).all():
            raise InputError("y contains NaN or infinity. Drop those rows.")
        return y.reshape(len(y), -1).astype(np.float64)

    def column_type(self, decimal: str | None) -> ColumnType:
        """Say how a table's column of such targets is read."""
        return ColumnType("category", gaps=self.gaps)

    def spelled(self, predictions: Array) -> Array:
        """Write predictions as the training file did."""
        return predictions

    @property
    def n_columns(self) -> int:
        return self.score_shape[0] if self.score_shape else 1

    def shaped(self, values: Array) -> Array:
        """Give an array whose last axis is the columns the shape in which the user sees it."""
        return values if self.score_shape else values[..., 0]

    def _mismatch(self, y: Array) -> InputError:
        return InputError(
            f"The test targets are {y.dtype} {y.shape}, but the model predicts {self.kind}, with "
            f"{self.n_columns} column(s) of scores. Give both the same columns."
        )


@dataclass(frozen=True, eq=False)
class Numbers(Target):
    kind = "numbers"
    classifies = False

    count: int | None  # It is None for a y of one axis.
    unit: str = ""  # The training file wrote this beside each number.
    bounds: Array | None = None  # These are each column's lowest and highest possible values.

    @classmethod
    def of(cls, y: Array) -> "Numbers":
        return cls(y.shape[1] if y.ndim == 2 else None)

    @property
    def score_shape(self) -> tuple[int, ...]:
        return () if self.count is None else (self.count,)

    def encode(self, y: Array) -> Array:
        from sklearn.utils import check_array

        try:
            values = check_array(y, dtype=np.float64, order="C", ensure_2d=False, copy=True, input_name="y")
        except ValueError as error:
            raise InputError(f"y must hold finite numbers; for classes, use KernelClassifier. {error}") from None
        return values.reshape(len(values), -1)

    def decode(self, scores: Array) -> Array:
        return self.shaped(self.outputs(scores))

    def bounded_as(self, columns: Array, weights: Array) -> Self:
        return replace(self, bounds=natural_bounds(columns, weights))

    def bounded(self, network: nn.Sequential) -> nn.Sequential:
        return network if self.bounds is None else network.append(Clamp(self.bounds))

    def column_type(self, decimal: str | None) -> ColumnType:
        return ColumnType("number", decimal, self.unit, self.gaps)

    def truth(self, columns: Array) -> Array:
        return columns

    def outputs(self, scores: Array) -> Array:
        return scores if self.bounds is None else scores.clip(*self.bounds)

    def score(self, truth: Array, outputs: Array, weights: Array, units: Array) -> Score:
        if self.loss.is_squared:
            return score_numbers(truth, outputs, weights, units)
        self.loss.check_targets(truth)
        return score_in_loss(self.loss, truth, outputs, weights, units)


@dataclass(frozen=True, eq=False)
class Classes(Target):
    """Each row has one class. Two classes are one ±1 column, and more are one 0/1 column each."""

    kind = "classes"
    classifies = True

    classes: Array
    spellings: list[str] = field(default_factory=list)  # The training file wrote the classes like this.
    threshold: float | None = None  # The second of two classes is chosen from this probability on.

    @property
    def score_shape(self) -> tuple[int, ...]:
        return () if len(self.classes) == 2 else (len(self.classes),)

    @property
    def names(self) -> list[str]:
        return self.spelled(self.classes).tolist()

    def encode(self, y: Array) -> Array:
        from sklearn.utils import column_or_1d

        y = column_or_1d(y, warn=True)
        places = np.searchsorted(self.classes, y).clip(max=len(self.classes) - 1)
        unknown = y[self.classes[places] != y].tolist()
        if unknown:
            raise InputError(f"y has the new class {unknown[0]!r}. Name all classes in the first partial_fit.")
        if len(self.classes) == 2:
            return 2.0 * places[:, None] - 1
        return self._one_hot(places)

    def decode(self, scores: Array) -> Array:
        if self.threshold is not None:
            return self.classes[self.chosen(self.outputs(scores))]
        if len(self.classes) == 2:
            return self.classes[(scores[:, 0] > 0).astype(int)]
        return self.classes[scores.argmax(axis=1)]

    def chosen(self, outputs: Array) -> Array:
        """Return the place of each row's predicted class."""
        if self.threshold is None:
            return outputs.argmax(axis=1)
        return (outputs[:, 1] >= self.threshold).astype(np.intp)

    def truth(self, columns: Array) -> Array:
        return _shares(columns)

    def outputs(self, scores: Array) -> Array:
        return _shares(scores) if self.link is None else _probabilities(scores, self.link)

    def score(self, truth: Array, outputs: Array, weights: Array, units: Array) -> Score:
        right = truth[np.arange(len(truth)), self.chosen(outputs)] > 0
        commonest = (weights @ truth).argmax()
        score = score_answers(right, truth[:, commonest] > 0, weights, units)
        gives_every_chance = self.calibrated and truth.any(axis=1).all()
        return with_probabilities(score, truth, outputs, weights) if gives_every_chance else score

    def calibrated_on(self, scores: Array, columns: Array, weights: Array, n_distinct: int) -> Self:
        return replace(self, link=_fit_link(scores, columns, weights, n_distinct), calibrated=True)

    def rare_rows(self, truth: Array) -> Array:
        places = truth.argmax(axis=1)
        counts = np.bincount(places)
        return counts[places] < _RARE_SHARE_OF_COMMONEST * counts.max()

    def truth_of(self, y: Array) -> Array:
        """Labels match however they are spelled. A row of a class that the model lacks is all 0."""
        is_one_hot = y.shape[1:] == self.classes.shape and y.dtype.kind in "biuf"
        if is_one_hot:
            y = y.argmax(axis=1)
        if y.size != len(y):
            raise self._mismatch(y)
        names = self.names
        return self._one_hot(pd.Index(names).get_indexer(spell(y.ravel(), names)))

    def spelled(self, predictions: Array) -> Array:
        return spell(predictions, self.spellings)

    def _one_hot(self, places: Array) -> Array:
        return (places[:, None] == np.arange(len(self.classes))).astype(np.float64)


@dataclass(frozen=True, eq=False)
class Labels(Target):
    """A row has any number of labels. Each is one ±1 column, and so a pair of classes of its own."""

    kind = "labels"
    classifies = True

    count: int
    values: Array  # These two stand in y for "absent" and for "present".

    @property
    def score_shape(self) -> tuple[int, ...]:
        return (self.count,)

    @property
    def classes(self) -> Array:
        return np.arange(self.count)

    @property
    def names(self) -> list[str]:
        return [str(place) for place in range(self.count)]

    def encode(self, y: Array) -> Array:
        return np.where(y == 1, 1.0, -1.0)

    def decode(self, scores: Array) -> Array:
        return self.values[(scores > 0).astype(int)]

    def truth(self, columns: Array) -> Array:
        return _shares(columns[..., None])[..., 1]

    def outputs(self, scores: Array) -> Array:
        if self.link is None:
            return self.truth(scores)
        return _probabilities(scores[..., None], self.link)[..., 1]

    def score(self, truth: Array, outputs: Array, weights: Array, units: Array) -> Score:
        """A row is right if all its labels are. The baseline gives each label its commoner answer."""
        present = truth > 0
        usual = np.average(present, axis=0, weights=weights) > 0.5
        right = ((outputs > 0.5) == present).all(axis=1)
        return score_answers(right, (present == usual).all(axis=1), weights, units)

    def calibrated_on(self, scores: Array, columns: Array, weights: Array, n_distinct: int) -> Self:
        link = _fit_link(scores.reshape(-1, 1), columns.reshape(-1, 1), weights.repeat(self.count), n_distinct)
        return replace(self, link=link, calibrated=True)

    def truth_of(self, y: Array) -> Array:
        return (super().truth_of(y) > 0).astype(np.float64)


def classes_or_labels(y: Array, classes: Any = None) -> Classes | Labels:
    """Return a classifier's target. The `classes` may be known already."""
    from sklearn.utils.multiclass import check_classification_targets, type_of_target

    if y.dtype == object and len({isinstance(label, str) for label in y.flat}) > 1:
        raise InputError("y mixes text with numbers or missing labels. Drop those rows, or make all text.")
    check_classification_targets(y)
    if y.ndim == 2 and y.shape[1] > 1:
        values = set(np.unique(y).tolist())
        if type_of_target(y) != "multilabel-indicator" or not (values <= {0, 1} or values <= {-1, 1}):
            raise InputError(
                "A y of several columns must hold only 0 and 1, one column for each label. For "
                "several multiclass outputs, use scikit-learn's MultiOutputClassifier."
            )
        return Labels(y.shape[1], np.array([min(*values, 0), 1], dtype=y.dtype))
    classes = np.unique(y if classes is None else classes)
    if len(classes) == 1:
        raise InputError(f"y holds only one class, {classes.tolist()[0]!r}. Give rows of at least two.")
    return Classes(classes)


def _shares(scores: Array) -> Array:
    return class_shares(torch.tensor(scores, device="cpu")).numpy()


def _probabilities(scores: Array, link: Link) -> Array:
    return link.logits(torch.tensor(scores, device="cpu")).softmax(-1).numpy()


def _fit_link(scores: Array, columns: Array, weights: Array, n_distinct: int) -> Link:
    if not n_distinct:
        return Link.softmax()
    return Link.fit(_shares(scores), _shares(columns), weights, n_distinct)
