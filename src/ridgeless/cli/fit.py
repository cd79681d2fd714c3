import json
import math
import sys
import time
from dataclasses import asdict
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from ridgeless.cli.output import print_fields

if TYPE_CHECKING:
    from ridgeless.io.dataset import Dataset


class Task(StrEnum):
    auto = "auto"
    classification = "classification"
    regression = "regression"


def fit(
    data: Annotated[str, Argument(metavar="DATA", help="An .npz file, or a data set such as digits or mnist.")],
    test: Annotated[str | None, Option(metavar="DATA", help="Test on this instead of DATA's test part.")] = None,
    task: Annotated[Task, Option(help="By default it follows from the target.")] = Task.auto,
    kernel: Annotated[str, Option(help="laplace, gaussian, matern32, matern52, cauchy or ntk.")] = "laplace",
    bandwidth: Annotated[float | None, Option(help="σ. By default it follows the data's scale.")] = None,
    ridge: Annotated[float | None, Option(help="The penalty on ‖f‖². 0, the default, interpolates.")] = None,
    intercept: Annotated[bool, Option(help="Fit an unpenalised constant.")] = True,
    solver: Annotated[str, Option(help="auto, direct, cg or eigenpro.")] = "auto",
    tol: Annotated[float, Option(help="The bound on the true relative residual.")] = 1e-4,
    max_iter: Annotated[int | None, Option(help="Stop after this many passes over K.")] = None,
    dtype: Annotated[str, Option(help="auto, float32 or float64.")] = "auto",
    memory: Annotated[str, Option(help="Working memory, such as 2GB.")] = "auto",
    device: Annotated[str, Option(help="auto, cpu, cuda, cuda:1, ...")] = "auto",
    dry_run: Annotated[bool, Option("--dry-run", help="Print the plan, and fit nothing.")] = False,
    as_json: Annotated[bool, Option("--json", help="Print one JSON object.")] = False,
) -> None:
    """Fit a kernel machine, and report its residual and its test error.

    \b
    Examples:
      ridgeless fit digits
      ridgeless fit embeddings.npz --ridge 0.01 --json
      ridgeless fit mnist --bandwidth 10 --memory 4GB --dry-run
    """
    from ridgeless.cli.data import open_data
    from ridgeless.estimators import KernelClassifier, KernelRegressor
    from ridgeless.io.task import prepare_task

    dataset, chosen_task, why = prepare_task(open_data(data, test), task.value)
    model = (KernelClassifier if chosen_task == "classification" else KernelRegressor)(
        kernel,
        bandwidth="auto" if bandwidth is None else bandwidth,
        ridge=ridge or 0.0,
        fit_intercept=intercept,
        solver=solver,
        tol=tol,
        max_iter=max_iter,
        dtype=dtype,
        memory=memory,
        device=device,
        verbose=sys.stderr.isatty(),
    )
    n, d = dataset.x_train.shape
    result: dict[str, Any] = {"task": chosen_task, "n_train": n, "n_features": d, "kernel": kernel}
    fields = {"data": f"{dataset.name}: {n:,} rows, {d:,} features", "task": f"{chosen_task}, because {why}"}
    if dataset.note:
        result["note"] = fields["note"] = dataset.note
    if dry_run:
        plan = model.plan(dataset.x_train, dataset.y_train)
        result |= asdict(plan)
        fields["plan"] = str(plan)
    else:
        result |= _fit_and_test(model, dataset, chosen_task)
        fields |= _describe(result)

    if as_json:
        print(json.dumps(result))
    else:
        print_fields(fields)


def _fit_and_test(model: Any, data: "Dataset", task: str) -> dict[str, Any]:
    started = time.perf_counter()
    model.fit(data.x_train, data.y_train)
    result = {"fit_seconds": time.perf_counter() - started, "ridge": model.ridge}
    for name in ("bandwidth", "solver", "n_iter", "residual", "converged", "jitter", "n_merged", "rkhs_norm"):
        result[name] = getattr(model, f"{name}_")
    result |= {"storage": model.plan_.storage, "dtype": model.plan_.dtype, "device": model.plan_.device}
    if data.x_test is not None:
        result["n_test"] = len(data.x_test)
        if task == "classification":
            result["test_error"] = 1 - model.score(data.x_test, data.y_test)
        else:
            errors = (model.predict(data.x_test) - data.y_test).ravel()
            result["test_rmse"] = math.hypot(*errors) / math.sqrt(len(errors))  # safe from overflow
    return result


def _describe(result: dict[str, Any]) -> dict[str, str]:
    templates = {
        "model": "{kernel} kernel, bandwidth {bandwidth:.4g}, ridge {ridge:g}",
        "merged": result["n_merged"] and "{n_merged:,} repeated row(s)",
        "solver": "{solver} in {dtype} on {device}, K {storage}, {n_iter} pass(es)",
        "jitter": result["jitter"] and "{jitter:.1e}",
        "residual": "{residual:.1e}" if result["converged"] else "{residual:.1e}, above the tolerance",
        "RKHS norm": "{rkhs_norm:.4g}",
        "fit time": "{fit_seconds:.1f} s",
        "test error": "test_error" in result and "{test_error:.2%} on {n_test:,} rows",
        "test rmse": "test_rmse" in result and "{test_rmse:.4g} on {n_test:,} rows",
    }
    return {label: template.format_map(result) for label, template in templates.items() if template}
