"""Plot time against rows from the results of `run.py`, with one panel for each problem and one line for each method.

python benchmarks/plot.py benchmarks/results/fit.jsonl --data mnist -o time.png
"""

import argparse
import json
from collections import defaultdict
from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, NullFormatter
from methods import METHODS
from PIL import Image

COLOURS = {method: f"C{i}" for i, method in enumerate(METHODS)}


def panels(results):
    """Return {title: {method: {rows: result}}}. A later result replaces an earlier one of the same case."""
    grouped = defaultdict(lambda: defaultdict(dict))
    for result in results:
        if "seconds" in result:
            title = "{data}, {kernel}, σ = {bandwidth:g}, ridge {ridge:g}\nresidual {tol:g}, {device}".format(**result)
            budgeted = result["method"] == "ridgeless" and result["memory"] != "auto"
            label = f"ridgeless in {result['memory']}" if budgeted else result["method"]
            grouped[title][label][result["rows"]] = result
    return grouped


def draw(grouped):
    figure = Figure(figsize=(1.8 + 3.8 * len(grouped), 3.8), layout="constrained")
    legend = {}
    for axes, (title, lines) in zip(figure.subplots(1, len(grouped), squeeze=False)[0], grouped.items(), strict=True):
        for label, results in lines.items():
            points = [results[rows] for rows in sorted(results)]
            colour = COLOURS[points[0]["method"]]
            style = {"color": colour, "linestyle": "-" if label in METHODS else "--"}
            [legend[label]] = axes.loglog([p["rows"] for p in points], [p["seconds"] for p in points], **style)
            for point in points:
                axes.plot(point["rows"], point["seconds"], "o" if point["status"] == "ok" else "x", color=colour)
                if point["status"] != "ok":
                    reached = "no answer" if point["residual"] == 1 else f"{point['residual']:.1g}"
                    at = (point["rows"], point["seconds"])
                    axes.annotate(reached, at, (-5, 4), textcoords="offset points", ha="right", size=7, color=colour)
        sizes = {round(rows, 2 - len(str(rows))) for results in lines.values() for rows in results}
        axes.set(title=title, xlabel="training rows", ylabel="seconds", xticks=sorted(sizes))
        axes.xaxis.set(major_formatter=EngFormatter(sep=""), minor_formatter=NullFormatter())
        axes.margins(0.1)
        axes.grid(alpha=0.3)
    legend["missed the residual"] = Line2D([], [], color="grey", marker="x", linestyle="")
    figure.legend(legend.values(), legend.keys(), loc="outside right center", frameon=False, fontsize=9)
    return figure


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("results", type=Path)
    parser.add_argument("--data", nargs="+", help="only these problems")
    parser.add_argument("--kernels", nargs="+", help="only these kernels")
    parser.add_argument("--output", "-o", type=Path, help="by default, a PNG beside the results")
    options = parser.parse_args(arguments)

    results = [json.loads(line) for line in options.results.read_text().splitlines()]
    for name, wanted in (("data", options.data), ("kernel", options.kernels)):
        results = [result for result in results if not wanted or result.get(name) in wanted]
    if not (grouped := panels(results)):
        parser.error(f"{options.results} has no timed fit to plot")
    output = options.output or options.results.with_suffix(".png")
    draw(grouped).savefig(output, format="png", dpi=100)
    # A palette makes the file about a third of the size.
    with Image.open(output) as image:
        small = image.convert("RGB").quantize(128, Image.Quantize.FASTOCTREE)
    small.save(output, format="png", optimize=True)
    print(f"Wrote {output}")


if __name__ == "__main__":
    main()
