import pandas as pd

from ridgeless.lab import fits
from ridgeless.lab.claims import Claim, Finding, in_points, no_worse
from ridgeless.lab.estimates import estimates
from ridgeless.lab.experiment import Chart, Experiment
from ridgeless.lab.experiments import noise
from ridgeless.lab.published import PaperSetting
from ridgeless.lab.runner import Runner
from ridgeless.lab.wording import format_points

LEVELS = (0.0, 0.3, 0.5, 0.7, 0.9)
FACTORS = (1.0, 0.5, 2.0)
SETS = ("synthetic2", "mnist")


def run(runner: Runner) -> pd.DataFrame:
    table = runner.table(
        noise.measure,
        runner.tasks(*SETS),
        kernel=runner.kernels(*fits.KERNELS),
        levels=[runner.levels(*LEVELS)],
        factor=[1.0] if runner.options.bandwidths else FACTORS,
        epochs=noise.epoch_limits(runner),
    )
    return noise.note_unfinished(runner, table.assign(excess_error=table["test_error"] - table["bayes_risk"]))


def _laplace_copes_better(rows: pd.DataFrame) -> Finding:
    errors = estimates(rows, "model")
    laplace, gaussian = (errors[kernel] - rows["bayes_risk"].mean() for kernel in fits.KERNELS)
    measured = f"{format_points(laplace)} against {format_points(gaussian)}"
    return in_points([no_worse(errors["laplace"], errors["gaussian"])], measured, laplace - gaussian)


EXPERIMENT = Experiment(
    id="high-noise",
    question="Does it still work when most of the labels are random?",
    method="By default up to 90% of the labels are drawn again, and the bandwidth is also halved and doubled.",
    paper="Both kernels, overfitted or interpolated, track the Bayes risk even at high noise, and the Laplace "
    "kernel copes better than the Gaussian.",
    run=run,
    paper_setting=PaperSetting(SETS, noise=LEVELS),
    axes=("noise",),
    charts=[
        Chart("bandwidth", "test_error", style="noise", where=noise.INTERPOLATED, reference="bayes_risk"),
        Chart("noise", "test_error", ("dataset", "fit"), "bandwidth_factor", "", noise.FINISHED, "bayes_risk"),
    ],
    claims=[
        Claim(
            "high-noise.tracks",
            "The test error tracks the Bayes risk.",
            "At the usual bandwidth it is within 10 points at every noise level, for both kinds of fit.",
            lambda rows: noise.near_floor(rows, 0.1),
            where="bandwidth_factor == 1",
        ),
        Claim(
            "high-noise.laplace",
            "The Laplace kernel copes better than the Gaussian.",
            "Its interpolant is closer to the Bayes risk, on average over the noisy levels and the three bandwidths.",
            _laplace_copes_better,
            by=("dataset",),
            where=f"noise > 0 and model in {fits.KERNELS} and {noise.INTERPOLATED}",
            needs={"model": fits.KERNELS},
        ),
    ],
    keys=["model", "fit", "noise"],
    values=["test_error", "bayes_risk", "clean_test_error"],
    where=f"bandwidth_factor == 1 and {noise.FINISHED}",
)
