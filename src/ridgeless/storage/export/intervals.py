"""`Model.intervals` as a graph."""

import numpy as np

from ridgeless.errors import InputError
from ridgeless.model.deviation import LEAST_NOISE, NEIGHBOURS
from ridgeless.model.expansion import Array
from ridgeless.model.geometry import NEAR_COPY, Geometry
from ridgeless.model.intervals import ErrorScale, check_coverage
from ridgeless.model.model import Model
from ridgeless.model.spread import CATCHING_UP, MARGIN
from ridgeless.model.whereabouts import Surveyor
from ridgeless.storage.export.function import Centres
from ridgeless.storage.export.graph import Value, side_by_side

_NO_ROW = 1e300


def bounds(model: Model, x: Value, predictions: Value, coverage: float) -> tuple[Value, Value]:
    """Return the lower and the upper bounds, in the shape of the predictions, (n_rows, n_targets)."""
    check_coverage(coverage)
    scale = None if model.validation is None else model.validation.error_scale
    if scale is None:
        raise InputError("Only a regression that was tuned on left-out rows has intervals. Export this one without.")
    lean, factors = scale.factors(coverage)
    reach = x.graph.constant(factors[0])
    for edge, factor in zip(scale.edges, factors[1:], strict=True):
        reach = predictions.then("Greater", edge).where(factor, reach)
    reach = reach * (scale.units if scale.is_constant else _sizes(scale, model.surveyor(), x, predictions))
    return predictions - reach / lean, predictions + reach * lean


def _sizes(scale: ErrorScale, surveyor: Surveyor, x: Value, predictions: Value) -> Value:
    """Return what calling the `ErrorScale` does."""
    distances = _isolation(surveyor.geometry, x)
    shared = [_ramps(distances, scale.distance_knots[:, None])]
    if len(scale.features):
        shared.append(_ramps(x.then("Gather", scale.features, axis=1), scale.feature_knots))
    logs = []
    for target, slopes in enumerate(scale.slopes.T):
        own = _ramps(predictions.then("Gather", [target], axis=1), scale.prediction_knots[:, [target]])
        logs.append(side_by_side([own, *shared]) @ slopes[1:, None] + slopes[0])
    within = side_by_side(logs).then("Exp") * scale.units * _spread(scale, surveyor, x)
    beyond = (distances - scale.distance_knots[-1]).then("Max", 0.0)
    return within.hypot(beyond * scale.steepness)


def _ramps(values: Value, knots: Array) -> Value:
    gaps = np.diff(knots, axis=0)
    ramps = (values.then("Unsqueeze", [1]).clip(knots[:-1], knots[1:]) - knots[:-1]) / np.where(gaps > 0, gaps, 1)
    return ramps.then("Flatten", axis=1)


def _spread(scale: ErrorScale, surveyor: Surveyor, x: Value) -> Value:
    """Return what calling the `Spread` does."""
    spread = scale.spread
    if surveyor.clock is None:
        growth = x.graph.constant(1.0)
    else:
        horizons = (x.then("Gather", [surveyor.clock.place], axis=1) - surveyor.clock.end).then("Max", 0.0)
        growth = (horizons * spread.rate).hypot(1.0)
    if not spread.follows_deviations:
        return growth
    deviations = (_variances(surveyor, x).then("Max", 0.0) + surveyor.noise).then("Sqrt")
    usual = np.sqrt(spread.least * spread.most)
    within = (deviations.clip(spread.least, spread.most) / usual).then("Pow", float(spread.power))
    beyond = (deviations / spread.most).clip(1.0, 1e50).then("Pow", float(CATCHING_UP))
    return growth * (within * beyond).then("Min", within.then("Max", deviations * (MARGIN / usual)))


def _isolation(geometry: Geometry, x: Value) -> Value:
    landmarks = Centres.of(geometry.kernel, geometry.rows[geometry.landmarks()])

    def least(batch: Value) -> Value:
        squared = landmarks.squared_distances(batch)
        is_copy = squared.then("LessOrEqual", (NEAR_COPY * geometry.radius) ** 2)
        return is_copy.where(_NO_ROW, squared).then("ReduceMin", [1])

    squared = landmarks.in_batches(least, landmarks.scaled(x))
    return squared.then("Equal", _NO_ROW).where(geometry.radius**2, squared).then("Sqrt")


def _variances(surveyor: Surveyor, x: Value) -> Value:
    """Return what `posterior_variances` does."""
    geometry = surveyor.geometry
    equations = surveyor.equations
    among = geometry.candidates(geometry.places())
    count = min(NEIGHBOURS, len(among))
    metric = Centres.of(geometry.kernel, geometry.rows[among])
    centres = Centres.of(equations.kernel, geometry.rows[among])
    noises = np.median(equations.ridges) / equations.weights[among]
    width = geometry.rows.shape[1]

    def variances(batch: Value) -> Value:
        neighbours = metric.squared_distances(metric.scaled(batch)).least(count)
        queries = centres.scaled(batch)
        # Each row's neighbours come first and the row itself last, in the rows of its matrix and in the columns.
        rows = neighbours.look_up(centres.z.numpy()).then("Concat", queries.then("Unsqueeze", [1]), axis=1)
        values = centres.matrix(rows.then("Reshape", [-1, width])).then("Reshape", [-1, count + 1, len(among)])
        places = neighbours.then("Unsqueeze", [1]).then("Tile", [1, count + 1, 1])
        columns = values.then("GatherElements", places, axis=2)
        last = columns.then("Gather", count, axis=1).then("Concat", centres.diagonal(queries), axis=1)
        level = (columns * np.eye(count + 1, count)).then("ReduceMax", [1, 2]).then("Max", 1e-300)
        noise = neighbours.look_up(noises).then("Unsqueeze", [1]) + level * LEAST_NOISE
        matrices = (columns + noise * np.eye(count + 1, count)).then("Concat", last.then("Unsqueeze", [2]), axis=2)
        for _ in range(count):
            matrices = _eliminated(matrices)
        return matrices.then("Flatten", axis=1)

    return centres.in_batches(variances, x, count + 1)


def _eliminated(matrices: Value) -> Value:
    """Return each matrix's Schur complement of its first entry. ONNX has no solver."""
    end = np.iinfo(np.int32).max

    def block(starts: list[int], ends: list[int]) -> Value:
        return matrices.then("Slice", starts, ends, [1, 2])

    return block([1, 1], [end, end]) - block([1, 0], [end, 1]) * (block([0, 1], [1, end]) / block([0, 0], [1, 1]))
