"""Has Dynamo trace a frame while it is watched, and makes a candidate of what comes of that."""

import inspect
import json
from collections.abc import Callable
from typing import Any, NamedTuple

from graphkey._base.failures import internal_fault
from graphkey._base.resources import collector_paused
from graphkey._runtimes.torch.direct import assuming, graphs, hook, key, wiring
from graphkey._runtimes.torch.direct.bytecode import Writing
from graphkey._runtimes.torch.direct.reading import Frame
from graphkey._runtimes.torch.direct.watching import Trace
from graphkey._runtimes.torch.extensions import keyed_extensions
from graphkey._runtimes.torch.inductor import finishing
from graphkey._runtimes.torch.inductor import job as graph_jobs
from graphkey.plugin import Cause, Conditions, Outcome, OwnError, UncacheableError


class _Part(NamedTuple):
    graph: graphs.Graph
    held: list[Any]  # the tensors that are part of it


class Tracing:
    def __init__(self, frame: Frame, options: dict[str, str]) -> None:
        self._frame, self._options, self._trace = frame, options, Trace(frame.scope)
        self._writing: Writing | Exception = UncacheableError(
            "Dynamo leaves it to Python", Cause.STEP
        )
        self._compiled: list[tuple[Any, _Part | Exception]] = []
        self._trace.began_without_inductor = not any(key.tables())
        self._extensions = keyed_extensions()

    def run(self, trace: Callable[[], Any]) -> Any:
        graph_jobs.observers.append(self._graph_ended)
        try:
            assuming.begin_again()
            with hook.watched(self._trace, self._guarded):
                try:
                    return trace()
                except Exception as error:
                    raise OwnError(error) from None
        finally:
            graph_jobs.observers.remove(self._graph_ended)

    def written(self, result: Any, sizes_seen: dict[str, Any]) -> tuple[Conditions, bytes]:
        """Raises UncacheableError."""
        try:
            if isinstance(writing := self._writing, Exception):
                raise writing
            if keyed_extensions() != self._extensions:
                raise UncacheableError(
                    "something was added to Inductor while it was traced", Cause.STATE
                )
            code, tables = result.guarded_code.code, key.tables()
            wired, functions = wiring.taken_apart(writing.compiled_functions())
            parts = [*map(self._part_behind, functions)]
            conditions = {
                "graphs": [part.graph for part in parts],
                "held": [writing.facts_of(part.held) for part in parts],
                "wiring": wired,
                "tables": tables,
                "pristine": tables in key.pristine_tables,
                "imports": writing.gathering.imports(),
                "order": writing.gathering.order(),
                "methods": writing.gathering.methods_in_use,
                "facts": json.dumps(writing.gathering.facts.facts, separators=(",", ":")),
                "outline": writing.outline(code),
            }
            return json.loads(json.dumps(conditions)), writing.pickled(code, sizes_seen)
        except UncacheableError:
            raise
        except Exception as error:
            raise UncacheableError(internal_fault(error), Cause.OTHER) from error

    @collector_paused()
    def _guarded(self, output: Any) -> None:
        try:
            self._writing = Writing(self._frame, self._trace, output)
        except Exception as error:
            self._writing = error

    def _graph_ended(self, job: graph_jobs.GraphJob, outcome: Outcome[Any]) -> None:
        try:
            if not outcome.entry:
                raise UncacheableError("its graph was not stored", Cause.RUNTIME)
            if job.call.takes_lists():
                raise UncacheableError("its graph empties a list that it is given", Cause.STEP)
            if job.artifact.to_retrace or not job.artifact.autograd_key:
                raise UncacheableError(
                    job.artifact.to_retrace or "AOTAutograd cannot cache it", Cause.RUNTIME
                )
            graph = graphs.graph_of(job, self._options, outcome.entry.conditions["guards"])
            self._compiled.append((outcome.value, _Part(graph, job.call.held())))
            finishing.see_to_the_backward(job, outcome.key)
        except Exception as error:
            self._compiled.append((outcome.value, error))

    def _part_behind(self, function: Any) -> _Part:
        """The one that the bytecode calls, with nothing but Dynamo's wrappers between."""
        for compiled, part in self._compiled:
            if inspect.unwrap(function, stop=lambda each: each is compiled) is compiled:  # noqa: B023
                if isinstance(part, Exception):
                    raise part
                return part
        raise UncacheableError("its graph was split or wrapped before it was compiled", Cause.STEP)
