"""Mistakes, interruptions and pipes."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

FIT = "fit houses.csv -t price --bandwidth 3 --ridge 0 -o m"


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("fit houses.csv", "Give --target one of 'id', 'area'"),
        ("fit houses.csv -t prize", "Did you mean 'price'?"),
        ("fit houses.csv -t price --ignore twon", "Did you mean 'town'?"),
        ("fit houses.csv -t price --ignore price", "cannot be ignored"),
        ("fit houses.csv -t town --task regression", "needs numbers"),
        ("fit houses.csv -t price --class-weight balanced", "needs classes"),
        ("fit houses.csv -t price --bandwidth 0", "bandwidth must be a finite"),
        ("fit houses.csv -t price -o nowhere/m", "there is no folder"),
        ("fit houses.csv -t price -o houses.csv", "would be overwritten"),
        ("fit houses.csv -t price -o old.csv", "looks like data"),
        ("fit houses.csv -t price --test lacking.csv", "lacking.csv has no column 'area'"),
        ("fit stray.csv -t price", "stray.csv, row 5, column 'area': 'big' is not a number"),
        ("fit named.csv -t name", "80 different values in 80 rows, like an identifier"),
        ("fit x.npy", "Name the .npy file of their targets"),
        ("fit digits -t label", "--target means nothing"),
        ("predict m stray.csv -o old.csv", "row 5, column 'area'"),
        ("predict m lacking.csv", "lacking.csv has no column 'area'"),
        ("predict m houses.csv -o houses.csv", "would be overwritten"),
        ("predict m houses.csv -o m", "would be overwritten"),
        ("predict m x.npy", "takes named columns"),
        ("predict m houses.csv --probabilities", "needs a classification model"),
        ("predict m houses.csv --interval 90", "between 0 and 1"),
        ("predict houses.csv m", "houses.csv is not a ridgeless model"),
        ("evaluate m unpriced.csv", "No row of unpriced.csv has a target"),
        ("inspect nothing", "There is no model file"),
    ],
)
def test_a_mistake_gets_one_message_before_any_fit_and_changes_no_file(cli, ok, houses, monkeypatch, line, message):
    ok(FIT)
    houses.drop(columns="area").to_csv("lacking.csv", index=False)
    houses.assign(area=houses["area"].astype(object).mask(houses["id"] == 3, "big")).to_csv("stray.csv", index=False)
    houses.assign(name=[f"house {i}" for i in range(80)]).to_csv("named.csv", index=False)
    houses.assign(price=None).to_csv("unpriced.csv", index=False)
    np.save("x.npy", np.eye(5))
    Path("old.csv").write_text("old")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    monkeypatch.setattr("ridgeless.engine.problem._run", lambda *_: pytest.fail("it fitted"))

    status, out, err = cli(*line.split())
    assert (status, out, len(err.splitlines())) == (2, "", 1)
    assert message in err
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_the_limit_on_classes_binds_even_when_classes_are_asked_for(cli, houses):
    np.savez("many", x_train=np.zeros((5001, 1)), y_train=np.arange(5001))
    assert "5,001 classes, and the limit is 5,000" in cli("fit", "many.npz", "--task", "classification")[2]


def test_a_missing_extra_is_named(cli, ok, houses, monkeypatch):
    ok(FIT)
    monkeypatch.setitem(sys.modules, "openpyxl", None)
    status, _, err = cli("predict", "m", "houses.csv", "-o", "out.xlsx")
    assert status == 2
    assert "ridgeless[tables]" in err


def test_ctrl_c_is_quiet_and_keeps_the_old_model(cli, houses, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    Path("m").write_text("old")
    monkeypatch.setattr("os.fsync", interrupt)
    status, _, err = cli(*FIT.split())
    assert (status, err.strip(), Path("m").read_text()) == (130, "", "old")
    assert sorted(path.name for path in Path().iterdir()) == ["houses.csv", "m"]


def test_a_closed_pipe_is_quiet():
    reading, writing = os.pipe()
    os.close(reading)
    done = subprocess.run([sys.executable, "-m", "ridgeless", "--version"], stdout=writing, stderr=subprocess.PIPE)
    os.close(writing)
    assert (done.returncode, done.stderr) == (1, b"")


def test_the_shell_can_complete_an_option(cli, monkeypatch):
    words = {"_RIDGELESS_COMPLETE": "complete_bash", "COMP_WORDS": "ridgeless fit --kernel mat", "COMP_CWORD": "3"}
    for name, value in words.items():
        monkeypatch.setenv(name, value)
    assert cli()[1].split() == ["matern32", "matern52"]


def test_a_bug_shows_as_one(cli, monkeypatch):
    def broken(*_, **__):
        raise ValueError("shapes \x1b[2J differ")

    monkeypatch.setattr("ridgeless.datasets.images.digits", broken)
    status, _, err = cli("demo")
    assert status == 1
    assert "Traceback" in err
    assert r"ValueError: shapes \x1b[2J differ" in err
    assert "bug in ridgeless" in err


@pytest.mark.parametrize("switch", ["0", "1"])
def test_a_mistake_has_a_traceback_only_on_request(switch, cli, monkeypatch):
    monkeypatch.setenv("RIDGELESS_TRACEBACK", switch)
    status, _, err = cli("fit", "digits", "--tol", "-1")
    assert status == 2
    assert ("Traceback" in err) == (switch == "1")
    assert err.splitlines()[-1].startswith("error: tol must be")
