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
from matplotlib.ticker import FuncFormatter, LogLocator, NullLocator

from ridgeless.errors import InputError
from ridgeless.lab.experiment import Chart, Experiment
from ridgeless.lab.tidy import at_largest_n, groups, select
from ridgeless.lab.wording import is_relative_mse, is_share, label

# One colour for each kernel throughout. Other models take theirs from the list, in their order in a panel.
COLOURS = {"laplace": "#0072b2", "gaussian": "#d55e00", "matern32": "#56b4e9", "matern52": "#e69f00", "ntk": "#009e73"}
_OTHER_COLOURS = ["#8e44ad", "#cc79a7", "#7a5c2e", "#222222"]
_DASHES: list[Any] = ["-", "--", ":", "-.", (0, (6, 1, 1, 1, 1, 1))]
GREY = "#888888"
DOTS_PER_INCH = 170
_WIDTH = 4.4
_HEIGHT = 3.7
_PANELS_ACROSS = 3
_LEGEND_COLUMNS = 3
# Margins in inches. Fixed ones halve the time of a panel, which a layout engine would draw twice.
_LEFT = 0.85
_RIGHT = 0.15
_TOP = 0.3
_BELOW_AXES = 0.65
_Y_LABEL = 0.2
_LEGEND_LINE = 0.17
_SLANTED_NAMES = 0.45
# Values that pass 2, and so are no shares, get a logarithmic axis if they vary by this factor.
_WIDE_RANGE = 30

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
        figure = Figure(figsize=(_WIDTH, _HEIGHT))
        _draw_panel(figure, chart, title, rows)
        name = f"{experiment.id}-{number:02}.png"
        figure.savefig(folder / name, dpi=DOTS_PER_INCH)
        yield {"file": name, "description": f"{label(chart.y, rows)} against {label(chart.x, rows)}: {title}"}


def draw_together(experiment: Experiment, table: pd.DataFrame) -> Figure:
    panels = list(_panels(experiment, table))
    if not panels:
        raise InputError(f"The table has no rows that a chart of {experiment.id} shows.")
    across = 2 if len(panels) == 4 else min(len(panels), _PANELS_ACROSS)
    down = math.ceil(len(panels) / across)
    figure = _NotebookFigure(figsize=(_WIDTH * across, _HEIGHT * down))
    for place, panel in zip(figure.subfigures(down, across, squeeze=False).flat, panels, strict=False):
        _draw_panel(place, *panel)
    return figure


def _panels(experiment: Experiment, table: pd.DataFrame) -> Iterator[Panel]:
    table = experiment.completed(table)
    conditions = experiment.conditions(table)
    for chart in experiment.charts:
        rows = select(table, chart.where).dropna(subset=chart.y)
        if chart.x == "bandwidth" and chart.x not in conditions:
            continue
        if (chart.largest_n or chart.x == "bandwidth") and "n" not in conditions:
            rows = at_largest_n(rows)
        for names, part in groups(rows, [*chart.by, *(column for column in conditions if column != chart.x)]):
            yield chart, ", ".join(names), part


def _draw_panel(figure: Figure | SubFigure, chart: Chart, title: str, rows: pd.DataFrame) -> None:
    axes = figure.subplots()
    draw_series = _draw_bars if _is_text(rows[chart.x]) else _draw_lines
    entries = draw_series(axes, chart, rows)
    _style_axes(axes, chart, rows)
    axes.set_title(title if len(title) < 50 else f"…{title[-48:]}", fontsize=10, y=1, parse_math=False)
    labels = [entry.get_label().lstrip("_")[:24] for entry in entries]
    legend = figure.legend(entries, labels, loc="lower center", ncols=_LEGEND_COLUMNS, frameon=False, fontsize=8)
    for text in legend.get_texts():
        text.set_parse_math(False)
    bottom = _BELOW_AXES + _LEGEND_LINE * math.ceil(len(entries) / _LEGEND_COLUMNS)
    bottom += _SLANTED_NAMES if _is_slanted(rows[chart.x]) else 0
    bottom = min(bottom, _HEIGHT / 2)
    axes.set_position((_LEFT / _WIDTH, bottom / _HEIGHT, 1 - (_LEFT + _RIGHT) / _WIDTH, 1 - (bottom + _TOP) / _HEIGHT))


def _is_text(column: pd.Series) -> bool:
    return isinstance(column.iloc[0], str)


def _is_slanted(column: pd.Series) -> bool:
    return _is_text(column) and column.nunique() > 2


def _colours(rows: pd.DataFrame) -> dict[str, str]:
    others = cycle(_OTHER_COLOURS)
    return {model: COLOURS.get(model) or next(others) for model in rows["model"].unique()}


def _draw_bars(axes: Axes, chart: Chart, rows: pd.DataFrame) -> list[Any]:
    """Draw a group of bars for each value of x, and return the legend's entries."""
    names = list(rows[chart.x].unique())
    colours = _colours(rows)
    width = 0.8 / len(colours)
    for position, (model, colour) in enumerate(colours.items()):
        heights = rows[rows["model"] == model].groupby(chart.x)[chart.y].mean().reindex(names).astype(float)
        axes.bar(np.arange(len(names)) + (position + 0.5) * width - 0.4, heights, width, color=colour, label=model)
    slant: dict[str, Any] = {"rotation": 25, "ha": "right"} if _is_slanted(rows[chart.x]) else {}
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
            if line["seed"].nunique() > 1:
                axes.fill_between(spread.index, spread["min"], spread["max"], color=colours[model], alpha=0.15, lw=0)
            if chart.reference and line[chart.reference].notna().any():
                known = line.dropna(subset=chart.reference)
                # A reference that differs between the models takes each one's colour.
                shared = styled.groupby(chart.x)[chart.reference].nunique().max() <= 1
                reference = known.groupby(chart.x)[chart.reference].mean().astype(float)
                colour = GREY if shared else colours[model]
                axes.plot(reference, color=colour, linestyle=dash, linewidth=3.5, alpha=0.3, zorder=1)
                if chart.trusted:
                    doubtful = reference[~known.groupby(chart.x)[chart.trusted].all()]
                    axes.plot(doubtful, "x", color=colour, markersize=7)
    if chart.reference and rows[chart.reference].notna().any():
        legend.append(Line2D([], [], color=GREY, linewidth=3.5, alpha=0.5, label=label(chart.reference, rows)))
    if chart.trusted and not rows[chart.trusted].all():
        legend.append(Line2D([], [], color=GREY, marker="x", linestyle="", label=f"not {chart.trusted}"))
    return legend


def _percent_tick(value: float, position: int) -> str:
    return f"{100 * value:g}%"


def _number_tick(value: float, position: int) -> str:
    return f"{value:,g}" if 1e-3 <= abs(value) < 1e5 or value == 0 else f"{value:.3g}"


def _style_axes(axes: Axes, chart: Chart, rows: pd.DataFrame) -> None:
    for name, column, axis in (("x", chart.x, axes.xaxis), ("y", chart.y, axes.yaxis)):
        axis.set_label_text(label(column, rows))
        if _is_text(rows[column]):
            continue
        values = rows[column].to_numpy(float)
        positive = values[np.isfinite(values) & (values > 0)]
        unbounded = name == "y" and len(positive) and positive.max() > max(2, _WIDE_RANGE * positive.min())
        if unbounded or (name in chart.log and len(positive)):
            if name == "x" and (values == 0).any():  # a ridge of 0 keeps its place on the axis
                axes.set_xscale("symlog", linthresh=positive.min())
                axes.set_xlim(left=-positive.min() / 3)
            else:
                axes.set(**{f"{name}scale": "log"})
                if _is_text(rows[chart.x]):  # bars start well below the least of them
                    axes.set_ylim(bottom=positive.min() / 3)
                if positive.max() < 50 * positive.min():
                    axis.set_major_locator(LogLocator(subs=(1, 2, 5)))
            axis.set_minor_locator(NullLocator())
        in_percent = is_share(column) and not is_relative_mse(column, rows)
        axis.set_major_formatter(FuncFormatter(_percent_tick if in_percent else _number_tick))
    axes.yaxis.set_label_coords((_Y_LABEL - _LEFT) / (_WIDTH - _LEFT - _RIGHT), 0.5)
    axes.grid(alpha=0.25)
    axes.spines[["top", "right"]].set_visible(False)
