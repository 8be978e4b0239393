"""A diff as one HTML page with nothing to fetch."""

from __future__ import annotations

import base64
import hashlib
import math
import re
from collections import Counter
from collections.abc import Sequence

from graphkey._tools.diff.findings import Finding
from graphkey._tools.diff.matching import Matching
from graphkey._tools.diff.ranking import by_layer, folded
from graphkey._tools.diff.regions import MAX_DRAWN, drawings, escaped

_MAX_LISTED, _MAX_LAYERS = 2000, 40
_KINDS = {
    "added": "only in the second model",
    "removed": "only in the first",
    "changed": "another operator, attribute or input",
    "weight": "other numbers",
    "interface": "an input or an output",
}
# The page's only script. Its policy allows this very text, so no name from a model can run.
_SEARCH = (
    "const words = this.value.toLowerCase().split(' '), rows = [...document.querySelectorAll("
    "'tr[id]')]; for (const row of rows) row.hidden = !words.every(word => "
    "row.textContent.toLowerCase().includes(word)); document.querySelector('output').value = "
    "rows.filter(row => !row.hidden).length + ' of ' + rows.length; "
    "for (const fold of document.querySelectorAll('details')) fold.open = this.value != ''"
)
_STYLE = """
body { font: 15px/1.45 system-ui, sans-serif; margin: 2em auto; max-width: 72em; padding: 0 1em;
       color: #1c2024; background: #fff }
h1 { font-size: 1.5em; margin-bottom: .2em } h2 { font-size: 1.1em; margin-top: 1.6em }
p { color: #555; overflow-wrap: anywhere } table { border-collapse: collapse; width: 100% }
td, th { text-align: left; padding: .35em .6em; border-top: 1px solid #ddd; vertical-align: top }
td:nth-child(n+3) { overflow-wrap: anywhere } tr:target { outline: 2px solid #2b6cb0 }
.regions { display: flex; flex-wrap: wrap; gap: 1em; align-items: flex-start }
.regions div { border: 1px solid #ddd; border-radius: 8px; overflow-x: auto; max-width: 100% }
span { padding: .1em .5em; border-radius: 4px; white-space: nowrap }
rect { fill: #f4f4f4; stroke: #999 } path { fill: none; stroke: #777; stroke-width: 1.3 }
marker path { fill: #777; stroke: none } text { text-anchor: middle; font-size: 13px }
text + text { font-size: 11px; fill: #555 }
span.added, .added rect { background: #c9f0d0; fill: #c9f0d0 }
span.removed, .removed rect { background: #fad0d0; fill: #fad0d0 }
span.changed, span.interface, .changed rect { background: #fde8ad; fill: #fde8ad }
span.weight, .weight rect { background: #d3e5fb; fill: #d3e5fb }
path.added { stroke: #23863a } path.removed { stroke: #c53030; stroke-dasharray: 5 3 }
.summary th, .layers th { font-weight: 600; white-space: nowrap; width: 1% }
.layers th { font-weight: 400 } .layers td, .layers th { border: 0; padding: .1em .6em .1em 0 }
.bar { display: flex; gap: .5em; align-items: center; white-space: nowrap; color: #555 }
.bar div { display: flex; height: 1em } .bar span { padding: 0; border-radius: 0; min-width: 2px }
.legend { line-height: 2 } .legend span { color: #1c2024 }
summary { margin: 1em 0; cursor: pointer }
input { font: inherit; padding: .3em .5em; width: 22em; max-width: 70%; margin: 0 .6em .8em 0 }
"""


def page(
    names: tuple[str, str],
    verdict: str,
    summary: Sequence[tuple[str, str]],
    findings: Sequence[Finding],
    matchings: Sequence[Matching],
) -> str:
    digest = base64.b64encode(hashlib.sha256(_SEARCH.encode()).digest()).decode()
    policy = "default-src 'none'; style-src 'unsafe-inline'; "
    policy += f"script-src 'unsafe-hashes' 'sha256-{digest}'"
    lines = "".join(f"<tr><th>{name.capitalize()}<td>{escaped(text)}" for name, text in summary)
    parts = [
        '<!DOCTYPE html><html lang="en"><meta charset="utf-8">'
        f'<meta http-equiv="Content-Security-Policy" content="{policy}">'
        '<meta name="viewport" content="width=device-width">'
        f"<title>graphkey diff</title><style>{_STYLE}</style>",
        f"<h1>{escaped(verdict.capitalize())}</h1>",
        f"<p>{escaped(names[0])} &rarr; {escaped(names[1])}</p>",
        f'<table class="summary">{lines}</table>',
    ]
    if findings:
        listed, minor = folded(findings)
        legend = " &nbsp; ".join(f"{_badge(kind)} {meaning}" for kind, meaning in _KINDS.items())
        parts += [f'<h2>Legend</h2><p class="legend">{legend}</p>', _chart(listed)]
        parts += [
            f"<h2>Findings: {len(findings):,}</h2>",
            '<input type="search" placeholder="Search by layer, operator or name" '
            f'aria-label="Search the findings" oninput="{escaped(_SEARCH)}"><output></output>',
            _table(listed, 1),
        ]
        number = len(listed) + 1
        for line, group in minor.items():
            parts.append(
                f"<details><summary>{escaped(line)}</summary>{_table(group, number)}</details>"
            )
            number += len(group)
        parts.append(_regions(listed, matchings))
    return "\n".join(parts) + "\n</html>\n"


def _badge(kind: str) -> str:
    return f'<span class="{kind}">{kind}</span>'


def _regions(findings: Sequence[Finding], matchings: Sequence[Matching]) -> str:
    limit = f" (the first {MAX_DRAWN} findings)" if len(findings) > MAX_DRAWN else ""
    boxes = "".join(f"<div>{region}</div>" for region in drawings(findings, matchings))
    return bool(boxes) * (
        f"<h2>Changed regions{limit}</h2><p>Grey nodes are unchanged neighbours. A green edge "
        f'is new, and a red, dashed one is gone.</p><div class="regions">{boxes}</div>'
    )


def _table(findings: Sequence[Finding], first: int) -> str:
    rows = "".join(
        f'<tr id="f{number}"><td>{number}<td>{_badge(each.kind)}<td>{escaped(each.layer or "")} '
        f"<td>{escaped(each.where)} <td>{escaped(each.message)}"
        for number, each in enumerate(findings[:_MAX_LISTED], first)
    )
    more = (
        f"<p>Only the first {_MAX_LISTED:,} are listed.</p>" if len(findings) > _MAX_LISTED else ""
    )
    return f"<table><tr><th>#<th>Kind<th>Layer<th>Where<th>What{rows}</table>{more}" if rows else ""


def _chart(findings: Sequence[Finding]) -> str:
    """For a fine-tune, how far each layer's weights moved. Otherwise, its findings by kind."""
    layers = by_layer(findings, _MAX_LAYERS)
    moved = all(finding.change and finding.change.get("relative") for finding in findings)
    sizes = {name: _movement(own) if moved else len(own) for name, own in layers.items()}
    largest, rows = max(sizes.values(), default=0) or 1, []
    shown = sorted(sizes, key=lambda name: -sizes[name])[:_MAX_LAYERS]
    for name in sorted(shown, key=lambda name: re.sub(r"\d+", lambda n: n[0].zfill(9), name)):
        kinds = Counter(finding.kind for finding in layers[name])
        bars = "".join(
            f'<span class="{kind}" style="flex: {count}" title="{count} {kind}"></span>'
            for kind, count in kinds.items()
        )
        rows.append(
            f'<tr><th>{escaped(name or "(no layer name)")}<td><div class="bar">'
            f'<div style="width: {85 * sizes[name] / largest:.1f}%">{bars}</div>'
            f"{f'{100 * sizes[name]:.3g}%' if moved else sizes[name]}</div>"
        )
    meaning = (
        "How far the changed weights moved, against their own size."
        if moved
        else "Its number of findings."
    )
    return (
        f'<h2>Change by layer</h2><p>{meaning}</p><table class="layers">{"".join(rows)}</table>'
        if rows
        else ""
    )


def _movement(findings: Sequence[Finding]) -> float:
    changes = [finding.change for finding in findings if finding.change]
    squares = sum(change["of"] * change["relative"] * change["relative"] for change in changes)
    return math.sqrt(squares / sum(change["of"] for change in changes))
