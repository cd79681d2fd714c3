import json
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from ridgeless.cli import options
from ridgeless.cli.output import print_fields, print_json
from ridgeless.errors import some

_MOST_LINES = 40


def export(
    model_file: options.ModelFile,
    output: Annotated[Path, Option("--output", "-o", metavar="FILE", help="Write the ONNX file here.")],
    interval: Annotated[
        float | None, Option(metavar="COVERAGE", help="Add bounds that hold this share of targets, such as 0.9.")
    ] = None,
    as_json: options.AsJson = False,
) -> None:
    """Write a model as an ONNX file, which runs with neither torch nor ridgeless.

    \b
    Examples:
      ridgeless export houses.safetensors -o houses.onnx
      ridgeless export houses.safetensors --interval 0.9 -o houses.onnx
    """
    from ridgeless.atomic import check_output, is_stream

    check_output(output, [str(model_file)], "-o")

    from ridgeless.cli.holdings import holdings
    from ridgeless.engine.sizes import format_bytes
    from ridgeless.errors import InputError
    from ridgeless.storage.export.model import write_onnx
    from ridgeless.storage.files import read_saved

    if is_stream(output):
        raise InputError(f"{output} is a device or a pipe. Give -o the name of a file.")
    model = read_saved(model_file).model
    built = write_onnx(model, output, interval)
    metadata = {entry.key: entry.value for entry in built.metadata_props}
    inputs = [*map(_described, built.graph.input)]
    outputs = [*map(_described, built.graph.output)]
    classes = json.loads(metadata.get("classes", "[]"))
    rows = metadata["training_rows"]
    holds = holdings(model, rows)
    size = output.stat().st_size
    if as_json:
        described = {"inputs": inputs, "outputs": outputs, "classes": classes}
        print_json(described | {"training_rows": rows, "holds": holds, "bytes": size})
        return
    print_fields(
        {
            "inputs": _lines(inputs),
            "columns": some(json.loads(metadata.get("feature_names", "[]"))),
            "outputs": _lines(outputs),
            "classes": some([*map(str, classes)]),
            "privacy": f"The file holds {holds[0]}.",
            "holds": holds[1:],
            "saved": f"{output}, {format_bytes(size)}",
        }
    )


def _described(value: Any) -> dict[str, Any]:
    from onnx.helper import tensor_dtype_to_np_dtype

    tensor = value.type.tensor_type
    dtype = tensor_dtype_to_np_dtype(tensor.elem_type).name.replace("object", "string")
    shape = [axis.dim_param or axis.dim_value for axis in tensor.shape.dim]
    return {"name": value.name, "type": dtype, "shape": shape, "meaning": value.doc_string}


def _lines(values: list[dict[str, Any]]) -> list[str]:
    shown = values[:_MOST_LINES]
    more = len(values) - _MOST_LINES
    cells = [(x["name"], f"{x['type']} [{', '.join(map(str, x['shape']))}]", x["meaning"]) for x in shown]
    names, types, _ = (max(map(len, column)) for column in zip(*cells, strict=True))
    lines = [f"{name:<{names}}  {kind:<{types}}  {meaning}" for name, kind, meaning in cells]
    return [*lines, f"and {more:,} more, which --json lists" if more > 0 else ""]
