from typing import TYPE_CHECKING, Annotated

from typer import Option

from ridgeless.cli import options
from ridgeless.cli.output import complain, print_grid, print_json

if TYPE_CHECKING:
    import pandas as pd

    from ridgeless.storage.saved import Saved

_SHOWN = 20


def suspects(
    model_file: options.ModelFile,
    output: Annotated[
        str | None, Option("--output", "-o", metavar="FILE", help="A .csv, .tsv, .xlsx or .parquet file to write.")
    ] = None,
    top: Annotated[
        int | None, Option(min=1, metavar="N", help=f"Rows to list. The default is {_SHOWN}, or all with -o or --json.")
    ] = None,
    memory: options.Memory = "auto",
    device: options.Device = "auto",
    as_json: options.AsJson = False,
) -> None:
    """List the training rows whose labels are likeliest wrong.

    Each label is compared with what the other rows predict. Rows have the training file's own numbers.

    \b
    Examples:
      ridgeless suspects penguins.safetensors
      ridgeless suspects embeddings.safetensors --top 500 -o to-check.csv
    """
    from ridgeless.files.results import check_results_path, write_table

    check_results_path(output, [model_file])

    from ridgeless.inspection.suspects import as_in_file, find_suspects

    saved = options.open_model(model_file, memory, device)
    found = as_in_file(find_suspects(saved.model), saved.model)
    note_row_numbers(saved)
    shown = found[: top or (None if output or as_json else _SHOWN)]
    if output:
        write_table([shown], output)
    if as_json:
        print_json({"n_rows": len(found), "suspects": shown.to_dict("records")})
    elif not output:
        print_frame(shown)
        print(f"\nThese are the {len(shown):,} most doubtful of {len(found):,} rows.", end=" ")
        has_classes = saved.model.target.kind == "classes"
        of_classes = "Above 0.5, a label is under half as likely as is usual for its class."
        print(of_classes if has_classes else "A score is the error over the usual one.")


def note_row_numbers(saved: "Saved") -> None:
    model = saved.model
    takes_table = saved.pipeline is None and model.inputs.encoding is not None
    if takes_table and model.data is not None and model.data.file_rows is None:
        complain("note", "The model does not hold its file's row numbers, so its training rows count from 0.")


def print_frame(frame: "pd.DataFrame") -> None:
    rows = frame.astype(object).itertuples(index=False)
    print_grid([list(frame), *([f"{cell:,.6g}" if isinstance(cell, float) else cell for cell in row] for row in rows)])
