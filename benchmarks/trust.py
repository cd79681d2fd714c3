"""Claimed errors against real ones, the coverage of intervals on real tables, and the labels that `suspects` finds.

python benchmarks/trust.py claims --kinds copies trend --families average gp
python benchmarks/trust.py intervals --tables california concrete --rows 2000
python benchmarks/trust.py labels
"""

import argparse
import os
from importlib.util import find_spec
from pathlib import Path

import claims
import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_predict
from sklearn.pipeline import make_pipeline

import ridgeless
from ridgeless.datasets.catalogue import load


def read(name):
    folder = Path(os.environ["RIDGELESS_DATA"])
    if name == "california":
        table = pd.read_csv(folder / "tables/california_housing.csv")
        return table, table.pop("median_house_value").to_numpy(float)
    table = pd.read_parquet(folder / f"suite/{name}.parquet")
    return table, table.pop("target").to_numpy(float)


def coverage(name, rows, seed, table_model):
    """Compare 90% intervals with those of one width from the tuned machine's left-out errors."""
    table, y = read(name)
    train, test = np.split(np.random.default_rng(seed).permutation(len(y)), [min(rows, len(y) * 7 // 10)])
    tuned = ridgeless.KernelRegressorCV(learn_features=True)
    pipeline = make_pipeline(ridgeless.TableFeatures(classes=False), tuned).fit(table.iloc[train], y[train])
    model, x = tuned, pipeline[0].transform(table.iloc[test])
    if table_model:
        model, x = ridgeless.TableRegressor().fit(table.iloc[train], y[train]), table.iloc[test]
    lower, upper = model.predict_interval(x).T
    inside = pd.Series((lower <= y[test]) & (y[test] <= upper))
    quartiles = inside.groupby(model.predict(x).argsort().argsort() * 4 // len(test)).mean()
    width = np.mean(upper - lower) / (2 * np.quantile(np.abs(tuned.model_.validation.errors), 0.9))
    return {"coverage": inside.mean(), **quartiles.rename(lambda q: f"quartile {q + 1}"), "width / constant": width}


def intervals(options):
    index = pd.read_csv(Path(os.environ["RIDGELESS_DATA"], "suite/index.csv"))
    results = {}
    for name in options.tables or ["california", *index.query("group == 'core' and task == 'regression'")["name"]]:
        splits = [coverage(name, options.rows or 3000, seed, options.table_model) for seed in range(options.splits)]
        results[name] = pd.DataFrame(splits).mean()
    print(pd.DataFrame(results).T.round(3).to_string())


def labels(options):
    data, rng, rows = load("mnist"), np.random.default_rng(0), options.rows or 10_000
    x, y = data.x_train[:rows], data.y_train[:rows].astype(int)
    changed = rng.choice(rows, rows // 20, replace=False)
    y[changed] = (y[changed] + rng.integers(1, 10, len(changed))) % 10
    orders = {"ridgeless": ridgeless.KernelClassifierCV().fit(x, y).suspects()["row"].to_numpy()}
    if find_spec("cleanlab"):
        from cleanlab.rank import get_label_quality_scores

        chances = cross_val_predict(LogisticRegression(C=0.05, max_iter=300), x / x.max(), y, method="predict_proba")
        for method in ("self_confidence", "normalized_margin"):
            orders[f"cleanlab, {method}"] = get_label_quality_scores(y, chances, method=method).argsort()
    for name, order in orders.items():
        print(f"{name}: {np.isin(order[: len(changed)], changed).sum()} of the top {len(changed)} were changed")


def claimed_against_real(options):
    """A cell has the claimed error over the real one, and the coverage of 90% intervals."""
    table = claims.compare(options.kinds, options.families, range(options.seeds), options.rows or 400)
    print(table.round(3).to_string(), claims.as_markdown(table), sep="\n\n")


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("part", choices=["claims", "intervals", "labels"])
    parser.add_argument("--kinds", nargs="+", choices=claims.KINDS, default=list(claims.KINDS))
    parser.add_argument("--families", nargs="+", choices=claims.FAMILIES, default=claims.FAMILIES)
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--tables", nargs="+")
    parser.add_argument("--rows", type=int)
    parser.add_argument("--splits", type=int, default=3)
    parser.add_argument("--table-model", action="store_true", help="Measure TableRegressor's intervals.")
    options = parser.parse_args(arguments)
    {"claims": claimed_against_real, "intervals": intervals, "labels": labels}[options.part](options)


if __name__ == "__main__":
    main()
