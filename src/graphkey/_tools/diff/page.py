"""A diff as one HTML page with no script and nothing to fetch."""

from __future__ import annotations

import html
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from graphkey._base.errors import printable
from graphkey._graph.model import Node
from graphkey._tools.describe import shorten
from graphkey._tools.diff.findings import Finding
from graphkey._tools.diff.matching import Matching

_MAX_DRAWN, _MAX_LISTED, _MAX_NEIGHBOURS = 40, 2000, 4
_WIDTH, _HEIGHT, _GAP_X, _GAP_Y = 190, 44, 22, 38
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
"""


@dataclass(eq=False)
class _Box:
    """A node of either model, or a pair of them."""

    node: Node
    kind: str = ""
    numbers: list[int] = field(default_factory=list)
    sources: dict[_Box, str] = field(default_factory=dict)
    readers: list[_Box] = field(default_factory=list)


def page(
    names: tuple[str, str], verdict: str, findings: Sequence[Finding], matchings: Sequence[Matching]
) -> str:
    rows = "".join(
        f'<tr id="f{number}"><td>{number}<td><span class="{finding.kind}">{finding.kind}</span>'
        f"<td>{_text(finding.where)}<td>{_text(finding.message)}"
        for number, finding in enumerate(findings[:_MAX_LISTED], 1)
    )
    regions = "".join(f"<div>{_svg(region)}</div>" for region in _regions(findings, matchings))
    parts = [
        '<!DOCTYPE html><html lang="en"><meta charset="utf-8">'
        '<meta http-equiv="Content-Security-Policy" '
        "content=\"default-src 'none'; style-src 'unsafe-inline'\">"
        f"<title>graphkey diff</title><style>{_STYLE}</style>",
        f"<h1>{_text(verdict.capitalize())}</h1><p>{_text(names[0])} &rarr; {_text(names[1])}</p>",
    ]
    if regions:
        limit = f" (the first {_MAX_DRAWN} findings)" if len(findings) > _MAX_DRAWN else ""
        parts.append(f'<h2>Changed regions{limit}</h2><div class="regions">{regions}</div>')
    if rows:
        limit = (
            f", of which the first {_MAX_LISTED} are listed" if len(findings) > _MAX_LISTED else ""
        )
        parts.append(f"<h2>Findings: {len(findings)}{limit}</h2>")
        parts.append(f"<table><tr><th>#<th>Kind<th>Where<th>What{rows}</table>")
    return "\n".join(parts) + "\n</html>\n"


def _text(text: str) -> str:
    return html.escape(printable(text))


def _boxes(matchings: Sequence[Matching]) -> dict[Node, _Box]:
    boxes: dict[Node, _Box] = {}
    for matching in matchings:
        boxes |= {node: _Box(node) for node in matching.new.nodes}
        for node in matching.old.nodes:
            match = matching.forward.get(node)
            boxes[node] = boxes[match] if match else _Box(node)
    for matching in matchings:
        for side, only in ((matching.old, "removed"), (matching.new, "added")):
            for node in side.nodes:
                box = boxes[node]
                for source in dict.fromkeys(boxes[v.producer] for v in node.inputs if v.producer):
                    if source not in box.sources:
                        source.readers.append(box)
                    box.sources[source] = "" if source in box.sources else only
    return boxes


def _regions(findings: Sequence[Finding], matchings: Sequence[Matching]) -> list[list[_Box]]:
    """The changed nodes and their nearest neighbours, in connected groups."""
    boxes = _boxes(matchings)
    shown: dict[_Box, None] = {}
    for number, finding in enumerate(findings[:_MAX_DRAWN], 1):
        if node := finding._new or finding._old:
            box = boxes[node]
            box.kind = box.kind or finding.kind
            box.numbers.append(number)
            near = (*list(box.sources)[:_MAX_NEIGHBOURS], box, *box.readers[:_MAX_NEIGHBOURS])
            shown |= dict.fromkeys(near)
    regions = []
    while shown:
        region = [next(iter(shown))]
        del shown[region[0]]
        for box in region:
            for neighbour in (*box.sources, *box.readers):
                if neighbour in shown:
                    del shown[neighbour]
                    region.append(neighbour)
        regions.append(region)
    return regions


def _svg(region: list[_Box]) -> str:
    rank = dict.fromkeys(region, 0)
    edges = [(source, box) for box in region for source in box.sources if source in rank]
    # Bounded, as the two models together can have a cycle that neither has.
    for _ in region:
        late = [(source, box) for source, box in edges if rank[box] <= rank[source]]
        for source, box in late:
            rank[box] = max(rank[box], rank[source] + 1)
    rows: defaultdict[int, list[_Box]] = defaultdict(list)
    for box in region:
        rows[rank[box]].append(box)
    margin = 60
    width = max(map(len, rows.values())) * (_WIDTH + _GAP_X) + margin
    place: dict[_Box, tuple[float, float]] = {}
    for line, (_, row) in enumerate(sorted(rows.items())):
        left = (width - margin - len(row) * (_WIDTH + _GAP_X)) / 2 + _GAP_X / 2 + _WIDTH / 2
        for column, box in enumerate(row):
            place[box] = (left + column * (_WIDTH + _GAP_X), 14 + line * (_HEIGHT + _GAP_Y))

    height = len(rows) * (_HEIGHT + _GAP_Y) - _GAP_Y + 28
    parts = [
        f'<svg width="{width}" height="{height}" role="img"><marker id="tip" viewBox="0 0 8 8" '
        'refX="8" refY="4" markerWidth="6" markerHeight="6" orient="auto">'
        '<path d="M0 0L8 4L0 8z"/></marker>'
    ]
    for source, box in edges:
        (x1, y1), (x2, y2) = place[source], place[box]
        if y2 - y1 == _HEIGHT + _GAP_Y:
            curve = f"M{x1} {y1 + _HEIGHT}C{x1} {y2 - 14} {x2} {y1 + _HEIGHT + 14} {x2} {y2}"
        else:  # around the rows in between
            x1, x2, y1, y2 = x1 + _WIDTH / 2, x2 + _WIDTH / 2, y1 + _HEIGHT / 2, y2 + _HEIGHT / 2
            curve = f"M{x1} {y1}C{width} {y1} {width} {y2} {x2} {y2}"
        parts.append(f'<path class="{box.sources[source]}" d="{curve}" marker-end="url(#tip)"/>')
    for box, (x, y) in place.items():
        node = box.node
        name = node.name or next((value.name for value in node.outputs), "")
        title = shorten(str(node.operator), 18) + "".join(f" #{n}" for n in box.numbers[:2])
        link = f' href="#f{box.numbers[0]}"' if box.numbers else ""
        parts.append(
            f'<a class="{box.kind}"{link}><title>{_text(str(node))}</title>'
            f'<rect x="{x - _WIDTH / 2}" y="{y}" width="{_WIDTH}" height="{_HEIGHT}" rx="7"/>'
            f'<text x="{x}" y="{y + 18}">{_text(title)}</text>'
            f'<text x="{x}" y="{y + 34}">{_text(shorten(name[::-1], 28)[::-1])}</text></a>'
        )
    return "".join(parts) + "</svg>"
