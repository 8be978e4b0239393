"""Compiles a model piece by piece, or whole where pieces would compute something else."""

import functools
import os
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from graphkey._base import log
from graphkey._base.errors import changed_while_read
from graphkey._base.failures import SourceChanged, Unbuildable, Unsavable
from graphkey._base.resources import usable_cores
from graphkey._base.settings import RUN_RECORD
from graphkey._core.explaining import foresee
from graphkey._core.key import Key
from graphkey._core.outcome import Outcome, OutcomeName, Reason
from graphkey._core.process import ProcessCache
from graphkey._core.recording import record
from graphkey._core.start import start
from graphkey._models.backends.backend import Backend
from graphkey._models.backends.registry import FALLBACK, find_backend
from graphkey._models.backends.request import Request
from graphkey._models.caching.job import UnloadedJob
from graphkey._models.caching.key import key_for, tuned
from graphkey._models.caching.proof import differs_from_whole
from graphkey._models.caching.result import Result
from graphkey._models.caching.served import Served
from graphkey._models.caching.snapshot import Snapshot
from graphkey._models.pieces.keys import PIECE
from graphkey._models.pieces.limits import KeepWhole
from graphkey._models.pieces.plan import Mode, PieceModel, Plan, plan_pieces
from graphkey._models.pieces.runner import PieceRunner

__all__ = ["InPieces", "KeepWhole", "Mode"]

# Each compiler uses several cores itself, but not all of the time.
_MAX_COMPILES_AT_ONCE = 4
# Some runtimes start a pool of threads for each model. Only this many pieces get one.
_PIECES_WITH_THREADS = 2


class _PieceJob(UnloadedJob):
    def write_down(self, folder: Path, key: Key) -> None:
        return None


class InPieces(UnloadedJob):
    """One model in pieces, each a job. Making it raises KeepWhole, or an UncacheableError."""

    def __init__(
        self, request: Request, backend: Backend, whole: Snapshot, cache: ProcessCache, mode: Mode
    ) -> None:
        super().__init__(request, backend, whole)
        self._began, self._whole, self.cache = time.perf_counter(), whole, cache
        options, _ = tuned(request, backend, cache.settings)
        self._key: Key = key_for(options, backend, whole, cache.settings.namespace)
        self._plan: Plan = plan_pieces(request, backend, whole, mode)
        largest = sorted(self._plan.models.values(), key=lambda model: -model.weight)
        self._threaded = largest[:_PIECES_WITH_THREADS]
        self._failures: list[str] = []
        self._mode = mode

    def write_down(self, folder: Path, key: Key) -> dict[str, Any]:
        cut, weights = self._mode.cut, "separate" if self._mode.separate else "embedded"
        return (super().write_down(folder, key) or {}) | {
            "incremental": cut,
            "weights": weights,
        }

    def foresee(self) -> Outcome[None]:
        def one(model: PieceModel, fallback: bool) -> Outcome[None]:
            found = foresee(self._job_for(model, fallback), self.cache)
            return one(model, True) if found.failure and not fallback else found

        by_name = {
            name: one(model, not model.supported) for name, model in self._plan.models.items()
        }
        verdicts = [by_name[name] for _, name in self._plan.pieces]
        missing = [verdict for verdict in verdicts if verdict.name != "hit"]
        text = f"{len(verdicts) - len(missing)} of {len(verdicts)} pieces are cached"
        if not missing:
            return Outcome("hit", None, Reason("pieces", text))
        label, why = missing[0].reason
        return missing[0]._replace(reason=Reason(label, f"{text}; {why}"), key=None)

    def compile(self) -> Result:
        plan, whole = self._plan, self._whole
        arrays = {value: tensor.array() for value, tensor in plan.fixed.items()}
        if not whole.unchanged():
            raise changed_while_read(whole.source.name)
        with ThreadPoolExecutor(min(usable_cores(), _MAX_COMPILES_AT_ONCE)) as pool:
            served = dict(zip(plan.models, pool.map(self._one, plan.models.values()), strict=True))
        if store := self.cache.usable_store:  # for `cache export MODEL`
            store.add_pieces(
                whole.summary.model, {str(each.outcome.key) for each in served.values()}
            )
        steps = [(piece, served[name]) for piece, name in plan.pieces]
        load = functools.cache(functools.partial(PieceRunner, plan.graph, steps, arrays))
        result = self._result([each for _, each in steps], list(served.values()), load)
        if self.cache.settings.verify and (
            how := differs_from_whole(self.request, self.backend, result.run)
        ):
            log.warn(f"{whole.source.name}: its pieces differ from the whole: {how}")
            raise KeepWhole(f"its pieces differ from the whole: {how}", verified=False)
        if os.environ.get(RUN_RECORD):
            reason = Reason("pieces", result.reason)
            record(Outcome(result.outcome, None, reason, self._key), self.subject, self)
        return result

    def _job_for(self, model: PieceModel, fallback: bool) -> _PieceJob:
        backend = find_backend(FALLBACK) if fallback else self.backend
        same = backend.registered_name == self.backend.registered_name
        options = self.request.options if same else backend.parse_options({})
        threaded = model in self._threaded
        options = backend.piece_options(options, own_threads=threaded)
        return _PieceJob(
            Request(model.snapshot.source, options, {}, model.snapshot.summary),
            backend,
            model.snapshot,
        )

    def _one(self, model: PieceModel, fallback: bool = False) -> Served:
        job = self._job_for(model, fallback or not model.supported)
        outcome = start(job, lambda _: None, self.cache)
        if isinstance(outcome.failure, SourceChanged):  # the other pieces are the old model's
            raise changed_while_read(self._whole.source.name)
        unbuildable = isinstance(outcome.failure, Unsavable | Unbuildable)
        if unbuildable and job.backend.registered_name != FALLBACK:
            served = self._one(model, fallback=True)
            if served.outcome.name != "hit":
                self._failures.append(outcome.reason.text)
            return served
        served = Served(job, outcome)
        if outcome.failure:
            served.load()  # while its source is still there
        return served

    def _result(
        self, pieces: list[Served], distinct: list[Served], load: Callable[[], PieceRunner]
    ) -> Result:
        starts, asked = [each.outcome for each in distinct], self.backend.registered_name
        built = sum(ended.name != "hit" for ended in starts)
        reason = f"{len(pieces) - built} of {len(pieces)} pieces reused"
        if others := sum(each.backend.registered_name != asked for each in pieces):
            reason += f"; {others} on {FALLBACK}"
        if self._failures:
            name = self._whole.source.name
            log.warn(f"{asked} left pieces of {name} to {FALLBACK}: {self._failures[0]}")
        outcome: OutcomeName = "miss" if built else "hit"
        if bypassed := [ended.reason.text for ended in starts if ended.name == "bypass"]:
            outcome, reason = "bypass", f"{reason}; {bypassed[0]}"
        tiers = {ended.tier for ended in starts}
        verdicts = {ended.verified for ended in starts}
        keys = {f"{PIECE}{index}": str(each.outcome.key) for index, each in enumerate(pieces)}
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
