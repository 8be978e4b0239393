"""Draws the rows of docs/benchmarks.md, each given as its cells."""

import re

import matplotlib

matplotlib.use("svg")
matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "graphkey", "font.size": 9})
from matplotlib import pyplot  # noqa: E402

BLUE, ORANGE, GREY = "#2b7bba", "#d9730d", "#b4b4b4"
# For the README: a label, and the row's title and peer.
PROGRAMS = [
    ("torch.compile, new machine", "an unchanged program: torch.compile", "no cache"),
    (
        "torch.compile, its own cache warm",
        "an unchanged program: torch.compile",
        "Inductor's warm cache",
    ),
    ("piper-tts, one sentence", "an unchanged program: piper", "no cache"),
    ("onnxruntime, MiniLM", "whole process on a hit, MiniLM", "no cache"),
    ("fastembed, one sentence", "an unchanged program: fastembed", "no cache"),
    ("RapidOCR, one line", "an unchanged program: rapidocr", "no cache"),
    ("onnxruntime, a tiny model", "whole process on a hit, two nodes", "no cache"),
]
WORKERS = [
    ("int4, 96 layers", "private memory of four workers, int4", "no cache"),
    ("MiniLM, stored packed", "private memory of four workers, MiniLM, packed", "no cache"),
    ("MiniLM", "private memory of four workers, MiniLM", "no cache"),
]


def draw_ratios(rows, folder):
    figure, axes = pyplot.subplots(figsize=(12, 0.22 * len(rows) + 1), layout="constrained")
    for position, (*_, ratio, target, met) in enumerate(rows):
        axes.barh(
            position, float(ratio) - 1, left=1, color={"": GREY, "yes": BLUE}.get(met, ORANGE)
        )
        if target:
            axes.plot(float(target), position, "k|", markersize=11)
    labels = [
        f"{title} / {peers.partition(':')[0]}".replace("`", "") for title, _, peers, *_ in rows
    ]
    axes.set_yticks(range(len(rows)), labels)
    axes.set(xscale="log", ylim=(len(rows), -1))
    axes.set_xlabel("graphkey / best peer: lower is better\n| target; blue: met; orange: missed")
    axes.xaxis.set_major_formatter("{x:g}")
    axes.axvline(1, color="black", linewidth=0.6)
    axes.spines[["top", "right"]].set_visible(False)
    _save(figure, folder / "benchmarks.svg")


def draw_programs(rows, folder):
    found = {(title, peers.partition(":")[0]): (ours, peers) for title, ours, peers, *_ in rows}
    figure, (times, memory) = pyplot.subplots(
        2, figsize=(8, 3.9), layout="constrained", height_ratios=(len(PROGRAMS), len(WORKERS))
    )
    for axes, chosen, title, unit in (
        (times, PROGRAMS, "Whole program, from launch to exit", lambda ms: f"{ms / 1000:.2g} s"),
        (
            memory,
            WORKERS,
            "Private memory that a model adds to four workers",
            lambda mb: f"{mb:,.0f} MB",
        ),
    ):
        present = [
            (label, found[tuple(contest)]) for label, *contest in chosen if tuple(contest) in found
        ]
        for position, (_, (ours, peers)) in enumerate(present):
            cached, plain = _number(ours), _number(peers.partition(":")[2])
            axes.barh(position, 1, 0.8, color=GREY, label="without graphkey" * (not position))
            axes.barh(
                position, cached / plain, 0.45, color=BLUE, label="with a hit" * (not position)
            )
            axes.text(1.26, position, f"{unit(plain)} \u2192 {unit(cached)}", va="center")
        axes.set_yticks(range(len(present)), [label for label, _ in present])
        axes.set(xlim=(0, 1.6), xticks=[])
        axes.set_title(title, loc="left", fontsize=10, fontweight="bold")
        axes.invert_yaxis()
        axes.tick_params(length=0)
        axes.spines[:].set_visible(False)
    figure.legend(
        *times.get_legend_handles_labels(), loc="outside lower center", ncols=2, frameon=False
    )
    _save(figure, folder / "programs.svg")


def _number(cell):
    return float(re.search(r"[\d,.]+", cell)[0].replace(",", ""))


def _save(figure, path):
    figure.savefig(path, metadata={"Date": None, "Creator": None})
    pyplot.close(figure)
