"""Which equal constants are one and the same. The digests ignore that, but compilers may not."""

from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Iterator

from graphkey._base.digest import integers, tagged
from graphkey._graph.layout import Layout
from graphkey._graph.model import Graph, Value
from graphkey._identity.digests import Identity

# Compilers merge equal constants this small by themselves, before they look for equal nodes.
_TINY_ELEMENTS = 8


def sharing_digest(identity: Identity, told_apart: Collection[Value] | None) -> str:
    """Empty if no equivalent model could be compiled differently for how it stores constants.

    Whether it is empty must not depend on the storage itself. That keeps an entry without this
    part of the key, whichever model filled it, from serving a model that needs the part.
    """
    uses = list(_uses(identity))
    digest_of = {value: identity.leaves.tensor(value.tensor) for value, _ in uses if value.tensor}
    counts = Counter(digest_of[value] for value, _ in uses)
    watched = {
        digest_of[value]
        for value, graph in uses
        if (told_apart is None or value in told_apart)
        and (counts[digest_of[value]] > 1 or graph is not identity.model.graph)
    }
    if any(
        counts[digest] > 1 and value.tensor and value.tensor.count > _TINY_ELEMENTS
        for value, digest in digest_of.items()
    ):
        watched |= _read_by_equal_nodes(identity, digest_of)
    if not watched:
        return ""
    holder = {value: graph for graph in identity.graphs for value in graph.constants}
    numbers: dict[Value, int] = {}
    pattern = [
        2 * numbers.setdefault(value, len(numbers)) + (holder.get(value) is graph)
        for value, graph in uses
        if digest_of[value] in watched
    ]
    return tagged("sharing", uses=integers(pattern)).hex()


def _layouts(identity: Identity) -> list[Layout]:
    layouts = [identity.layout, *identity.function_layouts.values()]
    for layout in layouts:
        if layout.inner:
            nodes = identity.ordered(layout)
            layouts += [layout.inner[graph] for node in nodes for graph in node.subgraphs]
    return layouts


def _uses(identity: Identity) -> Iterator[tuple[Value, Graph]]:
    """Each use of a constant and the graph that makes it, in an order that no disguise changes."""
    for layout in _layouts(identity):
        graph = layout.graph
        yield from [(v, graph) for n in identity.ordered(layout) for v in n.inputs if v.tensor]
        yield from [(port.value, graph) for port in graph.outputs if port.value.tensor]


def _read_by_equal_nodes(identity: Identity, digest_of: dict[Value, bytes]) -> set[bytes]:
    """Nodes that share their constants are merged, which changes what can be fused after them."""
    same_as: dict[Value, Hashable] = dict(digest_of)
    first: dict[Hashable, int] = {}
    readers: defaultdict[int, list[list[Value]]] = defaultdict(list)
    for node in (node for layout in _layouts(identity) for node in identity.ordered(layout)):
        operands = [same_as.get(value, value) for value in node.inputs]
        number = first.setdefault((identity.leaves.operator(node.operator), *operands), len(first))
        same_as.update((value, (number, at)) for at, value in enumerate(node.outputs) if value.name)
        readers[number].append(
            [value for value in node.inputs if value.tensor and value.tensor.count > _TINY_ELEMENTS]
        )
    return {digest_of[value] for each in readers.values() if len(each) > 1 for value in each[0]}
