"""Prints rows beside their targets, and writes the times of whole programs into the manual."""

import platform
import re
import statistics
from importlib import metadata
from pathlib import Path

from benchmarks.harness import Amount, in_child
from graphkey._base.resources import usable_cores

DOCS = Path(__file__).parents[1] / "docs"


def _cell(contender):
    if isinstance(contender, Amount):
        return f"{contender.size / 1e6:,.1f} MB"
    milliseconds = contender.median * 1000
    digits = 2 if milliseconds < 10 else 0
    text = f"{milliseconds:,.{digits}f} ms"
    if len(contender.seconds) > 1:
        low, _, high = statistics.quantiles(contender.seconds, method="inclusive")
        text += f" ±{100 * (high - low) / 2 / contender.median:.0f}%"
    return text + f", {contender.peak_bytes / 1e6:,.0f} MB" * bool(contender.peak_bytes)


def _ratio(ratio):
    return f"{ratio:.2f}" if ratio >= 0.095 else f"{ratio:.2g}"


def line(row):
    peers = "<br>".join(f"{peer.name}: {_cell(peer)}" for peer in row.peers)
    target = met = ""
    if row.most is not None:
        target, met = _ratio(row.most), "yes" if row.met else "**no**"
    return f"| {row.title} | {_cell(row.ours)} | {peers} | {_ratio(row.ratio)} | {target} | {met} |"


def start_line(start):
    ways = start.cold, start.own, start.local, start.fetched
    seconds = [
        each and float(f"{each.median:.2g}" if each.median < 1 else f"{each.median:.1f}")
        for each in ways
    ]
    cells = [f"{each} s" if each else "" for each in seconds]
    gains = [f"{each / seconds[2]:.1f}x" if each else "" for each in seconds[:2]]
    return f"| {' | '.join([start.title, *cells, *gains])} |"


def write(start):
    """Replaces the program's row, and draws the chart again."""
    page = (DOCS / "benchmarks.md").read_text(encoding="utf-8")
    page = re.sub(
        rf"(?m)^\| {re.escape(start.title)} \|.*", lambda _: start_line(start), page, count=1
    )
    page = re.sub(r"(?m)^Measured on .*", lambda _: _machine(), page)
    (DOCS / "benchmarks.md").write_text(page, encoding="utf-8")
    drawing = "import sys, benchmarks.charts as c; c.draw_programs(*sys.argv[1:])"
    in_child(drawing, DOCS / "benchmarks.md", DOCS / "programs.svg")


def _machine():
    cpu = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    packages = "torch transformers jax numba onnxruntime"
    versions = ", ".join(f"{name} {metadata.version(name)}" for name in packages.split())
    return (
        f"Measured on {usable_cores()} cores of {cpu[1] if cpu else platform.machine()}, "
        f"{platform.system()}, Python {platform.python_version()}, {versions}."
    )
