import math
from typing import Annotated, Any

from typer import Option

from ridgeless.cli import options
from ridgeless.cli.output import print_fields, print_grid, print_json

_LINES = {
    "n_test": ("rows", "{n_test:,}"),
    "test_loss": ("test loss", "{test_loss:,.6g}, as the {aim.measure}"),
    "baseline_loss": ("baseline loss", "{baseline_loss:,.6g}, for always the {aim.aim}"),
    "share_below": ("at or below", "{share_below:.1%} of targets lie at or below their prediction"),
    "threshold": ("threshold", "{threshold:.4g}, for {positive_class}"),
    "test_error": ("test error", "{test_error:.2%}"),
    "baseline_error": ("baseline error", "{baseline_error:.2%}, for always the commonest class"),
    "label_error": ("error by label", "{label_error:.2%}"),
    "accuracy": ("accuracy", "{accuracy:.2%}"),
    "balanced_accuracy": ("balanced accuracy", "{balanced_accuracy:.2%}"),
    "macro_f1": ("macro F1", "{macro_f1:.4f}"),
    "log_loss": ("log loss", "{log_loss:.4f}"),
    "baseline_log_loss": ("baseline log loss", "{baseline_log_loss:.4f}, for the classes' shares"),
    "roc_auc": ("ROC AUC", "{roc_auc:.4f}"),
    "average_precision": ("average precision", "{average_precision:.4f}, for the rarer class"),
    "test_rmse": ("test rmse", "{test_rmse:,.6g}"),
    "baseline_rmse": ("baseline rmse", "{baseline_rmse:,.6g}, for always the mean"),
    "mae": ("mean abs. error", "{mae:,.6g}"),
    "r2": ("R²", "{r2:.4f}"),
    "coverage": ("coverage", "{coverage:.1%} of targets lie in their 90% interval"),
}
_WIDEST_PRINTED_MATRIX = 30
_MOST_DRIFTED = 20


@options.reads_data
def evaluate(
    model_file: options.ModelFile,
    data: options.Data,
    reading: Any,
    target: Annotated[
        str | None,
        Option("--target", "-t", metavar="COLUMN", help="If not as in training; for .npy, a file of targets."),
    ] = None,
    memory: options.Memory = "auto",
    device: options.Device = "auto",
    as_json: options.AsJson = False,
) -> None:
    """Score a model on rows whose targets are known, and say which columns have drifted since training.

    Use rows that it was not fitted on: it can fit its own exactly.

    \b
    Examples:
      ridgeless evaluate houses.safetensors sold-later.csv
      ridgeless evaluate digits.safetensors digits --json
    """
    from ridgeless.cli.batches import Reader
    from ridgeless.cli.scores import evaluation

    model = options.open_model(model_file, memory, device).model
    reader = Reader(model.inputs, model.target, reading)
    result = evaluation(model, reader.to_score(data, target))
    for drift in reader.drifts:
        result["drift"] = drift.frame().to_dict("records")
    if as_json:
        print_json(result)
        return
    lines = (line for name, line in _LINES.items() if not math.isnan(result.get(name, math.nan)))
    fields = {label: line.format(**result, aim=model.target.loss) for label, line in lines}
    print_fields(fields | {"drift": _drifted(result["drift"]) if "drift" in result else []})
    if "confusion" in result:
        _print_classes(result)


def _drifted(findings: list[dict[str, Any]]) -> list[str]:
    drifted = sorted((one for one in findings if one["drifted"]), key=lambda one: -one["size"])
    lines = [f"{one['column']} {one['change']}" for one in drifted[:_MOST_DRIFTED]]
    if drifted[_MOST_DRIFTED:]:
        lines.append(f"and {len(drifted) - _MOST_DRIFTED:,} more, which --json lists")
    return lines or [f"none: all {len(findings):,} column(s) are as in training"]


def _print_classes(result: dict[str, Any]) -> None:
    names = result["classes"]
    confusion = result["confusion"]
    shares = [["-" if math.isnan(x) else f"{x:.3f}" for x in result[name]] for name in ("precision", "recall", "f1")]
    print()
    print_grid([["class", "rows", "precision", "recall", "F1"], *zip(names, confusion.sum(1), *shares, strict=True)])
    print()
    if len(names) > _WIDEST_PRINTED_MATRIX:
        print(f"The confusion matrix of {len(names):,} classes is too wide to print. --json has it.")
    else:
        print_grid([["true \\ predicted", *names], *([name, *row] for name, row in zip(names, confusion, strict=True))])
