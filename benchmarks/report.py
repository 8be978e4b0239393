"""Writes the rows into docs/benchmarks.md, and draws them."""

import platform
import re
import statistics
from importlib import metadata
from pathlib import Path

from graphkey._base.resources import usable_cores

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
    packages += " torch transformers"
    versions = ", ".join(f"{name} {metadata.version(name)}" for name in packages.split())
    machine = (
        f"Measured on {usable_cores()} cores of {cpu[1] if cpu else platform.machine()}, "
        f"{platform.system()}, Python {platform.python_version()}, {versions}."
    )
    _write_results([machine, "", HEADER, *map(line, rows), "", *(f"- {n}" for n in notes)])


def update(new_lines):
    """Replaces or adds these rows, and leaves the rest of the results as they are."""
    lines = _page()[1].splitlines()
    for new in new_lines:
        table = [at for at, old in enumerate(lines) if old.startswith("| ")]
        same = [at for at in table if _contest(lines[at]) == _contest(new)]
        lines[slice(same[0], same[0] + 1) if same else slice(table[-1] + 1, table[-1] + 1)] = [new]
    _write_results(lines)


def _cells(text):
    return [cell.strip() for cell in text.split("|")[1:-1]]


def _contest(text):
    title, _, peers, *_ = _cells(text)
    return title, peers.partition(":")[0]


def _page():
    text = (DOCS / "benchmarks.md").read_text(encoding="utf-8")
    before, start, rest = text.partition("<!-- results -->\n")
    results, end, after = rest.partition("<!-- end of results -->")
    return before + start, results, end + after


def _write_results(lines):
    before, _, after = _page()
    (DOCS / "benchmarks.md").write_text(before + "\n".join(lines) + "\n" + after, encoding="utf-8")
    rows = [text for text in lines if text.startswith("| ")][1:]
    _draw([text for text in rows if not text.startswith("| ten times")])


def _speed(text):
    """The inverse of a ratio or a target, from its cell."""
    number = float(match[0]) if (match := re.search(r"[\d.]+", text)) else 1
    return number if text.endswith("faster") else 1 / number


def _draw(rows):
    import matplotlib

    matplotlib.use("svg")
    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "graphkey", "font.size": 9})
    from matplotlib import pyplot

    figure, axes = pyplot.subplots(figsize=(12, 0.24 * len(rows) + 1), layout="constrained")
    for position, (*_, ratio, target, met) in enumerate(map(_cells, rows)):
        colour = {"": "#999999", "yes": "#2b7bba"}.get(met, "#d9730d")
        axes.barh(position, _speed(ratio) - 1, left=1, color=colour)
        if target:
            axes.plot(_speed(target), position, "k|", markersize=11)
    labels = [" / ".join(_contest(row)).replace("`", "") for row in rows]
    axes.set_yticks(range(len(rows)), labels)
    axes.set(xscale="log", ylim=(len(rows), -1))
    axes.set_xlabel("speed relative to the fastest peer\n| target; blue: met; orange: missed")
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.axvline(1, color="black", linewidth=0.6)
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(DOCS / "benchmarks.svg", metadata={"Date": None, "Creator": None})
