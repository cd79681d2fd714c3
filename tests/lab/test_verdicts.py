import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from ridgeless import datasets, lab
from ridgeless.lab.experiments import EXPERIMENTS
from ridgeless.lab.task import Task


def judged(experiment, claim, **columns):
    usual = {"dataset": "mnist", "model": "laplace", "n": 100, "n_test": 10_000, "seed": 0, "setting": "paper"}
    verdicts = EXPERIMENTS[experiment].judge(pd.DataFrame(usual | columns))
    return next(verdict for verdict in verdicts if verdict["id"] == f"{experiment}.{claim}")


def interpolation(**columns):
    exact = {"train_error": 0.0, "train_mse": 0.0, "residual": 0.0, "paper_test_error": 0.5}
    return judged("interpolation", "paper", **exact | columns)


def test_a_case_is_judged_on_its_mean_and_shows_each_seed():
    (case,) = interpolation(seed=[0, 1, 2], test_error=[0.49 + 1e-9, 0.5, 0.525])["cases"]
    assert (case["holds"], case["value"], case["unit"]) == (True, pytest.approx(0.5), "points")
    assert [seed["outcome"] for seed in case["seeds"]] == ["holds", "holds", "fails"]
    assert case["spread"] == pytest.approx([-1, 2.5])


def test_settings_are_counted_apart_and_the_released_fields_stay():
    verdict = interpolation(dataset=["mnist", "svhn"], setting=["paper", "sample"], test_error=[0.5, 0.9])
    assert verdict["by_setting"] == {
        "paper": {"holds": 1, "fails": 0, "undecided": 0},
        "sample": {"holds": 0, "fails": 1, "undecided": 0},
    }
    assert (verdict["verdict"], verdict["n"]) == ("fails", 100)
    assert [(case["case"], case["holds"]) for case in verdict["cases"]] == [
        ("mnist, laplace", True),
        ("svhn, laplace", False),
    ]
    json.dumps(verdict, allow_nan=False)


@pytest.mark.parametrize(
    ("epochs", "left", "outcome", "released"),
    [(20, 0.0, "holds", "holds"), (21, 0.0, "fails", "fails"), (21, 0.1, "undecided", "not run")],
)
def test_a_run_that_was_cut_off_is_undecided(epochs, left, outcome, released):
    columns = {"labels": ["original", "random"], "epochs": [4, epochs], "train_error": [0, left], "test_error": 0.1}
    verdict = judged("random-labels", "easy", **columns)
    assert (verdict["outcome"], verdict["verdict"]) == (outcome, released)
    assert len(verdict["undecided"]) == (outcome == "undecided") != len(verdict["cases"])


def test_a_curve_that_ran_out_of_epochs_says_so():
    table = lab.high_noise("digits", kernels="gaussian", noise=0.9, sizes=200, bandwidths=2, max_epochs=1)
    cases = lab.verdicts(table).set_index("case")["outcome"]
    assert cases["digits, gaussian, out of epochs"] == "undecided"
    assert cases["digits, gaussian"] != "undecided"


@pytest.mark.parametrize(
    ("task", "row", "setting"),
    [
        ({}, {}, "paper"),
        ({}, {"bandwidth": 10.0}, "paper"),
        ({}, {"n": 1000}, "sample"),
        ({}, {"n_test": 100}, "sample"),
        ({"note": "a copy"}, {}, "sample"),
        ({"source": "digits"}, {}, "sample"),
        ({"source": ""}, {}, "extension"),
        ({}, {"model": "matern32"}, "extension"),
        ({}, {"bandwidth": 2.5}, "extension"),
        ({}, {"noise": 0.3}, "extension"),
    ],
)
def test_only_the_papers_data_size_and_model_are_its_setting(task, row, setting):
    whole = replace(Task.from_dataset(datasets.load("digits")), source="mnist", bandwidths=(10.0, 5.0))
    row = {"model": "laplace", "n": len(whole.x), "n_test": len(whole.x_test)} | row
    assert EXPERIMENTS["epochs"].paper_setting.classify(replace(whole, **task), row) == setting


def test_the_added_noise_line_is_not_called_the_bayes_risk(small, cli, tmp_path):
    data = datasets.load("digits")
    np.savez("own.npz", x_train=data.x_train[:150], y_train=data.y_train[:150])
    for source, name, other in (("own.npz", "added-noise line", "Bayes"), ("synthetic2", "Bayes risk", "added")):
        _, out, _ = cli("lab", "run", "high-noise", "--data", source, "--bandwidth", 2, "--kernel", "laplace")
        entry = json.loads((tmp_path / "ridgeless-lab/results.json").read_text())["experiments"]["high-noise"]
        legend = lab.plot(pd.read_csv("ridgeless-lab/high-noise.csv"), "high-noise").subfigs[0].legends[0]
        for shown in out, str(entry["header"]), str(entry["claims"]), str(list(legend.get_texts())):
            assert name in shown
            assert other not in shown
