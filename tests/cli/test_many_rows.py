"""What `fit` does where an exact fit would take long."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from ridgeless import load
from ridgeless.fitting import automatic, budget


@pytest.fixture
def table(tmp_path):
    x = np.random.default_rng(0).uniform(0, 1, (2500, 2))
    pd.DataFrame({"a": x[:, 0], "b": x[:, 1], "target": np.sin(25 * x[:, 0]) * np.cos(25 * x[:, 1])}).to_csv(
        tmp_path / "map.csv", index=False
    )
    return tmp_path / "map.csv"


@pytest.fixture
def only_local_fits_are_quick(monkeypatch):
    plan = automatic.plan_local
    monkeypatch.setattr(budget, "LONG_FIT_SECONDS", 1e-3)
    monkeypatch.setattr(automatic, "plan_local", lambda *arguments: replace(plan(*arguments), seconds=0))


@pytest.mark.usefixtures("only_local_fits_are_quick", "brief_searches")
def test_no_settings_chooses_by_left_out_error_and_says_so(cli, table, tmp_path):
    result = json.loads(cli("fit", table, "--no-learn-features", "-o", tmp_path / "model", "--json")[1])
    assert result["compared"]["cells"] < result["compared"]["centers"] / 3
    assert (result["exact"], result["n_cells"]) == (False, load(tmp_path / "model").n_cells_)
    assert "--centers all" in result["notes"][-1]
    assert "a blend of" in cli("inspect", tmp_path / "model")[1]
    assert cli("predict", tmp_path / "model", table, "--interval", 0.9)[0] == 0


@pytest.mark.parametrize("setting", [["--centers", "all"], ["--kernel", "laplace"], ["--tol", 1e-3]])
def test_any_setting_keeps_the_exact_fit(cli, table, setting, only_local_fits_are_quick):
    assert "centres" not in cli("fit", table, *setting, "--dry-run")[1]


def test_local_classes_with_given_settings(cli, table, tmp_path):
    pd.read_csv(table).assign(target=lambda t: np.where(t.target > 0, "up", "down")).to_csv(table, index=False)
    model, small = tmp_path / "model", tmp_path / "small"
    result = json.loads(cli("fit", table, "--local", "--bandwidth", 1, "--ridge", 0.01, "-o", model, "--json")[1])
    assert (result["bandwidth"], result["ridge"], result["n_cells"] > 1) == (1, 0.01, True)
    assert cli("compress", model, "--centers", 400, "-o", small)[0] == 0
    assert json.loads(cli("evaluate", small, table, "--json")[1])["accuracy"] > 0.85


@pytest.mark.parametrize("flags", [["--local", "--centers", 5], ["--centers", "many"], ["--centers", 0]])
def test_refusals(cli, table, flags):
    status, _, err = cli("fit", table, *flags)
    assert (status, "--centers" in err) == (2, True)
