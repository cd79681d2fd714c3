"""What each family of models claims about its error, beside what it gets on fresh rows."""

import warnings

import numpy as np
import pandas as pd
from kinds import KINDS
from scipy.stats import norm
from sklearn.metrics import log_loss

import ridgeless
from ridgeless.inspection.evidence import left_out_evidence
from ridgeless.tables.splits import HonestSplit

COVERAGE = 0.9
# These are options of the table estimators.
ON_TABLES = {"average": {}, "machine": {"kernel": "laplace"}, "centres": {"centers": 100}, "local": {"local": True}}
# These take arrays, which `TableFeatures` makes.
ON_ARRAYS = {
    "arrays": (ridgeless.KernelRegressorCV, ridgeless.KernelClassifierCV),
    "gp": (ridgeless.GPRegressor, ridgeless.GPClassifier),
}
FAMILIES = [*ON_TABLES, *ON_ARRAYS]


def fit(family, data):
    """Return the model, and the fresh rows as it takes them."""
    x = data.train.drop(columns="y")
    y = data.train.y
    classifies = y.dtype == bool
    if family in ON_TABLES:
        kind = ridgeless.TableClassifier if classifies else ridgeless.TableRegressor
        return kind(**ON_TABLES[family], **data.roles).fit(x, y), data.fresh
    model = ON_ARRAYS[family][classifies]()
    features = ridgeless.TableFeatures()
    if not data.roles:
        return model.fit(features.fit_transform(x, y), y), features.transform(data.fresh)
    ((role, column),) = data.roles.items()
    model.set_params(cv=HonestSplit(role), trend="linear" if role == "time" else None)
    rows = features.fit_transform(x if role == "time" else x.drop(columns=column))
    return model.fit(rows, y, groups=x[column]), features.transform(data.fresh)


def measure(kind, family, seed, rows):
    with warnings.catch_warnings(action="ignore"):
        return _measure(kind, family, seed, rows)


def _measure(kind, family, seed, rows):
    """Return the claimed error, the real one, and the intervals' coverage. The error of classes is the log loss."""
    data = KINDS[kind](np.random.default_rng(seed), rows)
    model, fresh = fit(family, data)
    truth = data.fresh.y.to_numpy()
    validation = model.model_.validation  # A GPClassifier has none, so its claim is that of its report.
    score = validation.score if validation else left_out_evidence(model.model_).score(model.model_)
    if truth.dtype == bool:
        real = log_loss(truth, model.predict_proba(fresh))
        return {"claimed": score.log_loss, "real": real, "coverage": np.nan}
    lower, upper = model.predict_interval(fresh, COVERAGE).T
    claimed = score.error
    if kind == "gaps":  # The score speaks for rows among the others. For rows in a gap, the claim is their intervals.
        claimed = rms(upper - lower) / (2 * norm.ppf((1 + COVERAGE) / 2))
    coverage = np.mean((lower <= truth) & (truth <= upper))
    return {"claimed": claimed, "real": rms(model.predict(fresh) - truth), "coverage": coverage}


def rms(values):
    return np.sqrt(np.mean(np.square(values)))


def compare(kinds, families, seeds, rows):
    """Return the means over the seeds, with a row for each kind and family."""
    results = {}
    for kind in kinds:
        for family in families:
            results[kind, family] = pd.DataFrame([measure(kind, family, seed, rows) for seed in seeds]).mean()
    table = pd.DataFrame(results).T
    return table.assign(ratio=table.claimed / table.real)


def as_markdown(table):
    def cell(row):
        return f"{row.ratio:.2f}" + ("" if np.isnan(row.coverage) else f", {row.coverage:.0%}")

    cells = table.apply(cell, axis=1).unstack(sort=False)
    lines = [["Data", *cells.columns], ["---"] * (1 + cells.shape[1]), *cells.itertuples()]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)
