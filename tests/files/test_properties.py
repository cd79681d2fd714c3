"""Seeded properties of the readers, and a short run of the fuzzer."""

import io
import re

import fuzz_readers
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from ridgeless import TableFeatures, load
from ridgeless.files.source import Source
from ridgeless.files.table import TableFile

CELLS = {
    "points": lambda n: f"{n / 8:,.3f}",
    "commas": lambda n: f"{n / 8:,.3f}".translate(str.maketrans(",.", ".,")),
    "whole": str,
    "day first": lambda n: f"{n % 28 + 1:02}/{n % 11 + 1:02}/2025",
    "month first": lambda n: f"{n % 11 + 1}/{n % 28 + 1}/25",
    "engine": lambda n: f"{n} CC",
    "wait": lambda n: f"{n % 50} min" if n % 4 else f"{n % 3}h {n % 60}min",
    "flag": lambda n: ("True", "False")[n % 2],
    "garage": lambda n: ("None", "Brick", "sum", "NA")[n % 4],
    "zip": lambda n: f"{n % 5 * 2010:05}",
}
MODELS = ["--bandwidth 3 --ridge 0", "--bandwidth 2 --ridge 1 --kernel gaussian", "--bandwidth 4 --no-learn-features"]


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.filterwarnings("ignore:.*(edge|scored best|read_csv)")
def test_a_prediction_depends_on_its_row_alone(seed, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(seed)
    names, separator = rng.choice(list(CELLS), 4, replace=False).tolist(), ";\t|"[seed % 3]
    cells = pd.DataFrame({name: [CELLS[name](int(n)) for n in rng.integers(12_000, size=48)] for name in names})
    cells = cells.mask((rng.random(cells.shape) < 0.1) & [False, True, True, True], "")
    cells[:40].assign(y=rng.normal(size=40).round(4)).to_csv("train.csv", sep=separator, index=False)
    status, _, err = cli("fit", "train.csv", "-o", "m", *MODELS[seed // 4].split())
    assert status == 0, err

    def printed(rows):
        rows.to_csv("new.csv", sep=separator, index=False)
        status, out, err = cli("predict", "m", "new.csv")
        assert status == 0, err
        return pd.read_csv(io.StringIO(out))["prediction"]

    model, new = load("m"), cells[40:].iloc[:, ::-1]
    expected = model.predict(new)
    for predict in (
        model.predict,
        lambda rows: model.predict(pl.DataFrame(rows.to_dict("list"))),
        lambda rows: model.predict(pa.table(rows.to_dict("list"))),
        printed,
    ):
        for rows in ([0], [7], rng.permutation(8)[:3], np.arange(8)):
            np.testing.assert_allclose(predict(new.iloc[rows]), expected[rows], atol=1e-9)


ODD_ROWS = ["", ",,", "name,x,z", ",m/s,kN", "# a remark", "---,---,---", "Total,9999,9999", "sum,3,4", "Source: us"]
ODD_ROWS += ["Al,1", "Al,,", '"two\nlines",1,2', "Mean,4.5,", '"as new,1,2', 'screen 15",1,2', "NA,NA,NA"]


def test_every_row_is_read_or_reported(tmp_path):
    read = 0
    for seed in range(300):
        rng = np.random.default_rng(seed)
        rows = [f"n{row % 4},{row % 9},{row % 5}.5" for row in range(rng.integers(8, 80))]
        for odd in rng.choice(ODD_ROWS, rng.integers(6)):
            rows.insert(rng.choice([0, len(rows), rng.integers(len(rows))]), str(odd))
        while not rows[-1]:  # Line breaks at the end of a file are not rows.
            rows.pop()
        (path := tmp_path / "t.csv").write_text("\n".join(["name,x,z", *rows]) + "\n")
        try:
            file = TableFile(Source(path))
            count = len(file.read(categorical=file.names)["x"].values)
        except ValueError as error:
            assert re.search(r"row \d+.*quote", str(error)), seed  # noqa: PT017 (Most files are read.)
            continue
        skipped = re.findall(r"Skipped row \d+(?: and (\d+) more)?", " ".join(file.notes))
        assert count + sum(1 + int(more or 0) for more in skipped) == len(rows), seed
        read += 1
    assert read > 200


def test_a_long_cell_among_numbers_is_not_searched_for_a_band():
    """The fuzzer found that the search takes time in the square of the cell's length."""
    cells = ["1", "2", "3", "1" * 100_000 + " or more"]
    with pytest.raises(ValueError, match=r"row 3, column 'c': '1{39}…' is not a number"):
        TableFeatures().fit(pd.DataFrame({"c": cells}))


@pytest.mark.parametrize("target", fuzz_readers.TARGETS)
def test_any_bytes_give_a_result_or_our_own_error(target, tmp_path):
    outcomes = {fuzz_readers.attempt(target, seed, tmp_path / "input") for seed in range(60)}
    assert outcomes == {"read", "refused"}
