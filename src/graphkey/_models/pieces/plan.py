"""Decides what pieces a model is compiled in. Nothing is compiled here."""

from typing import NamedTuple

from graphkey._base.resources import collector_paused
from graphkey._models.backends.backend import Backend
from graphkey._models.backends.request import Request
from graphkey._models.caching.snapshot import PieceSnapshot, Snapshot
from graphkey._models.formats.reading import identity_of, summarize
from graphkey._models.formats.source import Source
from graphkey._models.graph.model import Graph, Value
from graphkey._models.graph.tensor import Tensor
from graphkey._models.identity.digests import Identity
from graphkey._models.onnx.writer import to_bytes
from graphkey._models.pieces import limits
from graphkey._models.pieces.annotations import with_sure_types_only
from graphkey._models.pieces.cuts import cut_positions, groups
from graphkey._models.pieces.cutting import Cutting, Piece
from graphkey._models.pieces.folding import with_shapes_folded
from graphkey._models.pieces.limits import KeepWhole
from graphkey._models.pieces.weights import separate_weights


class Mode(NamedTuple):
    cut: bool
    separate: bool


class PieceModel(NamedTuple):
    """What the compiler gets for a piece. Equal pieces share one."""

    snapshot: Snapshot
    supported: bool
    weight: int  # its bytes of weights, as a measure of its work


class Plan(NamedTuple):
    graph: Graph
    pieces: list[tuple[Piece, str]]  # each with the name of its model
    models: dict[str, PieceModel]
    fixed: dict[Value, Tensor]  # what no caller passes and no piece computes


def plan_pieces(request: Request, backend: Backend, whole: Snapshot, mode: Mode) -> Plan:
    """Raises KeepWhole."""
    if request.summary.format not in ("onnx", "ort"):
        raise KeepWhole(f"graphkey cannot split a model in the {request.summary.format} format")
    limits.check_summary(request.summary)
    if backend.needs_names(request):
        raise KeepWhole("an option refers to its internal names, which pieces do not keep")
    with collector_paused():
        model = request.read_model()
        if model.unread:
            raise KeepWhole("it has fields that graphkey does not understand")
        limits.check_shapes_are_certain([node for graph in model.graphs() for node in graph.nodes])
        weights = separate_weights(model) if mode.separate else {}
        declared = {port.value: port.default or port.value.tensor for port in model.graph.inputs}
        annotated = {port.value: port.type for port in model.graph.annotations}
        cutting = with_shapes_folded(with_sure_types_only(identity_of(request.source, model)))
        cutting.annotated = annotated  # inside a piece they do what they do in the whole
        supports = backend.supports
        supported = cutting.supported(lambda n: supports(n.operator.domain, n.operator.name))
        declared |= {
            port.value: port.value.tensor for port in model.graph.outputs if port.value.tensor
        }
        plan = Plan(model.graph, [], {}, weights | {v: t for v, t in declared.items() if t})
        for tensor in plan.fixed.values():
            if not limits.is_passable(tensor.type):
                raise KeepWhole(f"a {tensor.dtype} constant cannot be passed to a piece")
        for run in groups(cutting, cut_positions(cutting) if mode.cut else [], supported):
            piece = cutting.piece(run)
            snapshot = _snapshot_of(piece, cutting, whole)
            summary = snapshot.summary
            passed = sum(weights[value].data.size for value in piece.inputs if value in weights)
            plan.pieces.append((piece, name := summary.model + summary.weight_sharing))
            plan.models.setdefault(
                name, PieceModel(snapshot, supported[run[0]], summary.weight_bytes + passed)
            )
    return plan


def _snapshot_of(piece: Piece, cutting: Cutting, whole: Snapshot) -> Snapshot:
    """The weights have their digests already, so a piece that hits never reads them."""
    for value in piece.inputs + piece.outputs:
        if value not in cutting.types:
            raise KeepWhole(f"the type of its value {value.name!r} cannot be inferred")
    for value in piece.inputs:
        if value.producer and not limits.is_passable(declared := cutting.types[value]):
            raise KeepWhole(f"its value {value.name!r}, {declared}, cannot pass between pieces")
    model = cutting.model_of(piece, original_ports=False)
    summary = summarize(Identity(model, cutting.identity.leaves))
    source = Source(f"a piece of {whole.source.name}", lambda: to_bytes(model))
    return PieceSnapshot(source, summary, whole)
