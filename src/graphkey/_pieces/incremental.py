"""Compiles a model piece by piece, or whole where pieces would compute something else."""

import functools
import os
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from graphkey._backends.protocol import Backend
from graphkey._backends.registry import FALLBACK, find_backend
from graphkey._backends.request import Request
from graphkey._base import log
from graphkey._base.errors import changed_while_read
from graphkey._base.failures import SourceChanged, Unsavable
from graphkey._base.resources import usable_cores
from graphkey._base.settings import RUN_RECORD, Settings
from graphkey._cache.explain import Forecast, foresee
from graphkey._cache.key import Key, key_for, tuned
from graphkey._cache.outcomes import NOT_LOADED, Bypass, Hit, OutcomeName
from graphkey._cache.proof import differs_from_whole
from graphkey._cache.result import Result
from graphkey._cache.served import Served
from graphkey._cache.snapshot import Snapshot
from graphkey._cache.start import start
from graphkey._pieces.limits import KeepWhole
from graphkey._pieces.plan import Mode, PieceModel, Plan, plan_pieces
from graphkey._pieces.runner import PieceRunner
from graphkey._store.entries import Store

__all__ = ["InPieces", "KeepWhole", "Mode", "entry_keys"]

# Each compiler uses several cores itself, but not all of the time.
_MAX_COMPILES_AT_ONCE = 4
# Some runtimes start a pool of threads for each model. Only this many pieces get one.
_PIECES_WITH_THREADS = 2
_PIECE = "piece "


class InPieces:
    """One model in pieces. Making it raises KeepWhole, or a backend's UncacheableError."""

    def __init__(
        self, request: Request, backend: Backend, whole: Snapshot, settings: Settings, mode: Mode
    ) -> None:
        self._began = time.perf_counter()
        self._request, self._backend, self._whole, self._settings = (
            request,
            backend,
            whole,
            settings,
        )
        self._key = key_for(tuned(request, backend, settings), backend, whole, settings.namespace)
        self._plan: Plan = plan_pieces(request, backend, whole, mode)
        largest = sorted(self._plan.models.values(), key=lambda model: -model.weight)
        self._threaded = largest[:_PIECES_WITH_THREADS]
        self._failures: list[str] = []
        self._mode = mode

    def foresee(self) -> Forecast:
        def one(model: PieceModel, fallback: bool) -> Forecast:
            found = foresee(*self._request_for(model, fallback), model.snapshot, self._settings)
            return one(model, True) if found.outcome == "bypass" and not fallback else found

        by_name = {
            name: one(model, not model.supported) for name, model in self._plan.models.items()
        }
        verdicts = [by_name[name] for _, name in self._plan.pieces]
        missing = [verdict for verdict in verdicts if verdict.outcome != "hit"]
        reason = f"{len(verdicts) - len(missing)} of {len(verdicts)} pieces are cached"
        if missing:
            return Forecast(missing[0].outcome, f"{reason}; {missing[0].reason}", None)
        return Forecast("hit", reason, None)

    def compile(self) -> Result:
        plan, whole = self._plan, self._whole
        arrays = {value: tensor.array() for value, tensor in plan.fixed.items()}
        if not whole.unchanged():
            raise changed_while_read(whole.source.name)
        with ThreadPoolExecutor(min(usable_cores(), _MAX_COMPILES_AT_ONCE)) as pool:
            served = dict(zip(plan.models, pool.map(self._one, plan.models.values()), strict=True))
        if store := Store.if_usable(self._settings):  # for `cache export MODEL`
            store.add_pieces(whole.summary.model, {str(each.start.key) for each in served.values()})
        steps = [(piece, served[name]) for piece, name in plan.pieces]
        load = functools.cache(functools.partial(PieceRunner, plan.graph, steps, arrays))
        result = self._result([each for _, each in steps], list(served.values()), load)
        if self._settings.verify and (
            how := differs_from_whole(self._request, self._backend, result.run)
        ):
            log.warn(f"{whole.source.name}: its pieces differ from the whole: {how}")
            raise KeepWhole(f"its pieces differ from the whole: {how}", verified=False)
        if os.environ.get(RUN_RECORD):
            from graphkey._cache.recording import record

            name, (incremental, separate) = self._backend.registered_name, self._mode
            modes = {"incremental": incremental, "weights": "separate" if separate else "embedded"}
            record(self._request, name, whole, self._key, self._settings, result.reason, modes)
        return result

    def _request_for(self, model: PieceModel, fallback: bool) -> tuple[Request, Backend]:
        backend = find_backend(FALLBACK) if fallback else self._backend
        same = backend.registered_name == self._backend.registered_name
        options = self._request.options if same else backend.parse_options({})
        options = backend.piece_options(options, own_threads=model in self._threaded)
        return Request(model.snapshot.source, options, {}, model.snapshot.summary), backend

    def _one(self, model: PieceModel, fallback: bool = False) -> Served:
        request, backend = self._request_for(model, fallback or not model.supported)
        ended = start(
            request, backend, self._settings, snapshot=model.snapshot, plain=lambda: NOT_LOADED
        )
        failure = ended.outcome.failure if isinstance(ended.outcome, Bypass) else None
        if isinstance(failure, SourceChanged):  # the other pieces are those of the old model
            raise changed_while_read(self._whole.source.name)
        if failure and failure.label == Unsavable.LABEL and backend.registered_name != FALLBACK:
            served = self._one(model, fallback=True)
            if served.start.name != "hit":
                self._failures.append(ended.reason)
            return served
        served = Served(ended, backend, self._settings)
        if failure:
            served.load()  # while its source is still there
        return served

    def _result(
        self, pieces: list[Served], distinct: list[Served], load: Callable[[], PieceRunner]
    ) -> Result:
        starts, asked = [each.start for each in distinct], self._backend.registered_name
        built = sum(ended.name != "hit" for ended in starts)
        reason = f"{len(pieces) - built} of {len(pieces)} pieces reused"
        if others := sum(each.backend.registered_name != asked for each in pieces):
            reason += f"; {others} on {FALLBACK}"
        if self._failures:
            name = self._whole.source.name
            log.warn(f"{asked} left pieces of {name} to {FALLBACK}: {self._failures[0]}")
        outcome: OutcomeName = "miss" if built else "hit"
        if bypassed := [ended.reason for ended in starts if ended.name == "bypass"]:
            outcome, reason = "bypass", f"{reason}; {bypassed[0]}"
        tiers = {ended.outcome.tier for ended in starts if isinstance(ended.outcome, Hit)}
        verdicts = {ended.verified for ended in starts}
        keys = {f"{_PIECE}{index}": str(each.start.key) for index, each in enumerate(pieces)}
        return Result(
            outcome,
            reason,
            self._key.extended(keys),
            tier=None if built else "remote" if "remote" in tiers else "local",
            seconds=time.perf_counter() - self._began,
            seconds_saved=sum(ended.seconds_saved for ended in starts),
            load=load,
            run=PieceRunner.run,
            pieces_reused=len(pieces) - built,
            pieces_built=built,
            verified=False if False in verdicts else None if None in verdicts else True,
        )


def entry_keys(key: Key) -> list[str]:
    """The keys of the entries behind a result's key: those of its pieces, or else itself."""
    pieces = [text for name, text in key.components.items() if name.startswith(_PIECE)]
    return list(dict.fromkeys(pieces)) or [key]
