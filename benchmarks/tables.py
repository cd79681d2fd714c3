"""The table estimators beside default CatBoost, LightGBM and xRFM, on the tables in suite/ under RIDGELESS_DATA.

python benchmarks/tables.py results.jsonl --rows 3000 20000
python benchmarks/tables.py results.jsonl --rows 3000 --loss quantile --methods ridgeless catboost
python benchmarks/tables.py results.jsonl --methods    # only prints the tables

Each fit adds a line to the file, and a fit that the file has is not repeated. A peer runs if it can be imported.
"""

import argparse
import json
import os
import time
import warnings
from functools import partial
from importlib.util import find_spec
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.metrics import mean_absolute_error, mean_pinball_loss, mean_poisson_deviance, root_mean_squared_error
from sklearn.model_selection import KFold, StratifiedKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import ridgeless

# The recipe was designed on these, and only checked on the others.
DESIGN = ["ames_housing", "concrete", "house_8L", "pol", "churn", "sick", "vehicle_coupon", "hpc_jobs"]
QUANTILE = 0.9
# Each loss has its measure, and its name in CatBoost.
LOSSES = {
    "squared": (root_mean_squared_error, "RMSE"),
    "absolute": (mean_absolute_error, "MAE"),
    "quantile": (partial(mean_pinball_loss, alpha=QUANTILE), f"Quantile:alpha={QUANTILE}"),
    "poisson": (mean_poisson_deviance, "Poisson"),
}


def folder():
    return Path(os.environ["RIDGELESS_DATA"]) / "suite"


def split(name, task, rows, seed):
    """Draw a quarter of the rows, at most 5,000, for the test, and at most so many of the rest for training."""
    frame = pd.read_parquet(folder() / f"{name}.parquet")
    y = frame.pop("target")
    y = y.to_numpy(float) if task == "regression" else pd.factorize(y, sort=True)[0]
    test, rest = np.split(np.random.default_rng(seed).permutation(len(y)), [min(len(y) // 4, 5000)])
    return frame.iloc[rest[:rows]], y[rest[:rows]], frame.iloc[test], y[test]


def for_peers(frame):
    """Make dates numbers, and all else that is no number text."""
    dates, words = frame.select_dtypes("datetime"), frame.select_dtypes(exclude=["number", "datetime"])
    days = {name: (column - pd.Timestamp(0)).dt.days for name, column in dates.items()}
    return frame.assign(**days, **{name: column.astype(object).fillna("NA").map(str) for name, column in words.items()})


# Each method fits a table, and returns a function from rows to values or probabilities.


def fit_ridgeless(x, y, classes, loss="squared"):
    if classes:
        return ridgeless.TableClassifier().fit(x, y).predict_proba
    options = {"quantile": QUANTILE} if loss == "quantile" else {}
    return ridgeless.TableRegressor(loss=loss, **options).fit(x, y).predict


def fit_catboost(x, y, classes, loss="squared", stop_on=None, **options):
    import catboost

    x = for_peers(x)
    options |= {"verbose": False, "allow_writing_files": False, "thread_count": torch.get_num_threads()}
    options |= {"cat_features": list(x.select_dtypes(exclude="number"))}
    stop_on = stop_on and (for_peers(stop_on[0]), stop_on[1])
    if classes:
        model = catboost.CatBoostClassifier(**options).fit(x, y, eval_set=stop_on)
        return lambda new: model.predict_proba(for_peers(new))
    unit = y.mean() if loss == "poisson" else 1  # Its Poisson fit starts from a rate of 1, and diverges far from that.
    model = catboost.CatBoostRegressor(loss_function=LOSSES[loss][1], **options).fit(x, y / unit, eval_set=stop_on)
    return lambda new: unit * model.predict(for_peers(new))


def fit_catboost_bagged(x, y, classes):
    """As AutoGluon does for TabArena: the mean of eight fits, each stopped early on the fold that it leaves out."""
    options = {"iterations": 10_000, "learning_rate": 0.05, "early_stopping_rounds": 50}
    folds = (StratifiedKFold if classes else KFold)(8, shuffle=True, random_state=0).split(x, y)
    if classes:  # A class with few rows stays in every fit.
        rare = np.flatnonzero(np.bincount(y)[y] < 8)
        folds = [(np.union1d(train, rare), np.setdiff1d(test, rare)) for train, test in folds]
    fits = [
        fit_catboost(x.iloc[train], y[train], classes, stop_on=(x.iloc[test], y[test]), **options)
        for train, test in folds
    ]
    return lambda new: np.mean([predict(new) for predict in fits], axis=0)


def fit_lightgbm(x, y, classes):
    import lightgbm

    words = for_peers(x).select_dtypes(exclude="number")
    levels = {name: pd.CategoricalDtype(column.unique()) for name, column in words.items()}

    def encode(rows):
        return for_peers(rows).astype(levels).set_axis(range(x.shape[1]), axis=1)

    kind = lightgbm.LGBMClassifier if classes else lightgbm.LGBMRegressor
    model = kind(verbose=-1, n_jobs=torch.get_num_threads()).fit(encode(x), y)
    return lambda new: (model.predict_proba if classes else model.predict)(encode(new))


def fit_xrfm(x, y, classes):
    """As its README advises: numbers are standardised, categories are one-hot, and a fifth of the rows validate."""
    from xrfm import xRFM

    numbers = make_pipeline(SimpleImputer(strategy="median", add_indicator=True), StandardScaler())
    features = make_column_transformer(
        (numbers, make_column_selector(dtype_include="number")),
        remainder=OneHotEncoder(handle_unknown="ignore", sparse_output=False),
    ).fit(for_peers(x))

    def encode(rows):
        return torch.tensor(features.transform(for_peers(rows)), dtype=torch.float32)

    rows, cut = encode(x), len(y) // 5
    targets = torch.tensor(y) if classes else torch.tensor((y - y.mean()) / y.std(), dtype=torch.float32)[:, None]
    model = xRFM(device="cpu", verbose=False, random_state=0)
    model.fit(rows[cut:], targets[cut:], rows[:cut], targets[:cut])
    return lambda new: (
        model.predict_proba(encode(new)) if classes else model.predict(encode(new))[:, 0] * y.std() + y.mean()
    )


METHODS = {
    "ridgeless": fit_ridgeless,
    "catboost": fit_catboost,
    "catboost_bagged": fit_catboost_bagged,
    "lightgbm": fit_lightgbm,
    "xrfm": fit_xrfm,
}
TAKE_ANY_LOSS = ["ridgeless", "catboost"]


def loss(y, predicted, name="squared"):
    """Return the named loss of values, or the log loss of probabilities."""
    if predicted.ndim == 1:
        return float(LOSSES[name][0](y, predicted))
    return float(-np.log(predicted[np.arange(len(y)), y].clip(min=1e-15)).mean())


def read(path):
    return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []


def run(options):
    tasks = pd.read_csv(folder() / "index.csv").query("group == 'core'").set_index("name").task
    clock = time.process_time if options.cpu_time else time.perf_counter
    methods = [method for method in options.methods if find_spec(method.removesuffix("_bagged"))]
    chosen = {}
    if options.loss != "squared":
        tasks = tasks[tasks == "regression"]
        methods = [method for method in methods if method in TAKE_ANY_LOSS]
        chosen = {"loss": options.loss}
    for rows, seed, name, method in product(options.rows, options.splits, options.tables or tasks.index, methods):
        x, y, x_test, y_test = split(name, tasks[name], rows, seed)
        case = {"table": name, "n": len(y), "split": seed, "method": method, "objective": options.loss}
        if any(case.items() <= done.items() for done in read(options.results)):
            continue
        started = clock()
        predict = METHODS[method](x, y, tasks[name] != "regression", **chosen)
        case |= {"seconds": clock() - started, "loss": loss(y_test, np.asarray(predict(x_test)), options.loss)}
        with options.results.open("a") as file:
            print(json.dumps(case), file=file)


def planned_seconds(name, rows):
    task = pd.read_csv(folder() / "index.csv").set_index("name").task[name]
    x, y, _, _ = split(name, task, rows, 0)
    return (ridgeless.TableRegressor if task == "regression" else ridgeless.TableClassifier)().plan(x, y).seconds


def summarise(results, rows):
    """Return for each table our loss, and its ratio to each peer's on the splits that both have."""
    results = results[results.n == results.table.map(results[results.n <= rows].groupby("table").n.max())]
    losses, seconds = (
        results.pivot(index=["table", "n", "split"], columns="method", values=values) for values in ("loss", "seconds")
    )
    table = losses[["ridgeless"]].groupby(["table", "n"]).mean()
    for peer in losses.columns.drop("ridgeless"):
        both = losses[["ridgeless", peer]].dropna().groupby(["table", "n"]).mean()
        table[peer] = both.ridgeless / both[peer]
    return table.join(seconds.groupby(["table", "n"]).median().filter(["ridgeless", "catboost"]).add_suffix(" s"))


def show(table):
    print(table.to_string(float_format="{:.4g}".format))
    designed = table.index.get_level_values("table").isin(DESIGN)
    for label, part in {"all": table, "design": table[designed], "check": table[~designed]}.items():
        for peer, ratios in part.filter(list(METHODS)[1:]).items():
            ratios = ratios.dropna()
            wins = f"ahead on {(ratios < 1).sum()} of {len(ratios)}"
            middle = f"median {ratios.median():.3f}, geometric mean {np.exp(np.log(ratios).mean()):.3f}"
            print(f"{label:<8}{peer:<17}{wins}, {middle}, worst {ratios.max():.3f}")
    if "catboost s" in table:
        times = table["ridgeless s"] / table["catboost s"]
        print(f"time over CatBoost's: median {times.median():.2f}, most {times.max():.2f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("results", type=Path)
    parser.add_argument("--rows", nargs="+", type=int, default=[3000, 20_000])
    parser.add_argument("--splits", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--tables", nargs="+")
    parser.add_argument("--methods", nargs="*", default=list(METHODS), choices=METHODS)
    parser.add_argument("--loss", default="squared", choices=LOSSES, help="any other takes the regression tables")
    parser.add_argument("--cpu-time", action="store_true", help="for one thread on a busy machine")
    parser.add_argument("--plans", action="store_true", help="also print the seconds that `plan` foretells")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    run(options)
    results = pd.DataFrame(read(options.results)).query("objective == @options.loss")
    if "ridgeless" in results.method.to_numpy():
        for rows in options.rows:
            table = summarise(results, rows)
            if options.plans:
                table["planned s"] = [planned_seconds(*case) for case in table.index]
            show(table)
