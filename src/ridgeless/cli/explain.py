from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from ridgeless.cli import options
from ridgeless.cli.output import complain, print_fields, print_grid, print_json
from ridgeless.cli.suspects import note_row_numbers, print_frame
from ridgeless.errors import InputError, some

if TYPE_CHECKING:
    from ridgeless.cli.batches import Reader
    from ridgeless.inspection.importances import Importances
    from ridgeless.model.model import Model

_SHOWN_COLUMNS = 20
_EXPLAINED_ROWS = 10


@options.reads_data
def explain(
    model_file: options.ModelFile,
    reading: Any,
    data: Annotated[str | None, Argument(metavar="[DATA]", help="Rows, as for `predict`.")] = None,
    row: Annotated[
        list[int] | None, Option(metavar="N", help="Explain this row of DATA, by the file's own number. Repeat it.")
    ] = None,
    target: Annotated[
        str | None,
        Option("--target", "-t", metavar="COLUMN", help="If not as in training; for .npy, a file of targets."),
    ] = None,
    top: Annotated[int, Option(min=0, metavar="N", help="Name this many training rows for each row.")] = 5,
    memory: options.Memory = "auto",
    device: options.Device = "auto",
    as_json: options.AsJson = False,
) -> None:
    """Say which columns matter, or why a row got its prediction.

    Without --row, importances are measured on left-out training rows, or on DATA if it has targets. If it has none,
    its first ten rows are explained.

    \b
    Examples:
      ridgeless explain houses.safetensors
      ridgeless explain houses.safetensors new.csv --row 7
    """
    if data is None and (row or target):
        raise InputError("--row and --target refer to DATA. Give a file of rows after the model.")

    from ridgeless.cli.batches import Reader
    from ridgeless.inspection.importances import on_left_out_rows

    saved = options.open_model(model_file, memory, device)
    model = saved.model
    model.function.require_distances()
    reader = Reader(model.inputs, model.target, reading)
    if data is None:
        _show_importances(on_left_out_rows(model), model.target.loss.skill, as_json)
        return
    if not row and (target or reader.has_targets(data)):
        _show_importances(_importances_on(model, reader, data, target), model.target.loss.skill, as_json)
        return
    results = _explained(model, reader, data, row, top)
    if top and model.data is None:
        complain("note", "The model does not hold its training rows and targets, so none can be named.")
    elif top:
        note_row_numbers(saved)
    if as_json:
        print_json({"rows": results})
        return
    for place, result in enumerate(results):
        if place:
            print()
        _show_row(result, "probability" if model.target.calibrated else "score")


def _importances_on(model: "Model", reader: "Reader", data: str, target: str | None) -> "Importances":
    import numpy as np

    from ridgeless.inspection.importances import known_truth, on_given_rows
    from ridgeless.inspection.requirements import dense, require_narrow

    require_narrow(model)
    batches = list(reader.to_score(data, target))
    x = np.concatenate([dense(batch.x) for batch in batches])
    y = np.concatenate([batch.y for batch in batches])
    return on_given_rows(model, x, known_truth(model, y, len(x)))


def _explained(model: "Model", reader: "Reader", data: str, rows: list[int] | None, top: int) -> list[dict[str, Any]]:
    import numpy as np

    results: list[dict[str, Any]] = []
    ends: list[int] = []
    n_rows = 0
    for batch, numbers in reader.to_predict(data, None):
        ends += numbers[[0, -1]].tolist()
        n_rows += len(numbers)
        room = _EXPLAINED_ROWS - len(results)
        places = np.flatnonzero(np.isin(numbers, rows)) if rows else np.arange(len(numbers))[:room]
        if len(places):
            results += _explanations(model, batch.x[places], numbers[places].tolist(), top)
    if not rows and n_rows > _EXPLAINED_ROWS:
        complain("note", f"The first {_EXPLAINED_ROWS} rows are explained. --row chooses others.")
    missing = set(rows or ()) - {result["row"] for result in results}
    if missing:
        raise InputError(f"{data} has no row {min(missing)}. Its rows are numbered from {min(ends)} to {max(ends)}.")
    return results


def _explanations(model: "Model", x: Any, numbers: list[int], top: int) -> list[dict[str, Any]]:
    from ridgeless.inspection.explanation import explain_rows
    from ridgeless.inspection.suspects import as_in_file

    found = explain_rows(model, x, top=top)
    influences = None if found.influences is None else as_in_file(found.influences, model)
    results = []
    for query, number in enumerate(numbers):
        result = {"row": number, "prediction": found.prediction[query], "baseline": found.baseline[query]}
        if found.label is not None:
            result["label"] = model.target.spelled(found.label)[query]
        result["parts"] = found.parts.iloc[query].to_dict()
        result["influences"] = None
        if influences is not None:
            result["influences"] = influences[influences["query"] == query].drop(columns="query").to_dict("records")
        results.append(result)
    return results


def _show_row(result: dict[str, Any], unit: str) -> None:
    import pandas as pd

    value = f"{result['prediction']:,.6g}"
    print_fields(
        {
            "row": str(result["row"]),
            "prediction": f"{result['label']}, with {unit} {value}" if "label" in result else value,
            "baseline": f"{result['baseline']:,.6g}, the mean over training rows",
        }
    )
    parts = sorted(result["parts"].items(), key=lambda item: -abs(item[1]))
    rest = parts[_SHOWN_COLUMNS:]
    if rest:
        parts[_SHOWN_COLUMNS:] = [(f"({len(rest):,} others)", sum(part for _, part in rest))]
    print()
    print_grid([["column", "part"], *([name, f"{part:+,.6g}"] for name, part in parts)])
    if result["influences"]:
        print()
        print_frame(pd.DataFrame(result["influences"]).rename(columns={"row": "training row"}))


def _show_importances(found: "Importances", score: str, as_json: bool) -> None:
    if as_json:
        about = {"score": found.score, "n_tested": found.n_tested, "n_fitted": found.n_fitted}
        print_json(about | {"importances": found.table.to_dict("records")})
        return
    lines = [
        [name, f"{value:.4f} ± {error:.4f}", f"{share:.1%}" if share else "none", some([*map(str, others)], 4)]
        for name, value, error, share, others in found.table[:_SHOWN_COLUMNS].itertuples(index=False)
    ]
    header = ["column", "importance", "share"]
    if any(shared for *_, shared in lines):
        header.append("shared with")
    print_grid([header, *(line[: len(header)] for line in lines)])
    rows = f"left-out rows, by refits of up to {found.n_fitted:,}" if found.n_fitted else "of the given rows"
    print(f"\nAn importance is the fall in {score}, from {found.score:.4f}, when the column is shuffled.")
    print(f"It was measured on {found.n_tested:,} {rows}.")
    if len(found.table) > _SHOWN_COLUMNS:
        print(f"--json has all {len(found.table):,} columns.")
