from collections.abc import Iterator, Sequence
from typing import Any

import pandas as pd

from ridgeless.lab import fits, theory
from ridgeless.lab.claims import OUT_OF_EPOCHS, Claim, Finding, in_points, tolerance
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
        measures = fit.measures(task, labels)
        trained = OUT_OF_EPOCHS if measures["train_error"] else "overfitted"
        yield {
            "features": task.x.shape[1],
            "model": kernel,
            "bandwidth_factor": factor,
            "fit": trained if epochs else "interpolated",
            "noise": level,
            "epochs": fit.epoch,
            **{name: measures[name] for name in ("train_error", "norm", "residual")},
            **task.noisy_errors(measures["test_error"], level),
            "margin": theory.overfitting_margin(theory.margins(fit.train_scores.squeeze(), labels)),
        }


def curves(runner: Runner, names: Sequence[str], levels: Sequence[float], epochs: Sequence[int]) -> pd.DataFrame:
    grid: dict[str, Any] = {"kernel": runner.kernels(*fits.KERNELS), "levels": [levels], "factor": [1.0]}
    sizes = runner.sizes(*runner.scale.sizes)
    return runner.table(measure, runner.tasks(*names), sizes, runner.scale.seeds, **grid, epochs=epochs)


def note_unfinished(runner: Runner, table: pd.DataFrame) -> pd.DataFrame:
    count = table["fit"].eq(OUT_OF_EPOCHS).sum()
    if count:
        runner.note(
            f"{count} of {len(table) // 2} runs of EigenPro still had training errors after {runner.scale.max_epochs} "
            f"epochs. The table has them as '{OUT_OF_EPOCHS}'. They are in no figure, and their cases are undecided."
        )
    return table


def run(runner: Runner) -> pd.DataFrame:
    table = curves(runner, PAPER_SETTING.sets, runner.levels(*LEVELS), [0, runner.scale.max_epochs])
    return note_unfinished(runner, table)


def _near_bayes(rows: pd.DataFrame) -> Finding:
    means = mean_by(at_largest_n(rows), ["fit", "noise"], ["test_error", "bayes_risk"])
    excess = (means["test_error"] - means["bayes_risk"]).max()
    return in_points(excess <= 0.05, f"up to {format_points(excess)} above it", excess)


def _rises_less_than_noise(rows: pd.DataFrame) -> Finding:
    error = mean_by(at_largest_n(rows), "noise")
    level = rows["noise"].max()
    rise = error[level] - error[0]
    return in_points(rise < level, f"{format_points(rise)} for {describe_value('noise', level)}", rise)


def _timit_suffers_more(rows: pd.DataFrame) -> Finding:
    error = mean_by(at_largest_n(rows), ["noise", "dataset"], "clean_test_error")
    timit, mnist = (error[0.1] - error[0])[["timit", "mnist"]]
    return in_points(timit > mnist, f"TIMIT {format_points(timit)}, MNIST {format_points(mnist)}", timit - mnist)


def _kernels_agree(rows: pd.DataFrame) -> Finding:
    error = mean_by(at_largest_n(rows), ["model", "noise"])
    gap = (error["gaussian"] - error["laplace"]).abs().max()
    return in_points(gap <= tolerance(error.max(), rows, 0.02), f"up to {100 * gap:.1f} points apart", gap)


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
            _near_bayes,
            where="dataset in ('synthetic1', 'synthetic2')",
        ),
        Claim(
            "noise.rise",
            "The test error rises by less than the noise that was added.",
            "At the largest n, 10% noise adds under 10 points to the interpolant's error. If you chose the levels, "
            "the highest is tested.",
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
            "At the largest n and each noise level, the interpolants are within 2 points or two standard errors.",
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
