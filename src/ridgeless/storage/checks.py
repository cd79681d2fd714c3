"""Check that what a file holds has the schema's types and shapes, and agrees with itself."""

from collections.abc import Callable
from itertools import pairwise
from types import UnionType
from typing import Any, get_args, get_origin

import numpy as np
import torch
from scipy import sparse

from ridgeless.errors import InputError
from ridgeless.kernels.combination import terms_of
from ridgeless.kernels.scaled import ScaledKernel
from ridgeless.model.average import Average
from ridgeless.model.banded import Banded
from ridgeless.model.blend import Blend
from ridgeless.model.expansion import Expansion
from ridgeless.model.inputs import Inputs
from ridgeless.model.intervals import ErrorScale
from ridgeless.model.loss import LOSSES, Loss
from ridgeless.model.machine import Machine
from ridgeless.model.model import Decision, Model, Validation
from ridgeless.model.pairwise import Pairwise
from ridgeless.model.target import Classes
from ridgeless.model.transform import POWERS, Transform
from ridgeless.model.vecchia.function import Vecchia
from ridgeless.storage.saved import Saved
from ridgeless.storage.schema import VALUES, Shaped, kind_of, scalers
from ridgeless.tables.dates import EPOCHS
from ridgeless.tables.encoders import Cycle, Number, OneHot, TargetMean
from ridgeless.tables.encoding import Encoding
from ridgeless.tables.schema import CONVENTIONS, ColumnType
from ridgeless.tables.summaries import Summary
from ridgeless.tables.text import Text
from ridgeless.tables.words import Vocabulary
from ridgeless.tables.zones import zone_named

Sizes = dict[str, int]


def check(saved: Saved) -> None:
    model = saved.model
    _check_value(saved, {"F": model.function.rows.shape[1], "C": model.target.n_columns})


def _check_value(value: object, model_sizes: Sizes) -> None:
    if isinstance(value, list | tuple):
        for item in value:
            _check_value(item, model_sizes)
        return
    known = None if isinstance(value, str | float) else kind_of(value)
    if known is None:
        return
    name, fields = known
    sizes = dict(model_sizes)
    if name not in VALUES:  # It is a scaler.
        sizes["d"] = vars(value)["n_features_in_"]
    for field, holds in fields.items():
        content = getattr(value, field, None)
        if not (_has_shape(content, holds, sizes) if isinstance(holds, Shaped) else _has_type(content, holds)):
            raise InputError(f"the {field!r} of its {name} has the wrong type, shape or values")
        _check_value(content, model_sizes)
    rule = _RULES.get(type(value))
    if rule is not None and not rule(value):
        raise InputError(f"its {name} does not agree with the rest")


def _has_type(value: object, kind: Any) -> bool:
    if get_origin(kind) is UnionType:
        return any(_has_type(value, option) for option in get_args(kind))
    if get_origin(kind) is list:
        (item_kind,) = get_args(kind)
        return isinstance(value, list) and all(isinstance(item, item_kind) for item in value)
    return isinstance(value, kind)


def _has_shape(value: Any, holds: Shaped, sizes: Sizes) -> bool:
    if value is None:
        return holds.optional
    if isinstance(value, torch.Tensor | int | float):
        value = np.asarray(value)
    if not (isinstance(value, np.ndarray | np.generic) or sparse.issparse(value)):
        return False
    entries = value.data if sparse.issparse(value) else value
    if value.dtype.kind not in holds.kinds or (holds.finite and not np.isfinite(entries).all()):
        return False
    for shape in holds.axes.split("|"):
        words = shape.split()
        if len(words) == value.ndim:
            return all(_fits(word, size, sizes) for word, size in zip(words, value.shape, strict=True))
    return False


def _fits(word: str, size: int, sizes: Sizes) -> bool:
    """A word that is new to `sizes` takes the size that it has here."""
    return size == (int(word) if word.isdecimal() else sizes.setdefault(word, size))


def _are_places(values: Any, count: float) -> bool:
    return bool(((values >= 0) & (values < count)).all())


def _are_distinct(items: list[str]) -> bool:
    return len(set(items)) == len(items)


def _saved(saved: Saved) -> bool:
    steps = saved.model.inputs.steps
    if saved.pipeline is None:
        takes_table = saved.estimator.kind.startswith("Table")
        return len(steps) == takes_table and (saved.model.inputs.encoding is not None) == takes_table
    tables = [step.features is not None for step in saved.pipeline if not step.passes_through]
    return tables == [isinstance(step, Encoding) for step in steps]


def _model(model: Model) -> bool:
    n_rows, n_features = model.function.rows.shape
    inputs = model.inputs
    widths = [len(step.features) if isinstance(step, Encoding) else step.n_features_in_ for step in inputs.steps]
    if n_rows == 0 or n_features != [inputs.width, *widths][-1]:
        return False
    if (model.report is None) != isinstance(model.function, Pairwise):
        return False
    validation = model.validation
    if validation and validation.error_scale and not _are_places(validation.error_scale.features, n_features):
        return False
    if validation and validation.clock and not 0 <= validation.clock.place < n_features:
        return False
    data = model.data
    if data is None:
        return True
    n_positions = np.inf if validation is None else len(validation.scores)
    has_every_row = np.array_equal(np.unique(data.rows), np.arange(n_rows))
    return has_every_row and _are_places(data.positions, n_positions) and bool((data.weights > 0).all())


def _inputs(inputs: Inputs) -> bool:
    others = [step for step in inputs.steps if not isinstance(step, Encoding)]
    if others and not {type(step) for step in others} <= {kind for kind, _ in scalers().values()}:
        return False
    for step, following in pairwise(inputs.steps):
        width = len(step.features) if isinstance(step, Encoding) else step.n_features_in_
        if width != getattr(following, "n_features_in_", width):
            return False
    return inputs.first_index in (0, 1) and (inputs.names is None or len(inputs.names) == inputs.width)


def _average(average: Average) -> bool:
    mixture = average.mixture
    n_links = len(average.members) if mixture.transform is None else 0
    counts_agree = len(average.members) == len(mixture.weights) > 0 and len(mixture.links) == n_links
    return counts_agree and bool((mixture.weights > 0).all())


def _blend(blend: Blend) -> bool:
    cells = blend.cells
    partition = blend.partition
    n_nodes = 2 * len(cells) - 1
    parents = np.flatnonzero(partition.children)
    lower = partition.children[parents]
    return (
        len(partition.children) == n_nodes
        and len(partition.reaches) == len(cells)
        and np.array_equal(lower, np.arange(1, n_nodes, 2))
        and bool((lower > parents).all())
        and _are_places(partition.columns, blend.x.shape[1])
        and _are_places(cells.members, len(blend.x))
        and _are_places(cells.kernel_places, len(cells.kernels))
        and all((sizes > 0).all() for sizes in (blend.weights, blend.scales, partition.reaches, cells.radii))
        and isinstance(blend.far.function, Machine)
        and blend.far.target.n_columns == cells.coef.shape[2]
    )


def _vecchia(function: Vecchia) -> bool:
    return (
        len(function.weights) == len(function.centres) + function.mixing.shape[1]
        and len(function.mixing) == len(function.origin) + 1
        and len(function.origin) in (0, function.x.shape[1])
        and len(function.roots) == len(np.unique(function.ridges))
        and np.sign(function.n_neighbours) == np.sign(len(function.x))
    )


def _error_scale(scale: ErrorScale) -> bool:
    n_terms = 2 * (len(scale.distance_knots) + len(scale.features)) - 1
    return len(scale.slopes) == n_terms and len(scale.ratios) > 0 and _are_places(scale.quarters, 4)


def _column_type(own: ColumnType) -> bool:
    has_known_unit = own.kind != "date" or own.unit in ("", *EPOCHS)
    has_known_zone = not own.zone or zone_named(own.zone) is not None
    gaps_are_text = all(isinstance(gap, str) for gap in own.gaps)
    has_known_convention = own.convention in (None, *CONVENTIONS[own.kind])
    return has_known_convention and has_known_unit and has_known_zone and gaps_are_text and 1800 < own.first_year < 2100


def _one_hot(encoder: OneHot) -> bool:
    has_a_place_each = len(encoder.places) == len(encoder.levels)
    return _are_distinct(encoder.levels) and has_a_place_each and len(encoder.spellings) in (0, len(encoder.levels))


def _target_mean(encoder: TargetMean) -> bool:
    means = np.array(encoder.means, dtype=np.float64)
    has_a_row_each = means.ndim == 2 and len(means) == len(encoder.levels)
    return _are_distinct(encoder.levels) and has_a_row_each and bool(np.isfinite(means).all())


def _summary(summary: Summary) -> bool:
    has_a_count_each = len(summary.counts) == len(summary.edges) + len(summary.levels)
    are_counts = all(0 <= count <= summary.n_rows - summary.n_gaps for count in summary.counts)
    return has_a_count_each and are_counts and all(0 <= n <= summary.n_rows for n in (summary.n_gaps, summary.n_odd))


def _text(text: Text) -> bool:
    has_a_row_each = len(text.weights) == len(text.vocabulary.idf) + text.embedding_width
    return has_a_row_each and 0 < text.components <= len(text.offsets)


def _vocabulary(terms: Vocabulary) -> bool:
    lists = (terms.words, terms.pieces)
    return all(one and _are_distinct(one) for one in lists) and len(terms.idf) == sum(map(len, lists))


_RULES: dict[type, Callable[[Any], object]] = {
    Saved: _saved,
    Model: _model,
    Inputs: _inputs,
    Average: _average,
    Blend: _blend,
    Vecchia: _vecchia,
    Banded: lambda banded: len(banded.term_weights) == len(terms_of(banded.main_expansion.kernel.formula)),
    ErrorScale: _error_scale,
    TargetMean: _target_mean,
    Vocabulary: _vocabulary,
    Machine: lambda machine: len(machine.posterior.inverse_weights) == machine.rows.shape[0],
    Expansion: lambda expansion: expansion.dtype in ("float32", "float64"),
    ScaledKernel: lambda kernel: 0 < kernel.bandwidth < np.inf,
    Transform: lambda own: own.name in POWERS and np.isfinite([own.shift, own.factor, own.offset]).all(),
    Loss: lambda loss: loss.name in LOSSES and 0 < loss.quantile < 1,
    Decision: lambda decision: decision.rarer in (0, 1),
    Validation: lambda validation: (validation.errors is None) == (validation.weights is None),
    Classes: lambda target: len(target.classes) >= 2 if target.threshold is None else len(target.classes) == 2,
    ColumnType: _column_type,
    Number: lambda number: np.isfinite([number.median, number.knee or 0, number.mean, number.scale]).all(),
    Cycle: lambda cycle: 0 < cycle.seconds < np.inf,
    OneHot: _one_hot,
    Summary: _summary,
    Text: _text,
}
