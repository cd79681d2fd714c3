from typing import Any

from ridgeless.cli import options
from ridgeless.cli.output import print_fields, print_json, some


def inspect(model: options.Model, as_json: options.AsJson = False) -> None:
    """Describe a model: its columns, its settings and its fit.

    \b
    Examples:
      ridgeless inspect houses.safetensors
      ridgeless inspect houses.safetensors --json
    """
    from sklearn.base import is_classifier

    from ridgeless.cli import summary
    from ridgeless.cli.scores import class_names
    from ridgeless.storage.files import read_parts

    parts = read_parts(model)
    estimator = parts.estimator
    classes = is_classifier(parts.estimator)
    rows, features = estimator.X_fit_.shape
    result: dict[str, Any] = {
        "estimator": type(estimator).__name__,
        "steps": [type(step).__name__ for step in parts.transformers],
        "ridgeless_version": parts.writer,
        "task": "classification" if classes else "regression",
        "target": parts.origin.target,
        "n_rows": rows,
        "n_features": features,
        "kernel": str(getattr(estimator, "kernel", "")),
    }
    result |= {"classes": class_names(parts)} if classes else {}
    result |= (
        {"left_out_score": estimator.left_out_score_} if len(getattr(estimator, "left_out_predictions_", ())) else {}
    )
    result |= summary.of_columns(parts.features) | summary.of_fit(parts)
    if as_json:
        print_json(result)
        return
    held = "training rows" if result["exact"] or "n_cells" in result else "centres"
    fields = {
        "file": f"{model}, from ridgeless {parts.writer}",
        "estimator": ", then ".join([*result["steps"], result["estimator"]]),
        "contains": f"{rows:,} {held} of {features:,} features",
        "target": parts.origin.target or "",
        "task": result["task"],
        "classes": some(result.get("classes", []), 20),
    }
    print_fields(fields | summary.describe_columns(result) | summary.describe_fit(result))
