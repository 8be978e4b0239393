"""The lines under a diff's verdict, for the terminal and the page alike."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from graphkey._tools.diff.running import Runs

_MOST_LISTED = 8


def summary_lines(
    proved: bool,
    shared: float,
    weights: dict[str, float],
    form: str | None,
    interface: list[str],
    operators: dict[str, tuple[int, int]],
    runs: Runs | None,
) -> list[tuple[str, str]]:
    lines = []
    if proved:
        lines.append(("equivalence", "holds: they are proved to give the same outputs"))
    if runs:
        lines.append(("outputs", _outputs(runs)))
    if runs and runs.first_difference:
        lines.append(("first differ at", runs.first_difference))
    ways = [f"{_percent(share)} {how}" for how, share in weights.items() if how != "same"]
    text = f"{_percent(shared)} of the first model's are in the second"
    text = text + (f" ({', '.join(ways)})" if ways else "") if weights or not shared else "none"
    lines.append(("weights", "; ".join(filter(None, [text, form]))))
    lines.append(("interface", _listed(interface, "; ") or "the same"))
    nodes = [sum(counts[side] for counts in operators.values()) for side in (0, 1)]
    changed = [f"{name} {a:,} -> {b:,}" for name, (a, b) in operators.items() if a != b]
    totals = f"{nodes[0]:,} -> {nodes[1]:,} nodes: {_listed(changed, ', ')}"
    return [*lines, ("operators", totals if changed else f"the same counts, {nodes[0]:,} in all")]


def _outputs(runs: Runs) -> str:
    gap = "" if runs.max_difference is None else f"{runs.max_difference:.3g}"
    if runs.outputs_agree:
        within = f", to within {gap}" if runs.max_difference else ""
        return f"agree on {runs.inputs} inputs{within}. This is evidence, not proof"
    doubt = ". They draw random numbers, so this proves nothing" if runs.random else ""
    return f"differ on {runs.inputs} inputs{f', by up to {gap}' if gap else ''}{doubt}"


def _percent(share: float) -> str:
    """Never rounded to all or to none."""
    return "under 0.1%" if 0 < share < 0.001 else f"{math.floor(share * 1000 + 1e-6) / 10:g}%"


def _listed(items: list[str], separator: str) -> str:
    more = [f"and {len(items) - _MOST_LISTED} more"] if len(items) > _MOST_LISTED else []
    return separator.join(items[:_MOST_LISTED] + more)
