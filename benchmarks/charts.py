"""Draws the README's chart from the rows of docs/benchmarks.md."""

import re
from pathlib import Path

import matplotlib

matplotlib.use("svg")
matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "graphkey", "font.size": 9})
from matplotlib import pyplot  # noqa: E402

COLOURS = {"no cache": "#c8c8c8", "the runtime's own cache, warm": "#808080", "graphkey": "#2b7bba"}


def draw_programs(page, path):
    lines = Path(page).read_text(encoding="utf-8").splitlines()
    cells = ([cell.strip() for cell in line.split("|")[1:-1]] for line in lines)
    rows = [row for row in cells if len(row) == 7 and re.fullmatch(r"[\d.]+ s", row[1])]

    figure, axes = pyplot.subplots(figsize=(8, 0.6 + 0.5 * len(rows)), layout="constrained")
    for position, row in enumerate(rows):
        times = [cell and float(cell.split()[0]) for cell in row[1:4]]
        for at, (time, (name, colour)) in enumerate(zip(times, COLOURS.items(), strict=True)):
            if time:
                place, label = position + 0.27 * at - 0.27, name * (not position)
                axes.barh(place, time / times[0], 0.26, color=colour, label=label)
                axes.text(time / times[0] + 0.01, place, f"{time:g} s", va="center")
    axes.set_yticks(range(len(rows)), [row[0].replace("`", "") for row in rows])
    axes.set(xlim=(0, 1.15), xticks=[])
    axes.set_title("Whole programs, from launch to exit", loc="left", fontweight="bold")
    axes.invert_yaxis()
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    figure.legend(loc="outside lower center", ncols=3, frameon=False)
    figure.savefig(path, metadata={"Date": None, "Creator": None})
    pyplot.close(figure)
