"""Draw an experiment's charts, as one PNG for each panel or as one figure of them all."""

import io
import math
from collections.abc import Iterator
from itertools import cycle
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure, SubFigure
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

from ridgeless.errors import InputError
from ridgeless.lab.experiment import Chart, Experiment
from ridgeless.lab.tidy import at_largest_n, groups, select
from ridgeless.lab.wording import is_share, label

# One colour for each kernel throughout. Other models take theirs from the list, in their order in a panel.
_COLOURS = {"laplace": "#0072b2", "gaussian": "#d55e00", "matern32": "#56b4e9", "matern52": "#e69f00", "ntk": "#009e73"}
_OTHER_COLOURS = ["#8e44ad", "#cc79a7", "#7a5c2e", "#222222"]
_DASHES: list[Any] = ["-", "--", ":", "-.", (0, (6, 1, 1, 1, 1, 1))]
_GREY = "#888888"
_WIDTH = 4.4
_HEIGHT = 3.7
_PANELS_ACROSS = 3

Panel = tuple[Chart, str, pd.DataFrame]


class _NotebookFigure(Figure):
    """A figure that Jupyter shows without pyplot, which would keep it alive and show it twice."""

    def _repr_png_(self) -> bytes:
        image = io.BytesIO()
        self.savefig(image, format="png")
        return image.getvalue()


def draw(experiment: Experiment, table: pd.DataFrame, folder: Path) -> Iterator[dict[str, str]]:
    """Write the panels to `folder`, in place of this experiment's earlier ones, and describe each."""
    folder.mkdir(exist_ok=True)
    for old in folder.glob(f"{experiment.id}-[0-9]*.png"):
        old.unlink()
    for number, (chart, title, rows) in enumerate(_panels(experiment, table), 1):
        figure = Figure(figsize=(_WIDTH, _HEIGHT), layout="constrained")
        _draw_panel(figure, chart, title, rows)
        name = f"{experiment.id}-{number:02}.png"
        figure.savefig(folder / name, dpi=170)
        yield {"file": name, "description": f"{label(chart.y, rows)} against {label(chart.x, rows)}: {title}"}


def draw_together(experiment: Experiment, table: pd.DataFrame) -> Figure:
    panels = list(_panels(experiment, table))
    if not panels:
        raise InputError(f"The table has no rows that a chart of {experiment.id} shows.")
    across = 2 if len(panels) == 4 else min(len(panels), _PANELS_ACROSS)
    down = math.ceil(len(panels) / across)
    figure = _NotebookFigure(figsize=(_WIDTH * across, _HEIGHT * down), layout="constrained")
    for place, panel in zip(figure.subfigures(down, across, squeeze=False).flat, panels, strict=False):
        _draw_panel(place, *panel)
    return figure


def _panels(experiment: Experiment, table: pd.DataFrame) -> Iterator[Panel]:
    conditions = experiment.conditions(table)
    for chart in experiment.charts:
        rows = select(table, chart.where).dropna(subset=chart.y)
        if chart.x == "bandwidth":
            if chart.x not in conditions:
                continue
            rows = rows if "n" in conditions else at_largest_n(rows)
        for names, part in groups(rows, [*chart.by, *(column for column in conditions if column != chart.x)]):
            yield chart, ", ".join(names), part


def _draw_panel(figure: Figure | SubFigure, chart: Chart, title: str, rows: pd.DataFrame) -> None:
    axes = figure.subplots()
    draw_series = _draw_bars if _is_text(rows[chart.x]) else _draw_lines
    entries = draw_series(axes, chart, rows)
    _style_axes(axes, chart, rows)
    axes.set_title(title if len(title) < 50 else f"…{title[-48:]}", fontsize=10, parse_math=False)
    labels = [entry.get_label().lstrip("_")[:24] for entry in entries]
    legend = figure.legend(entries, labels, loc="outside lower center", ncols=3, frameon=False, fontsize=8)
    for text in legend.get_texts():
        text.set_parse_math(False)


def _is_text(column: pd.Series) -> bool:
    return isinstance(column.iloc[0], str)


def _colours(rows: pd.DataFrame) -> dict[str, str]:
    others = cycle(_OTHER_COLOURS)
    return {model: _COLOURS.get(model) or next(others) for model in rows["model"].unique()}


def _draw_bars(axes: Axes, chart: Chart, rows: pd.DataFrame) -> list[Any]:
    """Draw a group of bars for each value of x, and return the legend's entries."""
    names = list(rows[chart.x].unique())
    colours = _colours(rows)
    width = 0.8 / len(colours)
    for position, (model, colour) in enumerate(colours.items()):
        heights = rows[rows["model"] == model].groupby(chart.x)[chart.y].mean().reindex(names).astype(float)
        axes.bar(np.arange(len(names)) + (position + 0.5) * width - 0.4, heights, width, color=colour, label=model)
    slant: dict[str, Any] = {"rotation": 25, "ha": "right"} if len(names) > 2 else {}
    axes.set_xticks(range(len(names)), [name[-24:] for name in names], parse_math=False, **slant)
    return list(axes.containers)


def _draw_lines(axes: Axes, chart: Chart, rows: pd.DataFrame) -> list[Any]:
    """Draw the mean over the seeds as a line and their range as a band, and return the legend's entries."""
    colours = _colours(rows)
    legend = [Line2D([], [], color=colour, label=model) for model, colour in colours.items()]
    for (names, styled), dash in zip(groups(rows, (chart.style,) if chart.style else ()), cycle(_DASHES)):
        legend += [Line2D([], [], color="black", linestyle=dash, linewidth=1, label=name) for name in names]
        for model, line in styled.groupby("model", sort=False):
            spread = line.groupby(chart.x)[chart.y].agg(["mean", "min", "max"]).astype(float)
            marker = "o" if len(spread) < 25 else ""
            axes.plot(spread["mean"], color=colours[model], linestyle=dash, marker=marker, markersize=3.5)
            axes.fill_between(spread.index, spread["min"], spread["max"], color=colours[model], alpha=0.15, lw=0)
            if chart.reference and line[chart.reference].notna().any():
                known = line.dropna(subset=chart.reference)
                # A reference that differs between the models takes each one's colour.
                shared = styled.groupby(chart.x)[chart.reference].nunique().max() <= 1
                reference = known.groupby(chart.x)[chart.reference].mean().astype(float)
                colour = _GREY if shared else colours[model]
                axes.plot(reference, color=colour, linestyle=dash, linewidth=3.5, alpha=0.3, zorder=1)
    if chart.reference and rows[chart.reference].notna().any():
        legend.append(Line2D([], [], color=_GREY, linewidth=3.5, alpha=0.5, label=label(chart.reference, rows)))
    return legend


def _percent_tick(value: float, position: int) -> str:
    return f"{100 * value:g}%"


def _number_tick(value: float, position: int) -> str:
    return f"{value:,g}"


def _style_axes(axes: Axes, chart: Chart, rows: pd.DataFrame) -> None:
    for name, column, axis in (("x", chart.x, axes.xaxis), ("y", chart.y, axes.yaxis)):
        axis.set_label_text(label(column, rows))
        if _is_text(rows[column]):
            continue
        values = rows[column].to_numpy(float)
        positive = values[np.isfinite(values) & (values > 0)]
        if name in chart.log and len(positive):
            if name == "x" and (values == 0).any():  # a ridge of 0 keeps its place on the axis
                axes.set_xscale("symlog", linthresh=positive.min())
                axes.set_xlim(left=-positive.min() / 3)
            else:
                axes.set(**{f"{name}scale": "log"})
                if _is_text(rows[chart.x]):  # bars start well below the least of them
                    axes.set_ylim(bottom=positive.min() / 3)
                if positive.max() < 50 * positive.min():
                    axis.set_major_locator(LogLocator(subs=(1, 2, 5)))
            axis.set_minor_formatter(NullFormatter())
        axis.set_major_formatter(FuncFormatter(_percent_tick if is_share(column) else _number_tick))
    axes.grid(alpha=0.25)
    axes.spines[["top", "right"]].set_visible(False)
