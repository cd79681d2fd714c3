from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from ridgeless.cli import options
from ridgeless.cli.output import complain
from ridgeless.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

    from ridgeless.cli.batches import Batch
    from ridgeless.model.model import Model


@options.reads_data
def predict(
    model_file: options.ModelFile,
    data: options.Data,
    reading: Any,
    output: Annotated[
        str | None, Option("--output", "-o", metavar="FILE", help="A .csv, .tsv, .xlsx or .parquet file to write.")
    ] = None,
    probabilities: Annotated[bool, Option("--probabilities", help="Add each class's probability.")] = False,
    interval: Annotated[
        float | None, Option(metavar="COVERAGE", help="Add bounds that hold this share of targets, such as 0.9.")
    ] = None,
    novelty: Annotated[bool, Option("--novelty", help="Add how unusual each row is, from 0 to 1.")] = False,
    copy: Annotated[list[str] | None, options.columns("Add this column of DATA, or all.")] = None,
    memory: options.Memory = "auto",
    device: options.Device = "auto",
) -> None:
    """Predict each row of a file, in order.

    Columns are found by name. Without -o, the result is CSV on standard output.

    \b
    Examples:
      ridgeless predict houses.safetensors new.csv -o priced.csv
      ridgeless predict houses.safetensors new.xlsx --interval 0.9 --copy address
      ridgeless predict penguins.safetensors - --probabilities < new.csv
    """
    from ridgeless.files.results import check_results_path, write_table

    check_results_path(output, [model_file, data])
    if interval is not None and not 0 < interval < 1:
        raise InputError(f"--interval must be between 0 and 1, such as 0.9; got {interval:g}.")

    from ridgeless.cli.batches import Reader
    from ridgeless.inspection.novelty import Territory
    from ridgeless.inspection.outsiders import Outsiders

    saved = options.open_model(model_file, memory, device)
    model = saved.model
    if probabilities and not model.target.calibrated:
        raise _not_offered("--probabilities", "classification", model_file, saved.estimator.kind)
    if interval and not model.has_intervals:
        raise _not_offered("--interval", "regression", model_file, saved.estimator.kind)
    # A table's notes come from its columns' summaries, which an array lacks.
    seeks_outsiders = novelty or (model.inputs.encoding is None and model.function.has_distances)
    outsiders = Outsiders(Territory(model)) if seeks_outsiders else None

    def results(batch: "Batch", numbers: Any) -> "pd.DataFrame":
        columns = _columns(model, batch.x, probabilities, interval)
        if outsiders:
            outsiders.look(batch.x, numbers)
        if outsiders and novelty:
            columns["novelty"] = outsiders.territory.novelty(batch.x)
        return _with_copied(columns, batch)

    batches = Reader(model.inputs, model.target, reading).to_predict(data, copy)
    write_table((results(batch, numbers) for batch, numbers in batches), output)
    for note in outsiders.notes() if outsiders else ():
        complain("note", note)


def _not_offered(option: str, task: str, model_file: Path, estimator: str) -> InputError:
    return InputError(
        f"{option} needs a {task} model that was tuned, and {model_file} holds a {estimator} that is not one. "
        "Leave the option out, or fit again without fixing both --bandwidth and --ridge."
    )


def _columns(model: "Model", x: Any, probabilities: bool, coverage: float | None) -> dict[str, Any]:
    from ridgeless.model.target import Classes

    target = model.target
    columns = _numbered("prediction", target.spelled(model.predict(x)))
    if probabilities and isinstance(target, Classes):
        columns |= {f"probability_{name}": own for name, own in zip(target.names, model.outputs(x).T, strict=True)}
    elif probabilities:
        columns |= _numbered("probability", model.outputs(x))
    if coverage:
        bounds = model.intervals(x, coverage)
        columns |= _numbered("lower", bounds[..., 0]) | _numbered("upper", bounds[..., 1])
    return columns


def _with_copied(columns: dict[str, Any], batch: "Batch") -> "pd.DataFrame":
    import pandas as pd

    for name, column in batch.copied.items():
        while name in columns:
            name = f"input_{name}"
        columns[name] = column.reset_index(drop=True)
    return pd.DataFrame(columns)


def _numbered(name: str, values: Any) -> dict[str, Any]:
    """With several targets, the columns are name, name_2, name_3 and so on."""
    columns = values.reshape(len(values), -1).T
    return {f"{name}_{place}" if place > 1 else name: column for place, column in enumerate(columns, 1)}
