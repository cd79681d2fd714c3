"""Write one small file of each kind that a release can write, with what that release says on opening it.

    PYTHONPATH=RELEASE/src python tests/released/write_files.py NAME [EARLIER_NAME ...]

The files go to files/NAME, which must not exist: a release's files are written once. For each earlier release that
is named, this also records whatever more this release can say about that one's files.
"""

import argparse
import contextlib
import json
import shutil
import tempfile
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import pandas as pd
from answers import EXPLANATIONS, QUESTIONS, SPARSE_WIDTH, inspected, plain, predicted, read_rows, run
from scipy import sparse
from sklearn import preprocessing
from sklearn.base import clone
from sklearn.datasets import dump_svmlight_file
from sklearn.model_selection import GroupKFold, RepeatedKFold, TimeSeriesSplit
from sklearn.pipeline import Pipeline, make_pipeline

import ridgeless
from ridgeless import (
    KernelClassifier,
    KernelClassifierCV,
    KernelRegressor,
    KernelRegressorCV,
    KernelRidge,
    TableFeatures,
    kernels,
    solvers,
)

FILES = Path(__file__).parent / "files"
FRESH_ROWS = 4
GRID = {"bandwidths": [2, 4], "ridges": [0.01, 0.3]}
ROWS_FOR_AN_AVERAGE = 156  # 150 of them must be distinct.
IS_FIRST_RELEASE = not hasattr(ridgeless, "compress")


@dataclass(frozen=True)
class Data:
    """Rows with targets of every kind. The last few are fresh, and are kept in the file `name`."""

    name: str
    rows: Any
    signal: np.ndarray

    @property
    def x(self):
        return self.rows[:-FRESH_ROWS]

    @property
    def fresh(self):
        return self.rows[-FRESH_ROWS:]

    def targets(self, kind):
        signal = self.signal
        high = signal > np.median(signal)
        level = np.digitize(signal, np.quantile(signal, [1 / 3, 2 / 3]))
        return {
            "number": signal,
            "column": signal[:, None],
            "numbers": np.c_[signal, np.cos(2 * signal)],
            "skewed": np.exp(1.5 * signal),
            "booleans": high,
            "signs": np.where(high, 1, -1),
            "words": np.array(["low", "mid", "high"])[level],
            "objects": np.array(["no", "sí"], dtype=object)[high.astype(int)],
            "codes": 10 * level,
            "labels": np.c_[high, level == 1].astype(int),
            "signed labels": 2 * np.c_[high, level == 1] - 1,
        }[kind]


def arrays(name, count=30, width=3):
    rng = np.random.default_rng(count)
    rows = rng.standard_normal((count + FRESH_ROWS, width))
    signal = np.sin(2 * rows[:, 0]) + 0.5 * rows[:, 1] + 0.1 * rng.standard_normal(len(rows))
    return Data(name, rows, signal)


def along_one_direction(name, direction):
    rows = arrays(name, 100).rows
    return Data(name, rows, np.sin(2 * rows @ direction))


def with_repeats():
    data = arrays("repeats.npy")
    data.rows[20:26] = data.rows[:6]
    return data


def named_columns():
    data = arrays("named.csv")
    return Data(data.name, pd.DataFrame(data.rows, columns=["a", "b", "c"]), data.signal)


def wide_sparse(name):
    data = arrays(name, 30, 6)
    rows = np.zeros((len(data.rows), SPARSE_WIDTH))
    rows[:, [0, 1, 7, 50, 200, SPARSE_WIDTH - 1]] = np.where(data.rows > -0.7, data.rows, 0).round(3)
    return Data(name, sparse.csr_matrix(rows), data.signal)


def kernel_matrix():
    data = arrays("matrix.npy")
    distances = np.linalg.norm(data.rows[:, None] - data.x, axis=2)
    return Data(data.name, np.exp(-distances / 2), data.signal)


def table(name, count, *columns):
    """Return a table with a column of numbers, and the columns that are asked for."""
    rng = np.random.default_rng(count)
    count += FRESH_ROWS
    size = rng.standard_normal(count).round(3)
    colour = rng.integers(3, size=count)
    shop = rng.permutation(count) % 36
    days = pd.Timestamp("2023-01-13") + pd.to_timedelta(rng.integers(700, size=count), unit="D")
    words = rng.choice(["ok", "bad", "top", "so", "not"], size=(count, 5))
    latitude = rng.uniform(50, 52, count).round(4)
    known = {
        "id": np.arange(count),
        "size": size,
        "colour": np.array(["Red", "green", "Bleu foncé"])[colour],
        "income": np.where(np.arange(count) % 7 == 1, np.nan, np.exp(2 * rng.standard_normal(count)).round(2)),
        "member": rng.random(count) < 0.5,
        "day": days.strftime("%Y-%m-%d"),
        "shop": [f"shop{number}" for number in shop],
        "customer": [f"c{number}" for number in np.arange(count) % 12],
        "review": [" ".join(row) for row in words],
        "latitude": latitude,
        "longitude": rng.uniform(-2, 1, count).round(4),
        "price": [f"{value:.2f}".replace(".", ",") for value in rng.uniform(1, 9, count)],
        "sold": days.strftime("%d/%m/%Y"),
        "weight": [f"{value} kg" for value in rng.integers(1, 90, count)],
        "wait": [f"{value // 60}h {value % 60}min" for value in rng.integers(61, 300, count)],
    }
    effects = {
        "colour": 0.5 * colour,
        "shop": np.sin(shop) / 2,
        "review": (words == "top").sum(axis=1) / 2,
        "latitude": np.sin(3 * latitude),
    }
    signal = np.tanh(size) + 0.1 * rng.standard_normal(count) + sum(effects.get(column, 0) for column in columns)
    return Data(name, pd.DataFrame({column: known[column] for column in ("size", *columns)}), signal)


SMALL = arrays("small.npy")
LARGER = arrays("larger.npy", 60, 2)
REPEATS = with_repeats()
NAMED = named_columns()
WIDE = wide_sparse("wide.svm")
MATRIX = kernel_matrix()
MIXED = table("mixed.csv", 40, "id", "colour", "income", "member", "day")
SHOPS = table("shops.csv", 50, "shop")
LONG = table("long.csv", ROWS_FOR_AN_AVERAGE, "colour")
WEIGHTS = np.arange(30) % 4 / 2


def write_rows(path, rows, targets=None):
    if path.suffix == ".npy":
        np.save(path, rows.toarray() if sparse.issparse(rows) else rows)
    elif path.suffix == ".svm":
        targets = np.zeros(rows.shape[0]) if targets is None else targets
        dump_svmlight_file(rows, targets, str(path), zero_based="from_0" in path.name)
    else:
        rows.to_csv(path, index=False, sep=";" if "price" in rows else ",", lineterminator="\n")


class Writer:
    """Writes models into a release's folder, and notes which rows to ask each about."""

    def __init__(self, folder):
        self.folder = folder
        self.cases = {}
        (folder / "rows").mkdir(parents=True)

    def path(self, name):
        return self.folder / f"{name}.safetensors"

    def fit(self, name, model, data=SMALL, target="number", **fit_options):
        model.fit(data.x, data.targets(target)[:-FRESH_ROWS], **fit_options)
        self.save(name, model, data, target)

    def save(self, name, model, data, target):
        ridgeless.save(model, self.path(name))
        self.note(name, data, target, has_promised_class=True)

    def command(self, name, data, target, *options, spell=None):
        """Fit on the command line. `spell` rewrites each target in a table's file."""
        path = Path(data.name)
        y = data.targets(target)[:-FRESH_ROWS]
        if path.suffix == ".csv":
            write_rows(path, data.x.assign(outcome=[*map(spell, y)] if spell else y))
            options = ("--target", "outcome", *options)
        else:
            write_rows(path, data.x, y)
        if path.suffix == ".npy":
            np.save("targets.npy", y)
            options = ("--target", "targets.npy", *options)
        run("fit", path, "-o", self.path(name), *options)
        self.note(name, data, target, has_promised_class=path.suffix != ".csv")

    def compress(self, source, centres=8):
        name = f"compressed_{source}"
        run("compress", self.path(source), "--centers", centres, "-o", self.path(name))
        self.cases[name] = self.cases[source] | {"has_promised_class": False}

    def note(self, name, data, target, has_promised_class):
        write_rows(self.folder / "rows" / data.name, data.fresh)
        targets = data.targets(target)[-FRESH_ROWS:].tolist()
        self.cases[name] = {"rows": data.name, "targets": targets, "has_promised_class": has_promised_class}


def write_plain_estimators(out):
    out.fit("interpolant", KernelRegressor())
    out.fit("two_targets", KernelRegressor("gaussian", ridge=0.1, fit_intercept=False), target="numbers")
    out.fit("weights_and_repeats", KernelRegressor("matern32", ridge=0.1), REPEATS, "column", sample_weight=WEIGHTS)
    out.fit("named_columns", KernelRegressor("matern52", ridge=0.1, random_state=np.random.RandomState(1)), NAMED)
    out.fit("float32", KernelRegressor("cauchy", ridge=0.5, dtype=np.float32, solver=solvers.CG(), tol=1e-2))
    out.fit("stopped", KernelRegressor(kernels.NTK(depth=2), solver=solvers.EigenPro(), max_iter=1, tol=1e-12))
    out.fit("wide_sparse", KernelRegressor(ridge=0.1), WIDE)
    out.fit("narrow_sparse", KernelClassifier(), Data(SMALL.name, sparse.csr_array(SMALL.rows), SMALL.signal), "signs")
    out.fit("two_classes", KernelClassifier(ridge=0.1), target="booleans")
    out.fit("three_classes", KernelClassifier(ridge=0.1), REPEATS, "words")
    out.fit("multilabel", KernelClassifier(ridge=0.1), target="signed labels")


def write_tuned_estimators(out):
    out.fit("tuned", KernelRegressorCV(), LARGER)
    out.fit("tuned_per_target", KernelRegressorCV(ridge_per_target=True, **GRID), target="numbers")
    out.fit("tuned_weights", KernelRegressorCV(**GRID), REPEATS, sample_weight=WEIGHTS)
    out.fit("tuned_groups", KernelRegressorCV(cv=GroupKFold(3), **GRID), groups=np.arange(30) // 3)
    out.fit("tuned_in_time", KernelClassifierCV(cv=TimeSeriesSplit(2), **GRID), target="objects")
    out.fit(
        "tuned_repeated_folds", KernelRegressorCV(cv=RepeatedKFold(n_splits=2, n_repeats=2, random_state=0), **GRID)
    )
    out.fit("tuned_given_split", KernelRegressorCV(cv=[(np.arange(20), np.arange(20, 30))], **GRID))
    out.fit("tuned_classes", KernelClassifierCV(class_weight={0: 2, 10: 1, 20: 1}, **GRID), target="codes")
    out.fit("tuned_multilabel", KernelClassifierCV(**GRID), target="labels")
    diagonal = along_one_direction("one_column.npy", [1, 0, 0])
    out.fit("diagonal_metric", KernelClassifierCV(learn_features="diagonal", **GRID), diagonal, "signs")
    full = along_one_direction("one_direction.npy", [0.7, 0.7, 0])
    out.fit("full_metric", KernelRegressorCV(learn_features="full", **GRID), full)


def write_kernel_ridges(out):
    out.fit("ridge_rbf", KernelRidge(kernel="rbf", alpha=np.array([0.1, 1])), NAMED, "numbers")
    out.fit("ridge_sparse", KernelRidge(kernel="poly", degree=2), Data(WIDE.name, WIDE.rows.tocsc(), WIDE.signal))
    out.fit("ridge_precomputed", KernelRidge(kernel="precomputed"), MATRIX)
    single = Data("float32.npy", np.asfortranarray(SMALL.rows, dtype=np.float32), SMALL.signal.astype(np.float32))
    out.fit("ridge_float32", KernelRidge(kernel="laplacian"), single)


def write_pipelines(out):
    scalers = [
        preprocessing.StandardScaler(),
        preprocessing.RobustScaler(quantile_range=(10, 90)),
        preprocessing.MinMaxScaler((-1, 2), clip=True),
        "passthrough",
        preprocessing.MaxAbsScaler(),
        preprocessing.Normalizer("l1"),
    ]
    out.fit("pipeline_scalers", make_pipeline(*scalers, KernelRegressorCV(**GRID)))
    steps = [("scale", preprocessing.StandardScaler(with_mean=False)), ("none", None), ("fit", KernelClassifier())]
    out.fit("pipeline_frames", Pipeline(steps).set_output(transform="pandas"), NAMED, "words")
    out.fit("pipeline_table", make_pipeline(TableFeatures(), KernelClassifierCV(**GRID)), MIXED, "words")
    out.fit("pipeline_table_ridge", make_pipeline(TableFeatures(), preprocessing.MaxAbsScaler(), KernelRidge()), MIXED)


def write_from_commands(out):
    out.command("command_array", SMALL, "number")
    out.command("command_array_labels", SMALL, "labels", "--bandwidth", 2, "--ridge", 0.1)
    out.command("command_libsvm", WIDE, "signs", "--bandwidth", 2)
    out.command("command_libsvm_from_0", wide_sparse("from_0.svm"), "number", "--bandwidth", 2, "--ridge", 0.1)
    out.command("command_table", MIXED, "number")
    out.command(
        "command_table_classes", MIXED, "words", "--class-weight", "balanced", "--bandwidth", 4, spell=str.title
    )
    out.command("command_table_signs", MIXED, "signs", "--bandwidth", 4, "--ridge", 0.1, spell="{:+d}".format)
    out.command("command_table_booleans", MIXED, "booleans", "--bandwidth", 4, spell=lambda value: str(value).upper())
    out.command("command_many_categories", SHOPS, "number", "--bandwidth", 4, "--no-learn-features")
    european = table("european.csv", 40, "price", "sold")
    out.command("command_conventions", european, "number", "--bandwidth", 4, "--ignore", "size")


def write_kernels_and_centres(out):
    """This and the functions below write what the first release could not."""
    season = kernels.Periodic(2.0, columns=["a"]) * kernels.Gaussian(scale=5.0, columns=["a"])
    combined = kernels.Linear(columns=["b"]) + season + 0.5 * kernels.Polynomial(2) + kernels.Constant(2.0)
    out.fit("combined_kernel", KernelRegressor(combined, ridge=0.1), NAMED)
    out.fit("scaled_kernel", KernelRegressorCV(kernels.Laplace(scale=[1.0, 3.0], columns=[0, 1]), **GRID))
    out.fit("tanimoto", KernelClassifier("tanimoto", ridge=0.1), WIDE, "signs")
    out.fit("precomputed", KernelRegressor("precomputed", ridge=0.1), MATRIX)
    out.fit("precomputed_tuned", KernelRegressorCV("precomputed", ridges=[0.01, 0.3]), MATRIX)
    out.fit("precomputed_classes", KernelClassifierCV("precomputed", ridges=[0.01, 0.3]), MATRIX, "words")
    out.fit("trend", KernelRegressor(trend="linear", ridge=0.1), target="numbers")
    out.fit("trend_tuned", KernelRegressorCV(trend="linear", **GRID))
    out.fit("centres", KernelRegressor(centers=10, ridge=0.1, trend="linear"), LARGER)
    out.fit("centres_given", KernelClassifier(centers=LARGER.x[:10], ridge=0.1), LARGER, "words")
    out.fit("centres_tuned", KernelRegressorCV(centers=10, **GRID), arrays("many.npy", 160, 2))
    out.fit("centres_tuned_classes", KernelClassifierCV(centers=10, **GRID), LARGER, "booleans")
    stream = KernelRegressor(centers=10, ridge=0.1)
    for batch in (slice(30), slice(30, 60)):
        stream.partial_fit(LARGER.x[batch], LARGER.signal[batch])
    out.save("centres_from_batches", stream, LARGER, "number")


def write_gaussian_processes(out):
    kernel = kernels.Linear() + kernels.Periodic(3.0, columns=[0]) * kernels.Gaussian(scale=5.0)
    out.fit("gp", ridgeless.GPRegressor(kernel), REPEATS, sample_weight=WEIGHTS)
    out.fit("gp_trend", ridgeless.GPRegressor(trend="linear", noise=0.1, optimize=False), target="numbers")
    out.fit("gp_centres", ridgeless.GPRegressor(centers=10), LARGER)
    out.fit("gp_two_classes", ridgeless.GPClassifier(), target="booleans")
    out.fit("gp_three_classes", ridgeless.GPClassifier(fit_intercept=False), target="words")
    out.fit("gp_classes_centres", ridgeless.GPClassifier(centers=10), LARGER, "words")


def write_local_fits(out):
    regressor = ridgeless.LocalRegressor
    classifier = ridgeless.LocalClassifier
    out.fit("local", regressor(cell_size=30), LARGER)
    out.fit("local_one_cell", regressor(KernelRegressor(ridge=0.1)), REPEATS, sample_weight=WEIGHTS)
    out.fit("local_trend", regressor(KernelRegressorCV(trend="linear", **GRID), cell_size=30), LARGER, "numbers")
    out.fit("local_classes", classifier(cell_size=30, class_weight="balanced"), LARGER, "words")
    out.fit("local_two_classes", classifier(KernelClassifierCV(**GRID), cell_size=30), LARGER, "booleans")
    out.fit("local_multilabel", classifier(KernelClassifier(ridge=0.1), cell_size=30), LARGER, "labels")


def write_table_models(out):
    from ridgeless.tables.splits import HonestSplit

    regressor = ridgeless.TableRegressor
    classifier = ridgeless.TableClassifier
    places = np.arange(ROWS_FOR_AN_AVERAGE)
    out.fit("table_few_rows", regressor(), MIXED)
    out.fit("table_few_rows_classes", classifier(), MIXED, "objects")
    out.fit("average_logarithm", regressor(), LONG, "skewed")
    out.fit("average_two_targets", regressor(), LONG, "numbers", sample_weight=1 + places % 2)
    out.fit("average_classes", classifier(), LONG, "words", groups=places // 4)
    out.fit("average_centres", regressor(centers=20, cv=HonestSplit("time")), LONG, groups=places)
    squares = Data(LONG.name, LONG.rows, LONG.rows["size"].to_numpy() ** 2)
    out.command("command_average_square_root", squares, "number")
    out.command("command_average_classes", LONG, "signs", spell="{:+d}".format)
    out.command("command_average_text", table("reviews.csv", ROWS_FOR_AN_AVERAGE, "review"), "number")
    units = table("units.csv", 40, "weight", "wait")
    out.command("command_units", units, "number", "--bandwidth", 4, spell="{:.3f} km".format)
    orders = table("orders.csv", 60, "customer", "day")
    out.command("command_groups", orders, "number", "--group", "customer", "--bandwidth", 4)
    out.command("command_groups_and_time", orders, "booleans", "--group", "customer", "--time", "day", "--ridge", 0.1)
    places = table("places.csv", 50, "latitude", "longitude")
    out.command("command_places_local", places, "number", "--local")
    out.command("command_places_centres", places, "words", "--centers", 10, "--bandwidth", 2)
    with mock.patch("ridgeless.io.table.is_large", return_value=True):
        out.command("command_read_in_batches", SHOPS, "number", "--bandwidth", 4, "--no-learn-features")


def write_compressed(out):
    sources = """
        two_targets wide_sparse tuned tuned_classes full_metric trend ridge_rbf pipeline_scalers centres_tuned gp
        gp_three_classes local local_classes average_logarithm average_classes command_table command_average_classes
    """
    for source in sources.split():
        out.compress(source)


def write_long_description(out):
    """A description of over 16 MB becomes a tensor. A lower limit makes a small file of that kind."""
    with mock.patch("ridgeless.io.models.container._LONGEST_HEADER", 0):
        out.fit("description_as_tensor", KernelRegressor(ridge=0.1))


def write_saved_again(out, earlier):
    """These are in this release's format, but lack whatever the earlier one did not keep."""
    cases = json.loads((earlier / "answers.json").read_text())
    for source in ("tuned_weights", "stopped", "command_conventions"):
        name = f"{earlier.name}_{source}"
        ridgeless.save(ridgeless.load(earlier / f"{source}.safetensors"), out.path(name))
        out.cases[name] = {key: cases[source][key] for key in ("rows", "targets", "has_promised_class")}


def write_checkpoints(folder):
    """Write finished checkpoints, and return how to fit each again."""
    x = SMALL.x
    y = SMALL.targets("numbers")[:-FRESH_ROWS]
    fits = {
        "plain": ("KernelRegressor", {"bandwidth": 2, "ridge": 0.1, "solver": "cg"}),
        "tuned": ("KernelRegressorCV", {"ridge_per_target": True, "solver": "cg", **GRID}),
    }
    if not IS_FIRST_RELEASE:
        fits["trend"] = ("KernelRegressor", {"bandwidth": 2, "ridge": 0.1, "solver": "cg", "trend": "linear"})
        fits["centres"] = ("KernelRegressor", {"bandwidth": 2, "ridge": 0.1, "centers": x[:8].tolist()})
    cases = {}
    for name, (estimator, settings) in fits.items():
        model = getattr(ridgeless, estimator)(**settings, checkpoint=folder / f"{name}.checkpoint").fit(x, y)
        resumed = clone(model).fit(x, y)
        assert resumed.n_iter_ < model.n_iter_ or name == "centres"  # A fit with centres always makes a pass.
        cases[name] = {"estimator": estimator, "settings": settings, "n_iter_": resumed.n_iter_}
        cases[name]["predict"] = resumed.predict(x[:FRESH_ROWS] / 2).tolist()
    write_json(folder / "checkpoints.json", {"x": x.tolist(), "y": y.tolist(), "fits": cases})


def write_lab_results(folder):
    """The page and the figures are large, and every run makes them again, so they are not kept."""
    data = arrays("lab.npz", 60)
    y = data.targets("signs")
    np.savez(data.name, x_train=data.rows[:40], y_train=y[:40], x_test=data.rows[40:], y_test=y[40:])
    run("lab", "run", "interpolation", "--data", data.name, "-o", "lab")
    shutil.copy(data.name, folder)
    shutil.copytree("lab", folder / "lab", ignore=shutil.ignore_patterns("figures", "report.html"))


def ask(folder, name, case):
    """Return all that this release says about a file. A question that it cannot answer is left out."""
    path = folder / f"{name}.safetensors"
    rows = folder / "rows" / case["rows"]
    model = ridgeless.load(path)
    x = read_rows(rows)
    answers = {}
    for question, answer in QUESTIONS.items():
        if question in EXPLANATIONS and x.shape[1] == SPARSE_WIDTH:  # Wide rows take seconds to explain.
            continue
        try:
            answers[question] = plain(answer(model, x, np.array(case["targets"])))
        except (AttributeError, TypeError, ValueError):
            if question == "predict":
                raise
    assert "members_" in answers or not name.startswith(("average", "command_average")), name
    assert answers.get("transform_") == "square root" or "square_root" not in name

    options = []
    for question, option in (("predict_interval", "--interval=0.8"), ("novelty", "--novelty")):
        options += [option] if question in answers else []
    options += ["--probabilities"] if "predict_proba" in answers else []
    description = inspected(path)
    if not case["has_promised_class"]:
        del answers["class"], answers["parameters"]
    if not case["has_promised_class"] or "features_" in answers:
        del description["estimator"], description["steps"]
    commands = {"inspect": description, "options": options, "predict": predicted(path, rows, options)}
    return case | commands | {"answers": answers}


def write_json(path, entries):
    """Write an entry to a line, with twelve digits of each number."""
    rounded = json.loads(json.dumps(entries), parse_float=lambda text: float(f"{float(text):.12g}"))
    exact = entries if path.name == "checkpoints.json" else rounded
    lines = [f"{json.dumps(name)}:{json.dumps(entry, separators=(',', ':'))}" for name, entry in exact.items()]
    path.write_text("{\n" + ",\n".join(lines) + "\n}\n")


def write_later_answers(folder, earlier):
    later = {}
    for name, case in json.loads((earlier / "answers.json").read_text()).items():
        answers = ask(earlier, name, case)["answers"]
        later[name] = {question: answer for question, answer in answers.items() if question not in case["answers"]}
    write_json(folder / f"answers-on-{earlier.name}.json", later)


def write_release(name, earlier_names):
    out = Writer(FILES / name)
    write_plain_estimators(out)
    write_tuned_estimators(out)
    write_kernel_ridges(out)
    write_pipelines(out)
    write_from_commands(out)
    write_long_description(out)
    if not IS_FIRST_RELEASE:
        write_kernels_and_centres(out)
        write_gaussian_processes(out)
        write_local_fits(out)
        write_table_models(out)
        write_compressed(out)
    for earlier in earlier_names:
        write_saved_again(out, FILES / earlier)
        write_later_answers(out.folder, FILES / earlier)
    write_json(out.folder / "answers.json", {name: ask(out.folder, name, case) for name, case in out.cases.items()})
    write_checkpoints(out.folder)
    write_lab_results(out.folder)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("name")
    parser.add_argument("earlier_names", nargs="*")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        write_release(arguments.name, arguments.earlier_names)
