"""The command line. Commands import torch and scikit-learn only when they run, so `--help` is quick."""

import sys
import warnings
from typing import Annotated

import typer

import ridgeless
from ridgeless.cli import lab
from ridgeless.cli.demo import demo
from ridgeless.cli.fit import fit
from ridgeless.cli.output import complain

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command()(demo)
app.command()(fit)
app.add_typer(lab.app, name="lab")


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"ridgeless {ridgeless.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    """Exact kernel machines: minimum-norm interpolation and kernel ridge."""


def main(arguments: list[str] | None = None) -> None:
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: complain("warning", message)
        try:
            app(arguments, prog_name="ridgeless")
        except ModuleNotFoundError as error:
            if error.name not in ("jinja2", "matplotlib", "pandas", "soundfile"):
                raise
            complain("error", f"This needs {error.name}. Install ridgeless with its extra: ridgeless[lab].")
            sys.exit(2)
        except (ValueError, OSError, MemoryError) as error:
            complain("error", error)
            sys.exit(2)
