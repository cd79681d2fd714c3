import sys
import time
from dataclasses import asdict, replace
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

from typer import Context, Option

from ridgeless.cli import launch, options
from ridgeless.cli.options import one_of
from ridgeless.cli.output import print_fields, print_json
from ridgeless.engine.sizes import parse_seconds
from ridgeless.errors import InputError

_DATA_SUFFIXES = (".csv", ".tsv", ".xlsx", ".parquet", ".arff", ".npy", ".npz", ".gz")
_RADIAL = ("laplace", "gaussian", "matern32", "matern52", "cauchy")
_KERNELS = (*_RADIAL, "ntk", "linear", "polynomial", "tanimoto")
# With none of these, a fit that would take long is not exact.
_SETTINGS = ("kernel", "bandwidth", "ridge", "centers", "intercept", "solver", "tol", "max_iter", "dtype", "checkpoint")


class Task(StrEnum):
    auto = "auto"
    classification = "classification"
    regression = "regression"


class ClassWeight(StrEnum):
    balanced = "balanced"


@options.reads_data
def fit(
    context: Context,
    data: options.Data,
    reading: Any,
    target: options.Target = None,
    output: Annotated[Path | None, Option("--output", "-o", metavar="MODEL", help="Save the model here.")] = None,
    test: Annotated[str | None, Option(metavar="DATA", help="Test on this instead of DATA's test part.")] = None,
    test_target: Annotated[str | None, Option(metavar="COLUMN", help="As --target, for --test.")] = None,
    task: Annotated[Task, Option(help="By default it follows from the target.")] = Task.auto,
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
    kernel: Annotated[str, one_of(*_KERNELS, help="The kernel.")] = "laplace",
    bandwidth: Annotated[float | None, Option(help="σ. By default it is chosen by leave-one-out.")] = None,
    ridge: Annotated[float | None, Option(help="The penalty on ‖f‖²; 0 interpolates. Chosen likewise.")] = None,
    centers: Annotated[
        str | None, Option(metavar="M|auto|all", help="Fit M centres to all rows, not exactly. all is the exact fit.")
    ] = None,
    local: Annotated[bool, Option("--local", help="Fit overlapping cells of rows, and blend them. Not exact.")] = False,
    learn_features: Annotated[bool, Option(help="Learn a metric, and keep it if it helps.")] = True,
    class_weight: Annotated[ClassWeight | None, Option(help="Give each class the same total weight.")] = None,
    intercept: Annotated[bool, Option(help="Fit an unpenalised constant.")] = True,
    solver: Annotated[str, one_of("auto", "direct", "cg", "eigenpro", help="The solver.")] = "auto",
    tol: Annotated[float, Option(help="The bound on the true relative residual.")] = 1e-4,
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

    A table gets an average of a few kernel machines. Naming a kernel, a bandwidth, a ridge or a solver's setting gives
    one machine, and with both --bandwidth and --ridge nothing is tuned or learned. With no settings, a fit that would
    take over ten minutes gives way to the better of --centers auto and --local.

    \b
    Examples:
      ridgeless fit houses.csv --target price -o houses.safetensors
      ridgeless fit orders.csv --target amount --group customer --time day
      ridgeless fit embeddings.npy --target labels.npy --json
      ridgeless fit mnist --bandwidth 10 --ridge 0 --memory 4GB --dry-run
      torchrun --nproc-per-node=2 -m ridgeless fit big.npz --checkpoint big.checkpoint
    """
    from ridgeless.atomic import check_output

    seconds = None if time_limit is None else parse_seconds(time_limit)
    settings = [name for name in _SETTINGS if getattr(context.get_parameter_source(name), "name", "") != "DEFAULT"]
    single = [f"--{name.replace('_', '-')}" for name in settings if name not in ("centers", "tol")]
    single += ["--local"] * local + ["--no-learn-features"] * (not learn_features) + ["torchrun"] * launch.is_shared()
    if seconds and single:
        raise InputError(f"--time-limit is for the average of machines, and {single[0]} asks for one. Leave one out.")
    if local and centers is not None:
        raise InputError("--local and --centers are two ways to fit many rows. Give one of them.")
    if local and (group is not None or time_column is not None):
        raise InputError("--local leaves out single rows, so it cannot follow --group or --time. Use --centers auto.")
    context.with_resource(launch.process_group(device))
    if not launch.leads():
        output = test = None
    if output is not None:
        check_output(output, [data, test, target, test_target], "-o")
        _check_name(output)
    if checkpoint is not None and launch.leads():
        check_output(checkpoint, [data, test, target, test_target], "--checkpoint")
        if output is not None and output.resolve() == checkpoint.resolve():
            raise InputError("-o and --checkpoint name the same file. Give each its own.")

    from ridgeless.cli import estimators, scores, summary
    from ridgeless.cli.batches import Batch, Reader
    from ridgeless.cli.training import Choices, read_training
    from ridgeless.storage.files import write_parts

    choices = Choices(target, task.value, ignore, keep, categorical, na_class, True, group, time_column)
    training = read_training(data, choices, reading)
    validation = training.validation
    tuned = bandwidth is None or ridge is None
    learns = learn_features and kernel in _RADIAL
    estimator = estimators.from_options(training.task, bandwidth, ridge, learns, class_weight, validation.cv)
    estimator.set_params(kernel=kernel, fit_intercept=intercept, solver=solver, tol=tol, max_iter=max_iter)
    estimator.set_params(dtype=dtype, memory=memory, device=device, random_state=seed)
    estimator.set_params(
        centers=estimators.centres_option(centers), checkpoint=checkpoint, distributed=launch.is_shared()
    )
    if seconds and training.features is None:
        raise InputError("--time-limit needs a table, such as a CSV file. For arrays, --centers M bounds the time.")
    if local:
        estimator = estimators.as_local(estimator, settings)
    dataset = training.data
    model = training.model(estimator)
    started = time.perf_counter()
    x = training.encode()
    y = dataset.y_train
    if training.features is not None and not single and (seconds or not training.is_large):
        left = seconds and max(seconds - (time.perf_counter() - started), 1e-3)
        estimator = estimators.as_average(estimator, training.features, x, left, centers)
    grouping = {} if validation.cv is None else {"groups": validation.groups}
    if grouping:
        estimator.set_params(cv=training.cv)
    training.notes.extend(training.hints if tuned or grouping else [])

    # Mistakes in the test data or the options should show before the wait, and before anything is printed.
    held_out = [] if dataset.x_test is None or not launch.leads() else [Batch(dataset.x_test, dataset.y_test)]
    if test is not None:
        held_out = list(Reader(model, x.shape[1], reading).to_score(test, test_target))
    tried, why = ([estimator], "") if local or settings or seconds else estimators.candidates(estimator, x, y)
    training.notes.extend([why] if why else [])
    plan, *others = (one.plan(x, y) for one in tried)
    plan = replace(plan, seconds=plan.seconds + sum(other.seconds for other in others))

    result = summary.of_training(training, x.shape) | {"kernel": kernel, "tuned": tuned, "class_weight": class_weight}
    show = print_fields if not as_json else lambda _: None
    fields = summary.describe_training(training, x.shape) | summary.describe_columns(result)
    if dry_run:
        result |= asdict(plan)
        show(fields | {"plan": str(plan)})
    else:
        exists = checkpoint is not None and checkpoint.exists()
        if checkpoint is not None:
            resumes = exists and plan.solver != "direct"  # A direct solver has no passes to go on from.
            fields["checkpoint"] = f"{'going on from' if resumes else 'saving to'} {checkpoint}"
        if not exists:  # Otherwise the fit may yet refuse the checkpoint, and the refusal should stand alone.
            show(fields)
        started = time.perf_counter()
        fitted = [one.set_params(verbose=sys.stderr.isatty()).fit(x, y, **grouping) for one in tried]
        estimator, compared = estimators.choose([one.set_params(verbose=False) for one in fitted], y)
        model = training.model(estimator)
        result |= {"fit_seconds": time.perf_counter() - started} | summary.of_fit(model) | scores.left_out(estimator, y)
        result |= validation.of_score(estimator, y) | ({"compared": compared} if compared else {})
        if output is not None:
            write_parts(model, output)
        if held_out:
            found = scores.score(model, held_out)
            result |= {name: found[name] for name in ("n_test", "test_error", "test_rmse") if name in found}
        show(
            (fields if exists else {})
            | summary.describe_fit(result)
            | {"saved": str(output or "no; -o MODEL saves the model")}
        )
    if as_json:
        print_json(result)


def _check_name(output: Path) -> None:
    if str(output) == "-" or output.suffix.lower() in _DATA_SUFFIXES:
        raise InputError(f"-o names the model's file, and {output} looks like data. Use a name like model.safetensors.")
