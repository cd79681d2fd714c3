import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from ridgeless import datasets, lab
from ridgeless.lab.estimates import estimates, with_folds
from ridgeless.lab.experiments import EXPERIMENTS
from ridgeless.lab.task import Task


def judged(experiment, claim, **columns):
    usual = {"dataset": "mnist", "model": "laplace", "n": 100, "n_test": 10_000, "seed": 0, "setting": "paper"}
    verdicts = EXPERIMENTS[experiment].judge(pd.DataFrame(usual | columns))
    return next(verdict for verdict in verdicts if verdict["id"] == f"{experiment}.{claim}")


def interpolation(**columns):
    exact = {"train_error": 0.0, "train_mse": 0.0, "residual": 0.0, "paper_test_error": 0.5}
    return judged("interpolation", "paper", **exact | columns)


def ridges(zero, other, **columns):
    """Judge ridge 0 against one other, with each seed's error of each. The rule allows it to be 1 point behind."""
    rows = {"ridge": [0] * len(zero) + [1] * len(other), "seed": [*range(len(zero))] * 2, "test_error": zero + other}
    verdict = judged("ridge", "zero", trees=np.nan, **rows | columns)
    (case,) = verdict["cases"] + verdict["undecided"]
    return case


def test_a_case_shows_its_mean_and_each_seed():
    case = ridges([0.09, 0.1, 0.125], [0.1] * 3)
    assert (case["value"], case["unit"]) == (pytest.approx(0.5), "points")
    assert [seed["outcome"] for seed in case["seeds"]] == ["holds", "holds", "fails"]
    assert case["spread"] == pytest.approx([-1, 2.5])


@pytest.mark.parametrize(
    ("zero", "n_test", "outcome"),
    [
        ([0.1], 100, "undecided"),
        ([0.1], 10_000, "holds"),
        ([0.115], 10_000, "undecided"),
        ([0.12], 10_000, "fails"),
        ([0.09, 0.1, 0.125], 10**6, "undecided"),
        ([0.104, 0.105, 0.106], 10**6, "holds"),
        ([0.104, 0.105, 0.106], 100, "undecided"),
    ],
)
def test_a_case_is_decided_only_clear_of_its_standard_error_and_its_seeds(zero, n_test, outcome):
    case = ridges(zero, [0.1] * len(zero), n_test=n_test)
    assert (case["outcome"], case["holds"]) == (outcome, {"holds": True, "fails": False}.get(outcome))
    doubt = "the seeds differ" if n_test == 10**6 else "too close to call"
    assert case["doubt"] == (doubt if outcome == "undecided" else None)
    mean = np.mean(zero)
    assert case["standard_error"] == pytest.approx(100 * np.sqrt((mean * (1 - mean) + 0.09) / n_test))


def test_two_fits_are_compared_on_the_same_rows():
    rng = np.random.default_rng(0)
    ratios, errors = [], []
    for _ in range(150):
        wrong = rng.random(2000) < 0.3
        rows = [with_folds("test_error", wrong ^ (rng.random(2000) < 0.02)) | {"fit": fit} for fit in "ab"]
        found = estimates(pd.DataFrame(rows).assign(dataset="d", n_test=2000), "fit")
        ratio = (found["a"] / found["b"]).log()
        ratios.append(ratio.value)
        errors.append(ratio.standard_error)
    assert np.mean(errors) == pytest.approx(np.std(ratios), rel=0.15)
    assert np.mean(errors) < found["a"].log().standard_error


def test_a_norms_standard_error_is_near_its_spread_over_samples():
    table = lab.noise("synthetic1", kernels="laplace", noise=0.01, sizes=400, seeds=10, overfit=False)
    assert set(table["fit"]) == {"interpolated"}
    assert 0.7 < table["norm_se"].mean() / table["norm"].std() < 2


@pytest.mark.parametrize(
    ("name", "added"), [("norm", ["test_mse", "train_mse"]), ("double-descent", ["sweep", "features", "kernel_mse"])]
)
def test_a_table_without_the_later_columns_is_still_judged_and_drawn(small, name, added):
    table = getattr(lab, name.replace("-", "_"))("digits", sizes=[60, 80])
    table = table[table["sweep"] == "features"] if "sweep" in table else table
    old = table.filter(regex="(?<!_se)(?<!_folds)$").drop(columns=["target", *added])
    assert list(lab.verdicts(old, name)["measured"]) == list(lab.verdicts(table, name)["measured"]) != []
    assert lab.plot(old, name).axes


def test_the_terminal_shows_each_figure_beside_its_verdict(no_panels, small, cli):
    _, out, _ = cli("lab", "run", "neighbours", "--data", "digits", "--sizes", 200, "--noise", 0.3)
    (case,) = lab.verdicts(pd.read_csv("ridgeless-lab/neighbours.csv"), "neighbours").itertuples()
    (line,) = [line for line in out.splitlines() if case.measured in line]
    assert line.split()[0] == case.outcome == "holds"
    assert f"{case.value:.1f} ± {case.standard_error:.1f} points" in line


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
    [
        (7, 0.0, "holds", "holds"),
        (21, 0.0, "undecided", "not run"),
        (60, 0.0, "fails", "fails"),
        (60, 0.1, "undecided", "not run"),
    ],
)
def test_a_run_that_was_cut_off_or_is_too_close_is_undecided(epochs, left, outcome, released):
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
