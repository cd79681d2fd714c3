"""Questions to ask a loaded model, in the words of the manual alone, so that any release can be asked them."""

import contextlib
import io
import json
from operator import attrgetter

import numpy as np
import pandas as pd
import torch
from scipy import sparse
from sklearn.base import is_classifier
from sklearn.datasets import load_svmlight_file
from sklearn.pipeline import Pipeline

from ridgeless.cli import main

SPARSE_WIDTH = 300
LONGEST_WHOLE_ARRAY = 24
SAMPLED_VALUES = 6

ATTRIBUTES = """
    X_fit_ dual_coef_ intercept_ coef_ bandwidth_ n_centers_ exact_ rkhs_norm_ residual_ solver_ n_iter_ converged_
    jitter_ n_merged_ classes_ n_features_in_ feature_names_in_ report_.status.name
    plan_.solver plan_.storage plan_.dtype plan_.device plan_.memory plan_.seconds plan_.reason
    ridge_ left_out_predictions_ left_out_score_ cv_results_ metric_ feature_importances_
    noise_ log_marginal_likelihood_ likelihood_is_exact_ learned_by_ n_cells_ global_.dual_coef_
    weights_ transform_ target_ column_importances_
""".split()  # noqa: SIM905


def last_step(model):
    return model[-1] if isinstance(model, Pipeline) else model


def encoded(model, x):
    return model[:-1].transform(x) if isinstance(model, Pipeline) else x


def of_last_step(method, **options):
    return lambda model, x, y: getattr(last_step(model), method)(encoded(model, x), **options)


def attribute(name):
    return lambda model, x, y: attrgetter(name)(last_step(model))


def explanation(model, x, y):
    why = last_step(model).explain(encoded(model, x[:2]), top=2)
    return {name: getattr(why, name) for name in ("prediction", "baseline", "parts", "label", "influences")}


def in_column_order(importances):
    """Columns of equal importance may come in any order."""
    table = importances.table.sort_values("column")
    return table.assign(shared_with=table["shared_with"].map(len))


def suspects(model, x, y):
    table = last_step(model).suspects()
    return table.sort_values([name for name in ("row", "target") if name in table])


def network(model, x, y):
    estimator = last_step(model)
    rows = estimator.X_fit_[:2]
    rows = rows.toarray() if sparse.issparse(rows) else rows
    return estimator.to_module()(torch.tensor(rows + 0.25, dtype=torch.float64)).detach().numpy()


def learned_kernel(model, x, y):
    estimator = last_step(model)
    return np.asarray(estimator.kernel_(estimator.X_fit_[:2], estimator.X_fit_[2:4]).tolist())


def described(features, x):
    decisions = {column.name: column.decision for column in features.columns_}
    return {"columns_": decisions, "dropped_": features.dropped_, "transform": features.transform(x)}


def parameters(model, x, y):
    return last_step(model).get_params(deep=False)


# Each takes a model, fresh rows and their targets.
QUESTIONS = {
    "class": lambda model, x, y: type(last_step(model)).__name__,
    "parameters": parameters,
    "is_classifier": lambda model, x, y: is_classifier(model),
    "predict": lambda model, x, y: model.predict(x),
    "predict_proba": lambda model, x, y: model.predict_proba(x),
    "decision_function": lambda model, x, y: model.decision_function(x),
    "score": lambda model, x, y: model.score(x, y),
    "return_std": lambda model, x, y: model.predict(x, return_std=True)[1],
    "return_cov": lambda model, x, y: model.predict(x, return_cov=True)[1],
    "latent_mean_and_variance": of_last_step("latent_mean_and_variance"),
    "predict_interval": of_last_step("predict_interval", coverage=0.8),
    "novelty": of_last_step("novelty"),
    "explain(X)": explanation,
    "explain()": lambda model, x, y: in_column_order(last_step(model).explain()),
    "explain(X, y)": lambda model, x, y: in_column_order(last_step(model).explain(encoded(model, x), y)),
    "suspects": suspects,
    "to_module": network,
    "kernel_": learned_kernel,
    "members_": lambda model, x, y: [member.name for member in model.members_],
    "steps": lambda model, x, y: [name for name, _ in model.steps],
    "first step": lambda model, x, y: described(model[0], x),
    "features": lambda model, x, y: described(model.features, x),
    "estimator": lambda model, x, y: model.estimator.predict(model.features.transform(x)),
    "features_": lambda model, x, y: described(model.features_, x),
    "estimator_": lambda model, x, y: model.estimator_.predict(model.features_.transform(x)),
} | {name: attribute(name) for name in ATTRIBUTES}

EXPLANATIONS = ("explain(X)", "explain()", "explain(X, y)")


def plain(value):
    """Return the value as JSON can hold it. A long array becomes a sample and sums, and an object its class's name."""
    if isinstance(value, pd.DataFrame):
        return {str(name): plain(column.to_numpy()) for name, column in value.items()}
    if sparse.issparse(value):
        return {"sparse": plain(value.toarray())}
    if isinstance(value, np.ndarray) and value.size > LONGEST_WHOLE_ARRAY:
        return digest(value)
    if isinstance(value, np.ndarray | np.generic):
        return plain(value.tolist())
    if isinstance(value, dict):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if value is None or isinstance(value, str | int | float):
        return value
    return type(value).__name__


def digest(array):
    values = array.ravel()
    places = np.linspace(0, len(values) - 1, SAMPLED_VALUES).astype(int)
    summary = {"shape": list(array.shape), "sample": plain(values[places])}
    if array.dtype.kind not in "biuf":
        return summary | {"counts": plain(pd.Series(values).astype(str).value_counts().to_dict())}
    finite = np.isfinite(values)
    # Weights that rise with the place make the mean depend on the order.
    weighted = np.where(finite, values, 0) * np.linspace(1, 2, len(values))
    return summary | {"finite": int(finite.sum()), "mean": weighted.mean(), "mean size": np.abs(weighted).mean()}


def read_rows(path):
    """Read fresh rows as a user would for Python."""
    if path.suffix == ".npy":
        return np.load(path)
    if path.suffix == ".svm":
        return load_svmlight_file(path, n_features=SPARSE_WIDTH, zero_based="from_0" in path.name)[0]
    return pd.read_csv(path, sep=None, engine="python")


def run(*arguments):
    """Run the command line in this process, and return its standard output."""
    output = io.StringIO()
    errors = io.StringIO()
    with contextlib.redirect_stdout(output), contextlib.redirect_stderr(errors):
        try:
            main([str(argument) for argument in arguments])
        except SystemExit as stop:
            if stop.code:
                raise RuntimeError(errors.getvalue()) from None
    return output.getvalue()


def inspected(path):
    return json.loads(run("inspect", path, "--json"))


def predicted(path, rows, options):
    """Return the columns that `ridgeless predict` prints. Labels stay as they are spelled."""
    table = pd.read_csv(io.StringIO(run("predict", path, rows, *options)), dtype=str, keep_default_na=False)
    return {name: [float(cell) if "." in cell else cell for cell in column] for name, column in table.items()}
