"""Time and peak memory of the command line, each command in a process of its own.

python benchmarks/command_line.py help penguins
python benchmarks/command_line.py untouched held-out --tables winequality adult
"""

import argparse
import gzip
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

# The file, and the options that it needs. Nothing here imports ridgeless: a child's peak starts at its parent's.
TABLES = {
    "penguins": ("penguins.csv", "--target", "species"),
    "winequality": ("winequality-white.csv", "--target", "quality"),
    "california": ("california_housing.csv", "--target", "median_house_value"),
    "adult": ("adult.csv.gz", "--target", "income"),
    "a9a": ("a9a.libsvm.gz",),
    "protein": ("protein_CASP.csv.gz",),
    "skin": ("skin.csv.gz", "--target", "S"),
}
REPORTED = ("n_train", "left_out_error", "left_out_rmse", "n_test", "test_error", "test_rmse")
BLOCK = 10_000


def run(case, *arguments, program=("-m", "ridgeless")):
    started = time.perf_counter()
    with subprocess.Popen([sys.executable, *program, *map(str, arguments)], stdout=subprocess.PIPE) as child:
        out = child.stdout.read()
        _, status, usage = os.wait4(child.pid, 0)
        child.returncode = os.waitstatus_to_exitcode(status)
    seconds, peak = time.perf_counter() - started, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    row = {"case": case, "command": arguments[0], "status": child.returncode, "seconds": seconds, "peak_mb": peak / 1e6}
    result = json.loads(out) if "--json" in arguments and not child.returncode else {}
    return row | {name: result[name] for name in REPORTED if name in result}


def real(name):
    file, *options = TABLES[name]
    return Path(os.environ["RIDGELESS_DATA"], "tables", file), options


def write_made_up(path, rows, seed):
    """20 numbers (one with gaps, one heavy-tailed), three categories, a date, and the target y."""
    rng = np.random.default_rng(seed)
    for start in range(0, rows, BLOCK):
        n = min(BLOCK, rows - start)
        x = rng.standard_normal((n, 20))
        table = pd.DataFrame({f"measure {letter}": x[:, i] for i, letter in enumerate("abcdefghijklmnopqrst")})
        table["measure s"] = table["measure s"].mask(rng.random(n) < 0.05)
        table["measure t"] = np.exp(2 * x[:, -1])
        for name, levels in (("kind", 3), ("town", 12), ("street", 200)):
            table[name] = [f"{name} {level}" for level in rng.integers(levels, size=n)]
        table["day"] = np.datetime64("2022-01-01") + rng.integers(1000, size=n)
        table["y"] = np.sin(2 * x[:, 0]) + x[:, 1] * x[:, 2] + (table["kind"] == "kind 0") + rng.normal(0, 0.1, n)
        table.to_csv(path, mode="a" if start else "w", header=not start, index=False, float_format="%.4f")
    return path


def median(*arguments, **options):
    rows = [run("median of 5", *arguments, **options) for _ in range(5)]
    return sorted(rows, key=lambda row: row["seconds"])[2]


def show_help(folder, options):
    yield median("--help")


def penguins(folder, options):
    path, target = real("penguins")
    yield run("penguins", "fit", path, *target, "-o", folder / "model", "--json")
    yield median("predict", folder / "model", path, "-o", folder / "predicted.csv")
    yield median("import torch, pandas", program=["-c"])


def no_options(folder, options):
    path = write_made_up(folder / "train.csv", options.rows, seed=0)
    yield run(f"{options.rows} x 25", "fit", path, "-o", folder / "model", "--json")


def untouched(folder, options):
    """All rows of each file. Only a9a has a test file, so for the others the left-out score is the one to read."""
    for name in options.tables:
        (path, target), model = real(name), folder / name
        test = path.with_name("a9a.test.libsvm.gz") if name == "a9a" else path
        yield run(name, "fit", path, *target, "-o", model, "--json")
        yield run(name, "predict", model, test, "-o", folder / "predicted.csv")
        yield run(name, "evaluate", model, test, "--json")


def held_out(folder, options):
    """The rows that accuracy.py trains and tests on, as lines of the file, so that the test errors compare."""
    for name in options.tables:
        (path, target), rng = real(name), np.random.default_rng(0)
        with (gzip.open if path.suffix == ".gz" else open)(path, "rb") as file:
            lines = file.read().splitlines()
        if name == "a9a":
            header, train, test = [], np.arange(len(lines)), path.with_name("a9a.test.libsvm.gz")
        else:
            header, test = [lines.pop(0)], folder / "test"
            train = np.flatnonzero(np.arange(len(lines)) % 5 != 4)
            test.write_bytes(b"\n".join(header + lines[4::5]))
        (folder / "train").write_bytes(b"\n".join(header + [lines[i] for i in rng.permutation(train)[: options.rows]]))
        yield run(name, "fit", folder / "train", *target, "--kernel", "laplace", "--test", test, "--json")


def predict(folder, options):
    path = write_made_up(folder / "train.csv", options.model_rows, seed=0)
    yield run("the model", "fit", path, "--kernel", "laplace", "-o", folder / "model", "--json")
    for rows in options.predict_rows:
        path = write_made_up(folder / "new.csv", rows, seed=1)
        yield run(f"{rows} rows", "predict", folder / "model", path, "-o", folder / "predicted.csv")


PARTS = {
    "help": show_help,
    "penguins": penguins,
    "no-options": no_options,
    "predict": predict,
    "held-out": held_out,
    "untouched": untouched,
}


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"{', '.join(PARTS)}; by default all")
    parser.add_argument("--tables", nargs="+", choices=TABLES, default=list(TABLES))
    parser.add_argument("--rows", type=int, default=12_000, help="to fit in no-options and held-out")
    parser.add_argument("--model-rows", type=int, default=2000, help="to fit in predict")
    parser.add_argument("--predict-rows", type=int, nargs="+", default=[100_000, 1_000_000])
    parser.add_argument("--output", "-o", type=Path, default=Path(__file__).parent / "results/command_line.csv")
    options = parser.parse_args(arguments)
    if unknown := set(options.parts) - PARTS.keys():
        parser.error(f"there is no part {unknown.pop()}; choose from {', '.join(PARTS)}")

    results = []
    options.output.parent.mkdir(parents=True, exist_ok=True)
    for part in options.parts or PARTS:
        with tempfile.TemporaryDirectory() as folder:
            for row in PARTS[part](Path(folder), options):
                results.append({"part": part} | row)
                print(pd.DataFrame(results[-1:]).to_string(index=False, float_format="{:.5g}".format), flush=True)
                pd.DataFrame(results).to_csv(options.output, index=False)
    if any(row["status"] for row in results):
        sys.exit("A command failed: see the column status.")


if __name__ == "__main__":
    main()
