from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from ridgeless.fitting.rows import Array
from ridgeless.lab import fits, theory
from ridgeless.lab.claims import OUT_OF_EPOCHS, Claim, Finding, alike, at_least, in_points, no_worse
from ridgeless.lab.coding import CODINGS
from ridgeless.lab.estimates import estimates
from ridgeless.lab.experiment import Chart, Experiment
from ridgeless.lab.published import PaperSetting
from ridgeless.lab.runner import Row, Runner
from ridgeless.lab.task import Task
from ridgeless.lab.tidy import at_largest_n, mean_by
from ridgeless.lab.wording import describe_value, format_points

LEVELS = (0.0, 0.01, 0.1)
PAPER_SETTING = PaperSetting(("synthetic1", "synthetic2", "mnist", "timit"), 50_000, LEVELS)
FINISHED = f"fit != '{OUT_OF_EPOCHS}'"
INTERPOLATED = "fit == 'interpolated'"


def measure(task: Task, seed: int, kernel: str, levels: tuple[float, ...], factor: float, epochs: int) -> Iterator[Row]:
    """Interpolate at each level of noise, or overfit if there are `epochs`, with the bandwidth times `factor`."""
    labellings = [task.noisy_labels(level, seed) for level in levels]
    bandwidth = factor * task.bandwidth(kernel)
    if epochs:
        functions = fits.overfit(task, kernel, labellings, epochs, seed, bandwidth=bandwidth)
    else:
        functions = fits.interpolate(task, kernel, labellings, bandwidth=bandwidth, random_state=seed)
    for level, labels, fit in zip(levels, labellings, functions, strict=True):
        trained = "overfitted" if task.is_overfitted(fit.train_scores, labels) else OUT_OF_EPOCHS
        yield {
            "features": task.x.shape[1],
            "model": kernel,
            "bandwidth_factor": factor,
            "fit": trained if epochs else "interpolated",
            "noise": level,
            "epochs": fit.epoch,
            **fit.measures(task, labels, level),
            **_margin(task, fit.train_scores, labels),
        }


def _margin(task: Task, train_scores: Array, labels: Array) -> Row:
    if not task.has_classes:
        return {"margin": np.nan}
    margins = theory.margins(train_scores.squeeze(), labels.squeeze())
    # It is a median, whose standard error is √(π/2) times a mean's.
    standard_error = float(np.sqrt(np.pi / 2 * margins.var() / len(margins)))
    return {"margin": theory.overfitting_margin(margins), "margin_se": standard_error}


def curves(runner: Runner, tasks: list[Task], epochs: Sequence[int]) -> pd.DataFrame:
    grid: dict[str, Any] = {
        "kernel": runner.kernels(*fits.KERNELS),
        "levels": [runner.levels(*LEVELS)],
        "factor": [1.0],
    }
    return runner.table(measure, tasks, runner.sizes(*runner.scale.sizes), runner.scale.seeds, **grid, epochs=epochs)


def epoch_limits(runner: Runner) -> list[int]:
    """Return 0 for the interpolants, and the limit for the overfitted fits if they are wanted."""
    return [0, runner.scale.max_epochs] if runner.options.overfit else [0]


def note_unfinished(runner: Runner, table: pd.DataFrame) -> pd.DataFrame:
    count = table["fit"].eq(OUT_OF_EPOCHS).sum()
    if count:
        runner.note(
            f"{count} of {len(table) // 2} runs of EigenPro were not overfitted after {runner.scale.max_epochs} "
            f"epochs. The table has them as '{OUT_OF_EPOCHS}'. They are in no figure, and their cases are undecided."
        )
    return table


def run(runner: Runner) -> pd.DataFrame:
    table = curves(runner, runner.tasks(*PAPER_SETTING.sets), epoch_limits(runner))
    return note_unfinished(runner, table)


def near_floor(rows: pd.DataFrame, limit: float) -> Finding:
    rows = at_largest_n(rows)
    floors = mean_by(rows, ["fit", "noise"], "bayes_risk")
    errors = estimates(rows, ["fit", "noise"])
    worst = max(error - floors[key] for key, error in errors.items())
    conditions = [no_worse(error, floors[key], limit) for key, error in errors.items()]
    return in_points(conditions, f"up to {format_points(worst)} above it", worst)


def _rises_less_than_noise(rows: pd.DataFrame) -> Finding:
    errors = estimates(at_largest_n(rows), "noise")
    level = max(errors)
    rise = errors[level] - errors[0]
    added = level * CODINGS[rows["target"].iloc[0]].random_label_cost
    measured = f"{format_points(rise)} for {describe_value('noise', level)}"
    return in_points([no_worse(errors[level], errors[0], added)], measured, rise)


def _timit_suffers_more(rows: pd.DataFrame) -> Finding:
    errors = estimates(at_largest_n(rows), ["dataset", "noise"])
    floors = mean_by(rows[rows["noise"] == 0.1], "dataset", "bayes_risk")
    # On these sets the excess over the added-noise line is the clean error times 1 − noise.
    timit, mnist = ((errors[name, 0.1] - floors[name]) / 0.9 - errors[name, 0] for name in ("timit", "mnist"))
    measured = f"TIMIT {format_points(timit)}, MNIST {format_points(mnist)}"
    return in_points([at_least(timit, mnist)], measured, timit - mnist)


def _kernels_agree(rows: pd.DataFrame) -> Finding:
    errors = estimates(at_largest_n(rows), ["model", "noise"])
    pairs = [(errors["gaussian", level], errors["laplace", level]) for level in rows["noise"].unique()]
    gap = max(abs(gaussian - laplace) for gaussian, laplace in pairs)
    return in_points([alike(*pair, 0.02) for pair in pairs], f"up to {format_points(gap).lstrip('+')} apart", gap)


EXPERIMENT = Experiment(
    id="noise",
    question="What happens when some training labels are wrong, and the model fits them all?",
    method="A share of the labels is drawn again at random: by default none, 1% or 10%. Synthetic 1 has two separate "
    "classes, and Synthetic 2 two that overlap. Each dash pattern is one level of noise, and the grey line under it "
    "is the least error that it allows.",
    paper="Overfitted and interpolated classifiers stay close to the Bayes risk: within 5 points on Synthetic 2, "
    "whose clean Bayes risk is 15.9%. The paper gives no bandwidths for the synthetic sets; ours are the "
    "estimators' defaults.",
    run=run,
    paper_setting=PAPER_SETTING,
    axes=("n", "noise"),
    charts=[
        Chart("bandwidth", "test_error", style="noise", where=INTERPOLATED, reference="bayes_risk"),
        Chart("n", "test_error", ("dataset", "fit"), "noise", where=FINISHED, reference="bayes_risk"),
    ],
    claims=[
        Claim(
            "noise.bayes",
            "The test error stays near the Bayes risk.",
            "Within 5 points on the synthetic sets at the largest n, for every noise level and both kinds of fit.",
            lambda rows: near_floor(rows, 0.05),
            where="dataset in ('synthetic1', 'synthetic2')",
        ),
        Claim(
            "noise.rise",
            "The test error rises by less than the noise that was added.",
            "At the largest n, 10% noise adds under 10 points to the interpolant's error, or 20 for numbers, where a "
            "random label costs twice the variance. If you chose the levels, the highest is tested.",
            _rises_less_than_noise,
            where=INTERPOLATED,
            needs={"noise": [0]},
            varies=("noise",),
        ),
        Claim(
            "noise.timit",
            "Noise costs TIMIT more than MNIST.",
            "At the largest n, 10% noise adds more to the interpolant's clean test error on TIMIT.",
            _timit_suffers_more,
            by=("model",),
            where=f"dataset in ('mnist', 'timit') and {INTERPOLATED}",
            needs={"dataset": ["mnist", "timit"], "noise": [0, 0.1]},
        ),
        Claim(
            "noise.kernels",
            "The two kernels have similar test errors.",
            "At the largest n and each noise level, the interpolants are within 2 points.",
            _kernels_agree,
            by=("dataset",),
            where=f"model in {fits.KERNELS} and {INTERPOLATED}",
            needs={"model": fits.KERNELS},
        ),
    ],
    keys=["model", "fit", "noise"],
    values=["test_error", "bayes_risk", "clean_test_error", "epochs"],
    where=FINISHED,
)
