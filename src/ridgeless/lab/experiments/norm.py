from collections.abc import Callable

import pandas as pd

from ridgeless.lab.claims import Claim, Finding, at_least, at_most
from ridgeless.lab.estimates import Estimate, estimates, growth_exponent
from ridgeless.lab.experiment import Chart, Experiment
from ridgeless.lab.experiments import noise
from ridgeless.lab.experiments.noise import INTERPOLATED
from ridgeless.lab.tidy import at_largest_n


def _grows_slowly(rows: pd.DataFrame) -> Finding:
    power = growth_exponent(rows, "norm")
    return Finding([at_most(power, 0.25)], f"norm ∝ n^{power:.2f}", power, "as the exponent")


def _noise_speeds_growth(rows: pd.DataFrame) -> Finding:
    clean = growth_exponent(rows[rows["noise"] == 0], "norm")
    noisy = growth_exponent(rows[rows["noise"] == rows["noise"].max()], "norm")
    conditions = [at_least(noisy, clean), at_least(noisy, 0.25)]
    return Finding(conditions, f"n^{noisy:.2f} against n^{clean:.2f}", noisy, "as the exponent")


def _ratio(rows: pd.DataFrame, level: float, condition: Callable[[Estimate], Estimate]) -> Finding:
    norms = estimates(at_largest_n(rows), "noise", "norm")
    ratio = norms[level] / norms[0]
    return Finding([condition(ratio)], f"{ratio:.2f} times the clean norm", ratio, "times")


def _has_margin(rows: pd.DataFrame) -> Finding:
    least = min(estimates(rows, ["n", "noise"], "margin").values())
    return Finding([at_least(least, 0.1)], f"t is at least {least:.2f}", least)


EXPERIMENT = Experiment(
    id="norm",
    question="How complex must a function be to fit noisy labels?",
    method="The RKHS norm of the fits in the noise experiment. A norm that grows as √n or faster makes classical "
    "guarantees useless. The margin t is the lead of the right label that half of the training rows reach.",
    paper="The norm is small on separable data, and noise makes it grow fast: 1% of noise raises it more than "
    "tenfold on Synthetic 1. On Synthetic 2, which is noisy already, added noise changes little.",
    run=noise.run,
    paper_setting=noise.PAPER_SETTING,
    axes=("n", "noise"),
    charts=[
        Chart("bandwidth", "norm", style="noise", log="xy", where=INTERPOLATED),
        Chart("n", "norm", ("dataset", "fit"), "noise", "xy", noise.FINISHED),
        Chart("n", "margin", style="noise", where="fit == 'overfitted'"),
    ],
    claims=[
        Claim(
            "norm.separable",
            "On separable data the norm stays small.",
            "On clean Synthetic 1 the interpolant's norm grows more slowly than n^0.25.",
            _grows_slowly,
            where=f"dataset == 'synthetic1' and noise == 0 and {INTERPOLATED}",
            varies=("n",),
        ),
        Claim(
            "norm.growth",
            "Noise makes the norm grow fast with n.",
            "With 10% noise it grows faster than n^0.25, and than without; on all sets but Synthetic 2. If you chose "
            "the levels, the highest is tested.",
            _noise_speeds_growth,
            where=f"dataset != 'synthetic2' and {INTERPOLATED}",
            needs={"noise": [0]},
            varies=("n", "noise"),
        ),
        Claim(
            "norm.tenfold",
            "1% of noise raises the norm more than tenfold.",
            "For the Gaussian interpolant on Synthetic 1, at the largest n.",
            lambda rows: _ratio(rows, 0.01, lambda ratio: at_least(ratio, 10)),
            where=f"dataset == 'synthetic1' and model == 'gaussian' and {INTERPOLATED}",
            needs={"noise": [0, 0.01]},
        ),
        Claim(
            "norm.already-noisy",
            "Where the data is already noisy, more noise changes the norm little.",
            "On Synthetic 2 at the largest n, 10% noise changes it by under a quarter.",
            lambda rows: _ratio(rows, 0.1, lambda ratio: at_most(abs(ratio - 1), 0.25)),
            where=f"dataset == 'synthetic2' and {INTERPOLATED}",
            needs={"noise": [0, 0.1]},
        ),
        Claim(
            "norm.margin",
            "The overfitted classifiers t-overfit, as the paper's theorem assumes.",
            "At every n and noise level, half of the training rows have a margin of 0.1 or more.",
            _has_margin,
            where="fit != 'interpolated' and margin.notna()",
        ),
    ],
    keys=["model", "fit", "noise"],
    values=["norm", "margin"],
    where=noise.FINISHED,
)
