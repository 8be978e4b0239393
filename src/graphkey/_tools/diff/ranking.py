"""Orders findings by how much they change, and says which layer each is in."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace

from graphkey._models.graph.model import ABSENT, Node, Value
from graphkey._models.onnx.layers import layer_of
from graphkey._tools.diff.findings import SWAPPED, Finding
from graphkey._tools.diff.matching import Matching

_READS_A_SHAPE = ("Shape", "Size")
_MOVES_NO_NUMBER = ("Flatten", "Identity", "Reshape", "Squeeze", "Unsqueeze")
# So few are the cause themselves, and nothing to look past.
_MOST_MINOR_LISTED = 3


def ranked(findings: Sequence[Finding], matchings: Sequence[Matching]) -> list[Finding]:
    """Interfaces, then nodes and weights by the weights that they touch, then shape plumbing."""
    plumbing: set[Node | None] = set()
    shapes: set[Value] = {ABSENT}
    for node in (n for each in matchings for side in (each.old, each.new) for n in side.nodes):
        known = (v in shapes or (v.tensor and v.tensor.dtype == "int64") for v in node.inputs)
        if node.operator.name in _READS_A_SHAPE or (node.inputs and all(known)):
            shapes.update(node.outputs)
            plumbing.add(node)
        elif node.operator.name in _MOVES_NO_NUMBER:
            plumbing.add(node)

    def placed(finding: Finding) -> Finding:
        nodes = [node for node in (finding._new, finding._old) if node]
        layer = next(filter(None, (*map(layer_of, nodes), *map(_layer_by_weight, nodes))), None)
        return replace(finding, layer=layer, plumbing=bool(nodes) and plumbing.issuperset(nodes))

    return sorted(
        map(placed, findings), key=lambda f: (f.kind != "interface", f.plumbing, -_size(f))
    )


def folded(findings: Sequence[Finding]) -> tuple[list[Finding], dict[str, list[Finding]]]:
    """The findings to list, and the minor ones under a line for each kind of them."""
    plumbing = [finding for finding in findings if finding.plumbing]
    swapped = [each for each in findings if each.message == SWAPPED and not each.plumbing]
    counts = Counter(str(node.operator) for f in plumbing if (node := f._new or f._old))
    names = ", ".join(f"{count:,} {name}" for name, count in counts.most_common(6))
    names += ", ..." if len(counts) > 6 else ""
    groups = {
        f"shape plumbing: {len(plumbing):,} findings ({names})": plumbing,
        f"operands in the other order, which changes nothing: {len(swapped):,} findings": swapped,
    }
    groups = {line: group for line, group in groups.items() if len(group) > _MOST_MINOR_LISTED}
    hidden = {id(finding) for group in groups.values() for finding in group}
    return [finding for finding in findings if id(finding) not in hidden], groups


def by_layer(findings: Sequence[Finding], most: int) -> dict[str, list[Finding]]:
    """With paths cut as little as gives at most so many layers."""
    paths = [(finding.layer or "").split(".") for finding in findings]
    depth = max(map(len, paths), default=1)
    while depth > 1 and len({tuple(path[:depth]) for path in paths}) > most:
        depth = min(depth - 1, 16)
    layers: defaultdict[str, list[Finding]] = defaultdict(list)
    for path, finding in zip(paths, findings, strict=True):
        layers[".".join(path[:depth])].append(finding)
    return dict(layers)


def _layer_by_weight(node: Node) -> str:
    names = (value.name.rpartition(".") for value in node.inputs if value.tensor)
    return next((path for path, _, last in names if last in ("weight", "bias")), "")


def _size(finding: Finding) -> float:
    """In numbers: those that moved, times how far, or all that a node holds."""
    if change := finding.change:
        relative = change.get("relative")
        return float(change["of"] * min(1, relative) if relative else change["changed"])
    if finding.message == SWAPPED:
        return -1
    nodes = (node for node in (finding._new, finding._old) if node)
    return max((sum(v.tensor.count for v in n.inputs if v.tensor) for n in nodes), default=0)
