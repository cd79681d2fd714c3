"""The command line. Commands import torch and scikit-learn only when they run, so `--help` is quick."""

import atexit
import gc
import io
import os
import sys
import traceback
import warnings
from collections.abc import Callable
from functools import cache
from typing import Annotated

import typer

import ridgeless
from ridgeless.cli import lab
from ridgeless.cli.compress import compress
from ridgeless.cli.demo import demo
from ridgeless.cli.doctor import doctor
from ridgeless.cli.evaluate import evaluate
from ridgeless.cli.explain import explain
from ridgeless.cli.export import export
from ridgeless.cli.fit import fit
from ridgeless.cli.inspect import inspect
from ridgeless.cli.output import complain, printable
from ridgeless.cli.predict import predict
from ridgeless.cli.report import report
from ridgeless.cli.suspects import suspects
from ridgeless.errors import InputError, NoSuchColumnError

_EXTRAS = {
    "sentence_transformers": "text",
    "jinja2": "lab",
    "matplotlib": "lab",
    "soundfile": "lab",
    "onnx": "onnx",
    "openpyxl": "tables",
    "pyarrow": "tables",
}

app = typer.Typer(
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
)
for command in (demo, fit, predict, evaluate, explain, suspects, report, inspect, compress, export, doctor):
    app.command()(command)
app.add_typer(lab.app, name="lab")


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"ridgeless {ridgeless.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    """Exact kernel machines: minimum-norm interpolation and kernel ridge.

    Set RIDGELESS_TRACEBACK=1 to see where an error arose.

    \b
    Examples:
      ridgeless fit houses.csv --target price -o houses.safetensors
      ridgeless predict houses.safetensors new.csv -o priced.csv
    """


def main(arguments: list[str] | None = None) -> None:
    if arguments is None:  # The process is the command's own.
        _spare_full_collections()
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # A terminal keeps its own encoding, but a file or a pipe gets UTF-8.
            stream.reconfigure(encoding=None if stream.isatty() else "utf-8", errors="backslashreplace")
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: complain("warning", message)
        try:
            try:
                _parser()(arguments, prog_name="ridgeless")
            finally:
                sys.stdout.flush()  # At exit, a failure would be printed.
        except BrokenPipeError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            sys.exit(1)
        except KeyboardInterrupt:
            sys.exit(130)
        except Exception as error:
            sys.exit(_report(error))


@cache
def _parser() -> Callable[..., object]:
    """Calling the app would build this from all the commands' signatures each time."""
    return typer.main.get_command(app)


def _spare_full_collections() -> None:
    """Each goes through all that the libraries have defined. There would be several as they load, and more at exit."""
    young, middle, _ = gc.get_threshold()
    gc.set_threshold(young, middle, 100)
    atexit.register(_spare_last_collection)


def _spare_last_collection() -> None:
    if not {"triton", "onnx"} & sys.modules.keys():  # Their bindings would report what is left as leaks.
        gc.freeze()


def _report(error: Exception) -> int:
    """Tell the user whose fault the error is, and return the exit status."""
    package = ""
    if isinstance(error, ModuleNotFoundError) and error.name:
        package = error.name.partition(".")[0]
    expected = package in _EXTRAS or isinstance(error, InputError | OSError | MemoryError)
    if not expected or os.environ.get("RIDGELESS_TRACEBACK", "0") not in ("", "0"):
        for line in "".join(traceback.format_exception(error)).splitlines():
            print(printable(line), file=sys.stderr)
    if not expected:
        complain("error", "This is a bug in ridgeless. Please report it, with the command and the lines above.")
    elif package:
        complain("error", f"This needs {package}. Install ridgeless with its extra: ridgeless[{_EXTRAS[package]}].")
    elif isinstance(error, NoSuchColumnError):
        complain("error", f"{error} If the names are in another row, give --header-row.")
    else:
        complain("error", str(error) or "The memory ran out. Use fewer rows, or give a lower --memory.")
    return 2 if expected else 1
