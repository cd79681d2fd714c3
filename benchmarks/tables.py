"""The table estimators beside default CatBoost, LightGBM and xRFM, on the tables in suite/ under RIDGELESS_DATA.

python benchmarks/tables.py results.jsonl --rows 3000 20000
python benchmarks/tables.py results.jsonl --methods    # only prints the tables

Each fit adds a line to the file, and a fit that the file has is not repeated. A peer runs if it can be imported.
"""

import argparse
import json
import os
import time
import warnings
from importlib.util import find_spec
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import ridgeless

# The recipe was designed on these, and only checked on the others.
DESIGN = ["ames_housing", "concrete", "house_8L", "pol", "churn", "sick", "vehicle_coupon", "hpc_jobs"]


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


def fit_ridgeless(x, y, classes):
    model = (ridgeless.TableClassifier if classes else ridgeless.TableRegressor)().fit(x, y)
    return model.predict_proba if classes else model.predict


def fit_catboost(x, y, classes):
    import catboost

    x, kind = for_peers(x), catboost.CatBoostClassifier if classes else catboost.CatBoostRegressor
    quiet = {"verbose": False, "allow_writing_files": False, "thread_count": torch.get_num_threads()}
    model = kind(cat_features=list(x.select_dtypes(exclude="number")), **quiet).fit(x, y)
    return lambda new: (model.predict_proba if classes else model.predict)(for_peers(new))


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


METHODS = {"ridgeless": fit_ridgeless, "catboost": fit_catboost, "lightgbm": fit_lightgbm, "xrfm": fit_xrfm}


def loss(y, predicted):
    """Return the rmse of values, or the log loss of probabilities."""
    if predicted.ndim == 1:
        return float(np.sqrt(np.mean((predicted - y) ** 2)))
    return float(-np.log(predicted[np.arange(len(y)), y].clip(min=1e-15)).mean())


def read(path):
    return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []


def run(options):
    tasks = pd.read_csv(folder() / "index.csv").query("group == 'core'").set_index("name").task
    for rows, seed, name, method in product(
        options.rows, options.splits, options.tables or tasks.index, options.methods
    ):
        x, y, x_test, y_test = split(name, tasks[name], rows, seed)
        case = {"table": name, "n": len(y), "split": seed, "method": method}
        if not find_spec(method) or any(case.items() <= done.items() for done in read(options.results)):
            continue
        started = time.perf_counter()
        predict = METHODS[method](x, y, tasks[name] != "regression")
        case |= {"seconds": time.perf_counter() - started, "loss": loss(y_test, np.asarray(predict(x_test)))}
        with options.results.open("a") as file:
            print(json.dumps(case), file=file)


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
            wins, mean = f"ahead on {(ratios < 1).sum()} of {len(ratios)}", np.exp(np.log(ratios).mean())
            print(f"{label:<8}{peer:<10}{wins}, geometric mean {mean:.3f}, worst {ratios.max():.3f}")
    if "catboost s" in table:
        print(f"median time over CatBoost's: {(table['ridgeless s'] / table['catboost s']).median():.2f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("results", type=Path)
    parser.add_argument("--rows", nargs="+", type=int, default=[3000, 20_000])
    parser.add_argument("--splits", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--tables", nargs="+")
    parser.add_argument("--methods", nargs="*", default=list(METHODS), choices=METHODS)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    run(options)
    if "ridgeless" in (results := pd.DataFrame(read(options.results))).method.to_numpy():
        for rows in options.rows:
            show(summarise(results, rows))
