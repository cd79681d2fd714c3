from typing import Any

from ridgeless.cli import options
from ridgeless.cli.output import print_fields, print_json
from ridgeless.errors import some


def inspect(model_file: options.ModelFile, as_json: options.AsJson = False) -> None:
    """Describe a model: its columns, its settings and its fit.

    \b
    Examples:
      ridgeless inspect houses.safetensors
      ridgeless inspect houses.safetensors --json
    """
    from ridgeless.cli import wording
    from ridgeless.inspection import summary
    from ridgeless.kernels.combination import bracketed
    from ridgeless.model.target import Classes, Labels
    from ridgeless.storage.files import read_saved

    saved = read_saved(model_file)
    model = saved.model
    target = model.target
    n_rows, n_features = model.function.rows.shape
    steps = ["TableFeatures"] * (model.inputs.encoding is not None)
    steps += [type(scaler).__name__ for scaler in model.inputs.scalers]
    result: dict[str, Any] = {
        "estimator": saved.estimator.kind,
        "steps": steps,
        "ridgeless_version": saved.release,
        "task": "classification" if target.classifies else "regression",
        "target": target.name,
        "n_rows": n_rows,
        "n_features": n_features,
        "kernel": bracketed(saved.estimator.parameters.get("kernel") or "laplace"),
    }
    if isinstance(target, Classes | Labels):
        result["classes"] = target.names
    if model.validation is not None and model.validation.score is not None:
        result["left_out_score"] = model.validation.score.skill
    result |= summary.of_columns(model.inputs.encoding) | summary.of_fit(model) | summary.of_importances(model)
    if as_json:
        print_json(result)
        return
    held = "training rows" if result["exact"] or "n_cells" in result or "n_neighbors" in result else "centres"
    before = [] if saved.pipeline is None else steps
    fields = {
        "file": f"{model_file}, from ridgeless {saved.release}",
        "estimator": ", then ".join([*before, result["estimator"]]),
        "contains": f"{n_rows:,} {held} of {n_features:,} features",
        "target": target.name or "",
        "task": result["task"],
        "classes": some(result.get("classes", []), 20),
    }
    print_fields(fields | wording.of_columns(result) | wording.of_fit(result))
