"""Test error on real tables, beside scikit-learn's defaults, with interval coverage and log loss.

python benchmarks/accuracy.py --tables penguins winequality
"""

import argparse
import os
import time
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn import ensemble, svm
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import TransformedTargetRegressor
from sklearn.datasets import load_svmlight_files
from sklearn.metrics import log_loss
from sklearn.preprocessing import StandardScaler

from ridgeless import KernelClassifierCV, KernelRegressorCV, TableFeatures

# The file, its target, and whether that is classes.
TABLES = {
    "penguins": ("penguins.csv", "species", True),
    "winequality": ("winequality-white.csv", "quality", False),
    "california": ("california_housing.csv", "median_house_value", False),
    "adult": ("adult.csv.gz", "income", True),
    "a9a": ("a9a.libsvm.gz", None, True),
    "protein": ("protein_CASP.csv.gz", "y", False),
    "skin": ("skin.csv.gz", "S", True),
}


def split(name, rows):
    """Features and targets to train and to test on. Every method gets the same ones."""
    file, target, classes = TABLES[name]
    path, rng = Path(os.environ["RIDGELESS_DATA"], "tables", file), np.random.default_rng(0)
    if target is None:
        x, y, x_test, y_test = load_svmlight_files([path, path.with_name("a9a.test.libsvm.gz")])
        train = rng.permutation(len(y))[:rows]
        return x[train], y[train], x_test, y_test
    table = pd.read_csv(path, sep=";" if name == "winequality" else ",")
    y, held_out = table.pop(target).to_numpy(), np.arange(len(table)) % 5 == 4
    train, features = rng.permutation(np.flatnonzero(~held_out))[:rows], TableFeatures(classes=classes)
    return (
        features.fit_transform(table.iloc[train], y[train]),
        y[train],
        features.transform(table[held_out]),
        y[held_out],
    )


def methods(classes):
    if classes:
        return {
            "ridgeless": KernelClassifierCV(learn_features=True),
            "boosting": ensemble.HistGradientBoostingClassifier(random_state=0),
            "forest": ensemble.RandomForestClassifier(random_state=0),
            "svm": svm.SVC(),
            "calibrated svm": CalibratedClassifierCV(svm.SVC()),
        }
    return {
        "ridgeless": KernelRegressorCV(learn_features=True),
        "boosting": ensemble.HistGradientBoostingRegressor(random_state=0),
        "forest": ensemble.RandomForestRegressor(random_state=0),
        "svm": TransformedTargetRegressor(svm.SVR(), transformer=StandardScaler()),  # SVR needs a target of unit scale
    }


def measure(model, classes, x, y, x_test, y_test):
    started = time.perf_counter()
    model.fit(x, y)
    row = {"rows": len(y), "seconds": time.perf_counter() - started}
    losses = model.predict(x_test) != y_test if classes else (model.predict(x_test) - y_test) ** 2
    mean, error = losses.mean(), losses.std() / np.sqrt(len(losses))
    row |= {"error": mean, "se": error} if classes else {"error": mean**0.5, "se": error / (2 * mean**0.5)}
    if hasattr(model, "predict_proba"):
        row["log_loss"] = log_loss(y_test, model.predict_proba(x_test), labels=model.classes_)
    if hasattr(model, "predict_interval"):
        lower, upper = model.predict_interval(x_test).T
        row["coverage"] = np.mean((lower <= y_test) & (y_test <= upper))
    if hasattr(model, "left_out_score_"):
        row["left_out_error"] = (
            1 - model.left_out_score_ if classes else np.nanmean((model.left_out_predictions_ - y) ** 2) ** 0.5
        )
        row["metric"] = model.cv_results_["metric"][-1]
    return row


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--tables", nargs="+", choices=TABLES, default=list(TABLES))
    parser.add_argument("--rows", type=int, default=12_000)
    parser.add_argument("--output", "-o", type=Path, default=Path(__file__).parent / "results/accuracy.csv")
    options = parser.parse_args(arguments)

    results = []
    options.output.parent.mkdir(parents=True, exist_ok=True)
    for name in options.tables:
        data, classes = split(name, options.rows), TABLES[name][2]
        dense = [part.toarray() if hasattr(part, "toarray") else part for part in data]
        for method, model in methods(classes).items():
            row = measure(model, classes, *(data if method == "ridgeless" else dense))
            results.append({"table": name, "method": method} | row)
            print(pd.DataFrame(results[-1:]).to_string(index=False, float_format="{:.5g}".format), flush=True)
        pd.DataFrame(results).to_csv(options.output, index=False)


if __name__ == "__main__":
    main()
