import sys
from dataclasses import replace
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

from typer import Context, Option

from ridgeless.atomic import check_output
from ridgeless.cli import launch, options
from ridgeless.cli.options import one_of
from ridgeless.engine.sizes import parse_seconds
from ridgeless.errors import InputError

_DATA_SUFFIXES = (".csv", ".tsv", ".xlsx", ".parquet", ".arff", ".npy", ".npz", ".gz")
_KERNELS = ("laplace", "gaussian", "matern32", "matern52", "cauchy", "ntk", "linear", "polynomial", "tanimoto")


class TaskOption(StrEnum):
    auto = "auto"
    classification = "classification"
    regression = "regression"


@options.reads_data
def fit(
    context: Context,
    data: options.Data,
    reading: Any,
    target: options.Target = None,
    output: Annotated[Path | None, Option("--output", "-o", metavar="MODEL", help="Save the model here.")] = None,
    test: Annotated[str | None, Option(metavar="DATA", help="Test on this instead of DATA's test part.")] = None,
    test_target: Annotated[str | None, Option(metavar="COLUMN", help="As --target, for --test.")] = None,
    task: Annotated[TaskOption, Option(help="By default it follows from the target.")] = TaskOption.auto,
    ignore: options.Ignore = None,
    keep: options.Keep = None,
    categorical: options.Categorical = None,
    na_class: Annotated[bool, Option("--na-class", help="A target of NA is a class, and not missing.")] = False,
    group: Annotated[
        str | None, Option(metavar="COLUMN", help="Tune and score on unseen values of this, such as customers.")
    ] = None,
    time_column: Annotated[
        str | None, Option("--time", metavar="COLUMN", help="Tune and score on the latest rows by this date or number.")
    ] = None,
    time_limit: Annotated[
        str | None, Option(metavar="TIME", help="For a table, make the best model in this time, such as 90s or 5m.")
    ] = None,
    kernel: Annotated[str | None, one_of(*_KERNELS, help="The kernel of one machine.")] = None,
    bandwidth: Annotated[float | None, Option(help="σ. By default it is chosen by leave-one-out.")] = None,
    ridge: Annotated[float | None, Option(help="The penalty on ‖f‖²; 0 interpolates. Chosen likewise.")] = None,
    centers: Annotated[
        str | None, Option(metavar="M|auto|all", help="Fit M centres to all rows, not exactly. all is the exact fit.")
    ] = None,
    local: Annotated[bool, Option("--local", help="Fit overlapping cells of rows, and blend them. Not exact.")] = False,
    learn_features: Annotated[bool, Option(help="Learn a metric, and keep it if it helps.")] = True,
    loss: Annotated[
        str,
        one_of("squared", "absolute", "quantile", "poisson", help="Predict a mean, a median, a quantile or a rate."),
    ] = "squared",
    quantile: Annotated[float, Option(metavar="SHARE", help="For --loss quantile, such as 0.9.")] = 0.5,
    class_weight: Annotated[
        str | None, Option(metavar="balanced|CLASS=WEIGHT,...", help="balanced gives each class the same total weight.")
    ] = None,
    threshold: Annotated[
        str | None,
        Option(
            metavar="P|f1|balanced", help="Answer the second of two classes from this probability, or the best, on."
        ),
    ] = None,
    text_model: Annotated[
        str | None,
        Option(metavar="NAME", help="Embed free text with this pretrained model: a hub's name, or a folder."),
    ] = None,
    intercept: Annotated[bool, Option(help="Fit an unpenalised constant.")] = True,
    solver: Annotated[str, one_of("auto", "direct", "cg", "eigenpro", help="The solver.")] = "auto",
    tol: Annotated[
        float | None, Option(help="The bound on the true relative residual: 1e-4, or for an average 1e-3.")
    ] = None,
    max_iter: Annotated[int | None, Option(help="Stop after this many passes over K.")] = None,
    dtype: Annotated[str, one_of("auto", "float32", "float64", help="The working precision.")] = "auto",
    memory: options.Memory = "auto",
    device: options.Device = "auto",
    checkpoint: Annotated[
        Path | None, Option(metavar="PATH", help="Save the fit here after each pass, and go on from it.")
    ] = None,
    seed: Annotated[int, Option(min=0, max=2**32 - 1, metavar="N", help="The same seed gives the same model.")] = 0,
    dry_run: Annotated[bool, Option("--dry-run", help="Print the plan, and fit nothing.")] = False,
    as_json: options.AsJson = False,
) -> None:
    """Fit a model, choosing whatever you leave out.

    A table gets an average of a few kernel machines. Naming a kernel, a bandwidth, a ridge or a solver's setting other
    than --tol gives one machine, and with both --bandwidth and --ridge nothing is tuned or learned. With no settings,
    a fit that would take over ten minutes gives way to the better of --centers auto and --local.

    \b
    Examples:
      ridgeless fit houses.csv --target price -o houses.safetensors
      ridgeless fit orders.csv --target amount --group customer --time day
      ridgeless fit orders.csv --target days --loss quantile --quantile 0.9
      ridgeless fit orders.csv --target returned --threshold f1
      ridgeless fit embeddings.npy --target labels.npy --json
      ridgeless fit mnist --bandwidth 10 --ridge 0 --memory 4GB --dry-run
      torchrun --nproc-per-node=2 -m ridgeless fit big.npz --checkpoint big.checkpoint
    """
    seconds = None if time_limit is None else parse_seconds(time_limit)
    if local and centers is not None:
        raise InputError("--local and --centers are two ways to fit many rows. Give one of them.")
    centre_count = _centres(centers)
    context.with_resource(launch.process_group(device))
    if launch.leads():
        _check_outputs(output, checkpoint, [data, test, target, test_target])
    else:
        output = None
        test = None

    from ridgeless.cli.fitting import TestData, run_fit
    from ridgeless.cli.training import TargetOptions, class_weights, read_training
    from ridgeless.fitting.automatic import Options
    from ridgeless.tables.roles import Roles

    settings = Options(
        time_limit=seconds,
        centers=centre_count,
        local="auto" if centers is None and not local else local,
        kernel=kernel,
        bandwidth=bandwidth,
        ridge=ridge,
        learn_features=learn_features,
        threshold=_number_or_word(threshold),
        loss=loss,
        quantile=quantile,
        text_model=text_model,
        fit_intercept=intercept,
        solver=solver,
        tol=tol,
        max_iter=max_iter,
        dtype=dtype,
        device=device,
        memory=memory,
        checkpoint=checkpoint,
        distributed=launch.is_shared(),
        random_state=seed,
        verbose=sys.stderr.isatty(),
    )
    if centers is None and settings.prescribes_fit and not seconds:  # Whoever names a setting wants that very fit.
        settings = replace(settings, centers=None)
    roles = Roles(ignore or (), keep or (), categorical or (), group, time_column)
    training = read_training(data, TargetOptions(target, task.value, na_class), roles, reading)
    if class_weight is not None:
        settings = replace(settings, class_weight=class_weights(class_weight, training.target))
    test_data = None if test is None else TestData(test, test_target, reading)
    run_fit(training, settings, test_data, output, dry_run, as_json)


def _number_or_word(given: str | None) -> float | str | None:
    try:
        return None if given is None else float(given)
    except ValueError:
        return given


def _centres(given: str | None) -> int | str | None:
    if given is None or given == "auto":
        return "auto"
    if given == "all":
        return None
    if not (given.isdecimal() and int(given) > 0):
        raise InputError(f"--centers must be a whole number from 1 up, auto or all; got {given!r}.")
    return int(given)


def _check_outputs(output: Path | None, checkpoint: Path | None, inputs: list[str | None]) -> None:
    if output is not None:
        check_output(output, inputs, "-o")
        _check_name(output)
    if checkpoint is not None:
        check_output(checkpoint, inputs, "--checkpoint")
        if output is not None and output.resolve() == checkpoint.resolve():
            raise InputError("-o and --checkpoint name the same file. Give each its own.")


def _check_name(output: Path) -> None:
    if str(output) == "-" or output.suffix.lower() in _DATA_SUFFIXES:
        raise InputError(f"-o names the model's file, and {output} looks like data. Use a name like model.safetensors.")
