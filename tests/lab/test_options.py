import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
import reference
from scipy import sparse

from ridgeless import datasets, lab
from ridgeless.errors import InputError
from ridgeless.kernels import Gaussian, Laplace, RadialKernel
from ridgeless.lab.experiments import EXPERIMENTS

X, Y, _ = reference.problem(150, 6)
LABELS = np.where(Y > 0, "high", "low")


@dataclass(frozen=True)
class Rational(RadialKernel):
    power: float = 1.0

    def profile(self, squared_distance):
        return (1 + squared_distance) ** -self.power


def test_the_options_reach_the_fit():
    x_test, y_test = np.random.default_rng(1).standard_normal((200, 6)), np.arange(200) % 2
    data = datasets.Dataset("mine", X, (Y > 0).astype(int), x_test, y_test)
    table = lab.interpolation(data, kernels=[Gaussian(), Rational()], bandwidths=[1, 2], sizes=150)
    found = table.set_index(["model", "bandwidth"])["norm"]
    assert len(found) == 4
    for model, name in ("gaussian", "gaussian"), ("Rational(power=1.0)", "cauchy"):
        for bandwidth in 1, 2:
            signs = np.sign(Y)
            squared_norm = signs @ np.linalg.solve(reference.gram(name, X, X, bandwidth), signs)
            assert found[model, bandwidth] == pytest.approx(squared_norm**0.5, rel=1e-3)


def test_a_kernel_with_a_scale_keeps_it_and_a_sum_has_a_steady_name():
    class Plain(RadialKernel):
        profile = Laplace().profile

    table = lab.overfitting(X, LABELS, kernels=[Gaussian(scale=2.0), Plain() + 0.5], sizes=40)
    scaled, summed = table["model"].unique()
    assert summed == "(Plain + 0.5)"
    usual = lab.overfitting(X, LABELS, kernels="gaussian", bandwidths=2, sizes=40)
    for column in "excess_risk", "eigenvalue":
        np.testing.assert_allclose(table.loc[table["model"] == scaled, column], usual[column], rtol=1e-6)


@pytest.mark.parametrize("name", EXPERIMENTS)
def test_every_experiment_can_be_varied_judged_and_plotted(small, monkeypatch, name):
    monkeypatch.setattr("ridgeless.lab.experiments.ridge.TREES", (1, 4))
    experiment = EXPERIMENTS[name]
    options = {"kernels": Rational(), "bandwidths": 2, "noise": 0.3, "sizes": [30, 60], "seeds": [4, 7]}
    options = {option: value for option, value in options.items() if option not in experiment.ignores}
    table = getattr(lab, name.replace("-", "_"))(X, LABELS, **options)
    assert {30, 60} <= set(table["n"])
    assert (set(table["seed"]), set(table["bandwidth"])) == ({4, 7}, {2})
    assert "noise" not in options or set(table["noise"].dropna()) == {0.3}
    assert "kernels" not in options or {"Rational(power=1.0)"} <= set(table["model"]) - {"laplace", "gaussian"}
    assert set(lab.verdicts(table).query("outcome != 'undecided'")["seeds"]) <= {2}
    assert all(axes.has_data() for axes in lab.plot(table).axes)


def test_varied_values_make_their_own_cases():
    table = lab.epochs(X, LABELS, kernels="laplace", bandwidths=[1, 4], noise=[0, 1], max_epochs=3)
    cases = lab.verdicts(table).query("id == 'epochs.settles'")["case"]
    assert list(cases) == [f"your data, laplace, σ = {width}, {noise}% noise" for width in (1, 4) for noise in (0, 100)]
    assert len(table) == 2 * 2 * 3
    error = table.groupby("noise")["interpolant_error"].mean()
    assert error[0] < 0.25 < error[1]


def test_several_bandwidths_add_a_sweep():
    figure = lab.plot(lab.interpolation(X, LABELS, kernels="laplace", bandwidths=[1, 2, 4]))
    assert list(figure.axes[0].lines[0].get_xdata()) == [1, 2, 4]


def test_an_option_that_cannot_be_met_is_reported():
    with pytest.warns(UserWarning, match="no use for the noise"):
        lab.overfitting(X, LABELS, noise=0.3, sizes=30)
    with pytest.warns(UserWarning, match="has 120 training rows"):
        table = lab.interpolation(X, LABELS, sizes=500)
    assert set(table["n"]) == {120}
    assert any("has 120 training rows" in note for note in table.attrs["notes"])


def test_the_command_line_takes_the_options_and_notices_an_edited_kernel(no_panels, cli):
    source = "from ridgeless.kernels import RadialKernel\nclass Bump(RadialKernel):\n  def profile(self, d): return {}"
    options = [
        "--kernel",
        "own.py:Bump,cauchy",
        "--bandwidth",
        "3",
        "--noise",
        "0,30%",
        "--sizes",
        "60",
        "--seeds",
        "2",
    ]

    def norms(profile):
        Path("own.py").write_text(source.format(profile))
        status, _, err = cli("lab", "run", "interpolation", "--data", "digits", *options)
        assert status == 0, err
        table = pd.read_csv("ridgeless-lab/interpolation.csv")
        assert (len(table), set(table["noise"]), set(table["seed"])) == (8, {0, 0.3}, {0, 1})
        return table.groupby("model")["norm"].mean()

    first, edited = norms("1 / (1 + d)"), norms("4 / (1 + d)")
    assert first["Bump"] == pytest.approx(first["cauchy"]) == 2 * edited["Bump"]
    results = json.loads(Path("ridgeless-lab/results.json").read_text())
    assert results["experiments"]["interpolation"]["command"].endswith(" ".join(options))


@pytest.mark.parametrize(
    "arguments",
    [(X.tolist(), list(LABELS)), ((X, LABELS),), (sparse.csr_array(X), pd.Series(LABELS)), (X, LABELS[:, None])],
    ids=["lists", "a pair", "sparse rows", "a column"],
)
def test_any_form_of_the_same_rows_gives_the_same_table(arguments):
    pd.testing.assert_frame_equal(lab.interpolation(*arguments), lab.interpolation(X, LABELS))


def test_a_data_frame_with_text_and_gaps():
    frame = pd.read_csv(Path(__file__).parents[2] / "examples/penguins.csv")
    table = lab.interpolation(frame, "species")
    pd.testing.assert_frame_equal(table, lab.interpolation(frame.drop(columns="species"), frame["species"]))
    assert table["test_error"].max() < 0.1
    pd.testing.assert_frame_equal(table, lab.interpolation(pl.from_pandas(frame), "species"))
    assert "11 row(s) with no target" in str(lab.interpolation(frame, "sex").attrs["notes"])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: lab.noise(X), "need their targets"),
        (lambda: lab.noise("digits", "standard"), "Options go by name"),
        (lambda: lab.noise(X, LABELS[:9]), "150 rows"),
        (lambda: lab.noise(X[:, 0], LABELS), "must have shape"),
        (lambda: lab.noise(np.where(X > 2, np.nan, X), LABELS), "NaN"),
        (lambda: lab.noise(np.c_[LABELS], LABELS), "must be numbers"),
        (lambda: lab.noise(pd.DataFrame(X), "kind"), "no column 'kind'"),
        (lambda: lab.noise(X, LABELS, kernels=Rational), "an instance"),
        (lambda: lab.noise(X, LABELS, bandwidths=[]), "is empty"),
        (lambda: lab.noise(X, LABELS, sizes=50.5), "whole number"),
        (lambda: lab.plot(pd.DataFrame(X)), "that an experiment returned"),
        (lambda: lab.plot(lab.interpolation(X, LABELS), "noise"), "not a table of noise"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_mistake_in_python(call, message):
    with pytest.raises(InputError, match=message):
        call()
