"""Compiles a model piece by piece."""

from __future__ import annotations

import contextlib
import functools
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

from graphkey._backends.registry import find_backend
from graphkey._base import log
from graphkey._base.digest import usable_cores
from graphkey._base.errors import ModelError, UsageError, changed_while_read
from graphkey._cache.bypass import Bypass
from graphkey._cache.call import Call
from graphkey._cache.chain import Chain, Code
from graphkey._cache.compilation import Compilation
from graphkey._cache.result import Outcome, Result
from graphkey._frontends.onnx.writer import to_bytes
from graphkey._frontends.read import identify
from graphkey._frontends.source import Source
from graphkey._graph.model import Graph, Value, collector_paused
from graphkey._graph.tensor import Tensor
from graphkey._identity.digests import Identity
from graphkey._identity.summary import Summary
from graphkey._keys.key import Key
from graphkey._keys.memo import Derived, Sighting
from graphkey._partition.cuts import cut_positions, groups
from graphkey._partition.cutting import Cutting, Piece
from graphkey._partition.folding import with_shapes_folded
from graphkey._partition.weights import separate_weights

# Each compiler uses several cores itself, but not all of the time.
_MAX_COMPILES_AT_ONCE = 4
# An idle piece's threads would otherwise spin while the next piece runs.
_FALLBACK_OPTIONS = {"session.force_spinning_stop": "1"}


class _Plan(NamedTuple):
    graph: Graph
    pieces: list[tuple[Piece, str]]  # each with its model's digest, which equal pieces share
    models: dict[str, tuple[Sighting, bool]]  # and whether the backend supports it
    fixed: dict[Value, Tensor]


def foresee_pieces(whole: Compilation, *, cut: bool, separate: bool) -> tuple[Outcome, str]:
    def foresee(piece: Sighting, supported: bool) -> tuple[Outcome, str]:
        verdict = _compilation(whole, piece, fallback=not supported).foresee()
        if verdict[0] == "bypass":
            return _compilation(whole, piece, fallback=True).foresee()
        return verdict

    plan = _plan(whole, cut=cut, separate=separate)
    by_digest = {digest: foresee(*model) for digest, model in plan.models.items()}
    verdicts = [by_digest[digest] for _, digest in plan.pieces]
    missing = [verdict for verdict in verdicts if verdict[0] != "hit"]
    reason = f"{len(verdicts) - len(missing)} of {len(verdicts)} pieces are cached"
    return (missing[0][0], f"{reason}; {missing[0][1]}") if missing else ("hit", reason)


def compile_in_pieces(whole: Compilation, *, cut: bool, separate: bool) -> Result:
    graph, pieces, models, fixed = _plan(whole, cut=cut, separate=separate)
    arrays = {value: _array(tensor) for value, tensor in fixed.items()}
    if not whole.sighting.unchanged():
        raise changed_while_read(whole.call.name)

    with ThreadPoolExecutor(min(usable_cores(), _MAX_COMPILES_AT_ONCE)) as pool:
        compiled = pool.map(lambda model: _compile(whole, *model), models.values())
        codes = dict(zip(models, compiled, strict=True))
    steps = [(piece, codes[digest]) for piece, digest in pieces]
    with contextlib.suppress(Bypass):  # for `cache export MODEL`
        keys = {str(code.result.key) for code in codes.values()}
        whole.call.shelf.store.add_pieces(whole.sighting.summary.model, keys)
    load = functools.cache(lambda: Chain(graph, steps, arrays))
    return _result(whole, [code for _, code in steps], list(codes.values()), load)


def _plan(whole: Compilation, *, cut: bool, separate: bool) -> _Plan:
    with collector_paused():
        model = whole.request._model()
        weights = separate_weights(model) if separate else {}
        cutting = with_shapes_folded(identify(whole.sighting.source, model))
        supported = cutting.supported(
            lambda n: whole.backend.supports(n.operator.domain, n.operator.name)
        )
        ports = model.graph.inputs + model.graph.outputs
        stored = {p.value: tensor for p in ports if (tensor := p.default or p.value.tensor)}
        plan = _Plan(model.graph, [], {}, weights | stored)
        for run in groups(cutting, cut_positions(cutting) if cut else [], supported):
            piece = cutting.piece(run)
            sighting = _sight(whole, cutting, piece)
            plan.pieces.append((piece, sighting.summary.model))
            plan.models.setdefault(sighting.summary.model, (sighting, supported[run[0]]))
    return plan


def _sight(whole: Compilation, cutting: Cutting, piece: Piece) -> Sighting:
    """The weights have their digests already, so a piece that hits never reads them."""
    for value in piece.inputs + piece.outputs:
        if value not in cutting.types:
            raise ModelError(
                f"{whole.call.name} cannot be compiled in pieces: the type of {value.name!r} "
                "cannot be inferred. Declare it in the model's value_info."
            )
    model = cutting.model_of(piece, original_ports=False)
    summary = Summary.of(Identity(model, cutting.identity.leaves))
    return Derived(Source.deferred(lambda: to_bytes(model)), summary, whole.sighting)


def _compilation(whole: Compilation, piece: Sighting, *, fallback: bool) -> Compilation:
    call = Call(whole.call.settings, f"a piece of {whole.call.name}")
    name, backend, options = whole.backend_name, whole.backend, whole.request.options
    if fallback:
        name, backend = "onnxruntime", find_backend("onnxruntime")
        options = backend.parse_options(_FALLBACK_OPTIONS)
    return Compilation(call, piece, name, backend, None, options)


def _compile(whole: Compilation, piece: Sighting, supported: bool) -> Code:
    reason = ""
    if supported:
        first = _compilation(whole, piece, fallback=False)
        try:
            return Code(first, first.cached(load=False))
        except Bypass as bypass:
            if isinstance(bypass.build_error, UsageError | ImportError):
                raise bypass.build_error from None
            if bypass.kind == "source changed":  # the other pieces are those of the old model
                raise changed_while_read(whole.call.name) from bypass
            if bypass.kind != "unsavable" or whole.backend_name == "onnxruntime":
                return Code(first, first.uncached(bypass))
            first.call.count(bypass)
            reason = str(bypass)
    fallback = _compilation(whole, piece, fallback=True)
    return Code(fallback, fallback.result(), reason)


def _result(whole: Compilation, codes: list[Code], distinct: list[Code], load: Any) -> Result:
    results = [code.result for code in distinct]
    built = sum(result.outcome != "hit" for result in results)
    reason = f"{len(codes) - built} of {len(codes)} pieces reused"
    if others := sum(code.compilation.backend_name != whole.backend_name for code in codes):
        reason += f"; {others} on onnxruntime"
    if failed := [c.unsupported for c in distinct if c.unsupported and c.result.outcome != "hit"]:
        log.warn(
            f"{whole.backend_name} left pieces of {whole.call.name} to onnxruntime: {failed[0]}"
        )
    outcome: Outcome = "miss" if built else "hit"
    if bypassed := [result.reason for result in results if result.outcome == "bypass"]:
        outcome, reason = "bypass", f"{reason}; {bypassed[0]}"
    components = {f"piece {index}": str(code.result.key) for index, code in enumerate(codes)}
    tiers = {result.tier for result in results}
    return Result(
        outcome=outcome,
        reason=reason,
        key=Key(components, {}),
        tier=None if built else "remote" if "remote" in tiers else "local",
        seconds=whole.call.seconds,
        seconds_saved=sum(result.seconds_saved for result in results),
        load=load,
        run=Chain.run,
        pieces_reused=len(codes) - built,
        pieces_built=built,
    )


def _array(tensor: Tensor) -> Any:
    import numpy as np

    if tensor.dtype == "string":
        return np.array([text.decode() for text in tensor.strings()], object).reshape(tensor.shape)
    return tensor.numpy()
