"""Writes the rows into docs/benchmarks.md, and draws them."""

import platform
import re
import statistics
from importlib import metadata
from pathlib import Path

from graphkey._base.digest import usable_cores

DOCS = Path(__file__).parents[1] / "docs"
HEADER = "| what | graphkey | peers | ratio | target | met |\n|---|---|---|---|---|---|"


def _cell(contender):
    low, _, high = statistics.quantiles(contender.seconds, method="inclusive")
    spread = 100 * (high - low) / 2 / contender.median
    milliseconds = contender.median * 1000
    digits = 2 if milliseconds < 10 else 0
    return f"{milliseconds:,.{digits}f} ms ±{spread:.0f}%, {contender.peak_bytes / 1e6:,.0f} MB"


def _times(ratio):
    return f"{1 / ratio:.{int(ratio > 0.1)}f}x faster" if ratio < 0.9 else f"{ratio:.2f}x"


def line(row):
    peers = "<br>".join(f"{peer.name}: {_cell(peer)}" for peer in row.peers)
    target = met = ""
    if row.most is not None:
        target = f"{1 / row.most:.3g}x faster" if row.most < 1 else f"within {row.most}x"
        target = "faster" if row.most == 1 else target
        met = "yes" if row.ratio <= row.most else "**no**"
    return f"| {row.title} | {_cell(row.ours)} | {peers} | {_times(row.ratio)} | {target} | {met} |"


def write(rows, notes):
    cpu = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    packages = "onnxruntime onnx openvino iree-base-compiler paddlepaddle onnxoptimizer onnxslim"
    versions = ", ".join(f"{name} {metadata.version(name)}" for name in packages.split())
    machine = (
        f"Measured on {usable_cores()} cores of {cpu[1] if cpu else platform.machine()}, "
        f"{platform.system()}, Python {platform.python_version()}, {versions}."
    )
    results = "\n".join([machine, "", HEADER, *map(line, rows), "", *(f"- {n}" for n in notes)])
    page = DOCS / "benchmarks.md"
    before, start, rest = page.read_text(encoding="utf-8").partition("<!-- results -->\n")
    after = rest[rest.index("<!-- end of results -->") :]
    page.write_text(f"{before}{start}{results}\n{after}", encoding="utf-8")
    _draw([row for row in rows if not row.title.startswith("ten times")])


def _draw(rows):
    import matplotlib

    matplotlib.use("svg")
    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "graphkey", "font.size": 9})
    from matplotlib import pyplot

    figure, axes = pyplot.subplots(figsize=(10, 0.24 * len(rows) + 1), layout="constrained")
    for position, row in enumerate(rows):
        colour = (
            "#999999" if row.most is None else "#2b7bba" if row.ratio <= row.most else "#d9730d"
        )
        axes.barh(position, 1 / row.ratio - 1, left=1, color=colour)
        if row.most:
            axes.plot(1 / row.most, position, "k|", markersize=11)
    axes.set_yticks(range(len(rows)), [f"{row.title} / {row.peer.name}" for row in rows])
    axes.set(xscale="log", ylim=(len(rows), -1))
    axes.set_xlabel("speed relative to the fastest peer\n| target; blue: met; orange: missed")
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.axvline(1, color="black", linewidth=0.6)
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(DOCS / "benchmarks.svg", metadata={"Date": None, "Creator": None})
