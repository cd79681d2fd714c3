from itertools import starmap
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from ridgeless.cli import options
from ridgeless.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

    from ridgeless.cli.batches import Batch
    from ridgeless.storage.files import Parts


@options.reads_data
def predict(
    model: options.Model,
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

    check_results_path(output, [model, data])
    if interval is not None and not 0 < interval < 1:
        raise InputError(f"--interval must be between 0 and 1, such as 0.9; got {interval:g}.")

    from ridgeless.cli.batches import Reader
    from ridgeless.cli.subjects import Outsiders, numbered, subject_of_parts
    from ridgeless.fitting.settings import is_precomputed
    from ridgeless.inspection.methods import Inspectable
    from ridgeless.inspection.novelty import Territory

    parts = options.open_model(model, memory, device)
    for option, wanted, method, task in (
        ("--probabilities", probabilities, "predict_proba", "classification"),
        ("--interval", interval, "predict_interval", "regression"),
    ):
        if wanted and not hasattr(parts.estimator, method):
            raise InputError(
                f"{option} needs a {task} model that was tuned, and {model} holds a {type(parts.estimator).__name__}. "
                "Leave the option out, or fit again without fixing both --bandwidth and --ridge."
            )
    watched = novelty or (isinstance(parts.estimator, Inspectable) and not is_precomputed(parts.estimator))
    outsiders = Outsiders(Territory(subject_of_parts(parts))) if watched else None

    def results(batch: "Batch", numbers: Any) -> "pd.DataFrame":
        columns = _columns(parts, x := parts.encode(batch.x), probabilities, interval)
        if outsiders:
            outsiders.look(features := outsiders.territory.subject.encode(x), numbers)
            columns |= {"novelty": outsiders.territory.novelty(features)} if novelty else {}
        return _with_copied(columns, batch)

    write_table(starmap(results, numbered(Reader.of(parts, reading).to_predict(data, copy))), output)
    if outsiders:
        outsiders.note()


def _columns(model: "Parts", x: Any, probabilities: bool, coverage: float | None) -> dict[str, Any]:
    from ridgeless.cli.scores import class_names, predictions

    columns = _numbered("prediction", found := predictions(model, x))
    if probabilities:
        chances = model.estimator.predict_proba(x)
        names = (f"probability_{name}" for name in class_names(model))
        columns |= _numbered("probability", chances) if found.ndim == 2 else dict(zip(names, chances.T, strict=True))
    if coverage:
        bounds = model.estimator.predict_interval(x, coverage)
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
