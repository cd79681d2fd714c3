import numpy as np
import pandas as pd
import pytest


@pytest.fixture
def houses(tmp_path, monkeypatch):
    """A small table, also saved as houses.csv in a fresh working folder."""
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    area, town = rng.uniform(40, 200, 80).round(1), rng.choice(["Aix", "Brno", "Cork"], 80)
    price = (3 * area + 100 * (town == "Cork") + rng.normal(0, 5, 80)).round().astype(int)
    table = pd.DataFrame(
        {"id": range(80), "area": area, "town": town, "noise": rng.random(80).round(2), "price": price}
    )
    table.to_csv("houses.csv", index=False)
    return table


@pytest.fixture
def ok(cli):
    """Run a command line that must succeed, and return its standard output."""

    def run(line):
        status, out, err = cli(*line.split())
        assert status == 0, err
        return out

    return run
