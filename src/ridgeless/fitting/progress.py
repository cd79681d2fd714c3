"""What a running fit shows: its state for a callback, and a progress bar."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

from ridgeless.fitting.rows import Array


@dataclass(frozen=True)
class FitState:
    """A fit after one of its passes.

    Attributes
    ----------
    n_iter : int
        Passes so far.
    residual : float
        The solver's running value. Only the fitted `residual_` is always verified.
    seconds : float
        Since the fit began.
    dual_coef, intercept
        As `dual_coef_` and `intercept_` would be.
    train_scores : ndarray
        The scores at the rows of `X_fit_`, from the running residual.
    scores : callable
        From an array of rows to this state's K(X, X_fit_) @ dual_coef + intercept, with any linear trend.
    """

    n_iter: int
    residual: float
    seconds: float
    dual_coef: Array = field(repr=False)
    intercept: Array | float = field(repr=False)
    train_scores: Array = field(repr=False)
    scores: Callable[[Any], Array] = field(repr=False)


@contextmanager
def status_line(visible: bool) -> Iterator[Callable[[str], None]]:
    """Show one passing line on standard error, for work of unknown length."""
    columns = TextColumn("{task.description}"), TimeElapsedColumn()
    console = Console(stderr=True, quiet=not visible)
    with Progress(*columns, console=console, transient=True, redirect_stdout=False, disable=not visible) as progress:
        task = progress.add_task("setting up", total=None)
        yield lambda text: progress.update(task, description=text)


@contextmanager
def progress_bar(tol: float, visible: bool) -> Iterator[Callable[[FitState], None]]:
    """Show a bar on standard error that fills as the residual falls from 1 to `tol`, on a log scale."""
    if not visible:
        yield lambda state: None
        return

    columns = TextColumn("{task.description}"), BarColumn(), TimeElapsedColumn()
    with Progress(*columns, console=Console(stderr=True), redirect_stdout=False) as progress:
        task = progress.add_task("setting up", total=None)

        def show(state: FitState) -> None:
            done = 1.0
            if not state.residual <= tol:
                done = math.log(min(state.residual, 1)) / math.log(min(tol, 0.5))
            text = f"pass {state.n_iter}, residual {state.residual:.1e}"
            progress.update(task, description=text, total=1, completed=done)

        yield show
