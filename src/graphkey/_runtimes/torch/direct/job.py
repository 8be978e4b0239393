"""One frame's compile as a job: its candidates are what earlier traces made of the frame."""

import contextlib
import copy
import functools
import importlib
import inspect
import json
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from types import FrameType
from typing import Any

import torch
from torch._dynamo import cache_size, convert_frame, pgo, utils
from torch._dynamo.types import GuardedCode, wrap_guarded_code

from graphkey._base import log
from graphkey._base.resources import collector_paused
from graphkey._core.report import is_recording, seconds_inside, tell_of_a_trace
from graphkey._identity.checking import check
from graphkey._runtimes.torch import recording
from graphkey._runtimes.torch.direct import assuming, graphs, hook, key, wiring
from graphkey._runtimes.torch.direct.installing import Installation
from graphkey._runtimes.torch.direct.reading import Frame, Reader, what_changed
from graphkey._runtimes.torch.direct.recorded import FRAME
from graphkey._runtimes.torch.inductor import ranks
from graphkey._runtimes.torch.inductor.artifact import REPLACED
from graphkey._runtimes.torch.naming import name_of, programs_place_of
from graphkey._store.manifest import without_free_text
from graphkey.plugin import (
    Cause,
    Conditions,
    Draft,
    Entry,
    IndexedJob,
    Key,
    Manifest,
    Mismatch,
    Outcome,
    Reason,
    Subject,
    UncacheableError,
    differences,
)

_WORST_FIRST = ("bypass", "pending", "miss", "hit")


class FrameJob(IndexedJob[Any]):
    def __init__(
        self, trace: Callable[[], Any], given: dict[str, Any], settings: dict[str, Any]
    ) -> None:
        """`given` holds the arguments of Dynamo's `_compile`, and `settings` are the backend's."""
        hook.PATCHES.install()
        self._trace, self._given, self._settings = trace, given, settings
        self._frame = Frame(given["code"], given["globals"], given["locals"], given["builtins"])
        self._name = name_of(self._frame.code, self._frame.variables)
        self.subject = Subject(f"the graph of {self._name}", "inductor")
        self._progress: dict[Reason, int] = {}  # how far each candidate got that does not hold
        self._to_verify: Conditions | None = None
        self._written: dict[str, Any] | None = None
        self._remark = ""

    def cheap_key(self) -> Key:
        given, hooks, config = self._given, self._given["hooks"], torch._dynamo.config
        watchers = (hooks.guard_filter_fn, hooks.guard_export_fn, convert_frame._bytecode_hooks)
        if any(watchers) or given["export"] or given.get("package"):
            raise UncacheableError("the program takes part in Dynamo's work", Cause.OPTIONS)
        full = cache_size.exceeds_recompile_limit(given["cache_size"], given["compile_id"])[0]
        if full or (config.error_on_recompile and cache_size.is_recompilation(given["cache_size"])):
            raise UncacheableError("it may not be compiled again", Cause.OPTIONS)
        with torch._inductor.config.patch(self._settings):
            self._options = key.options()
        called = key.of_the_call(self._frame, self._sizes_seen(), whole_graph=given["one_graph"])
        self._context = without_free_text(self._options | called)
        self._key = key.cheap_key(self._frame, self._name)
        return self._key

    @collector_paused()
    def why_not(self, conditions: Conditions) -> Reason | None:
        if (old := conditions["context"]) != self._context:
            # One with other sizes is for another of this frame's compiles.
            others = (n for n in {**old, **self._context} if old.get(n) != self._context.get(n))
            progress = -sum(100 if name == "sizes" else 1 for name in others)
            return self._refused(key.why_not(old, self._context, self._frame), progress)
        pairs = zip(key.tables(), conditions["tables"], strict=True) if conditions["graphs"] else ()
        if not all(conditions["pristine"] if now is None else now == then for now, then in pairs):
            return self._refused("Inductor's lowerings or decompositions changed", -1)
        for name in conditions["imports"]:
            try:
                importlib.import_module(name)
            except Exception:
                return self._refused(f"`{name}` can no longer be imported", 0)
        listed = json.loads(conditions["facts"])
        assuming.begin_again()
        new_reader = functools.partial(Reader, self._frame, conditions["methods"])
        reader, failure = check(listed, conditions["order"], new_reader)
        if failure:
            return self._refused(
                what_changed(listed, failure.at, reader, failure.found), failure.progress
            )
        if self.cache.settings.verify or is_recording():
            self._to_verify = conditions if self.cache.settings.verify else None
            asker = "the verify setting" if self.cache.settings.verify else "a recording"
            return self._refused(f"{asker} asks for it", len(listed))
        self._reader = reader
        return None

    def why_none(self, reasons: Sequence[Reason]) -> Reason:
        return max(reasons, key=lambda reason: self._progress.get(reason, 1 << 30))

    @collector_paused()
    def load(self, entry: Entry) -> Any:
        given, stored = self._given, [graphs.Graph(*each) for each in entry.conditions["graphs"]]
        for graph in stored:
            graphs.check_brought(graph)
        data = Path(entry.file(FRAME)).read_bytes()
        if not entry.in_place():
            raise Mismatch(REPLACED)

        def compiled() -> Any:
            loaded = [
                graphs.bound(
                    graphs.load_graph(graph, self._options, self.subject, self.cache),
                    [self._reader.values[at] for at in held],
                )
                for graph, held in zip(stored, entry.conditions["held"], strict=True)
            ]
            return torch._dynamo.disable(wiring.wired(entry.conditions["wiring"], loaded))

        with torch._inductor.config.patch(self._settings), _as_in_a_compile(), hook.installing():
            installation = Installation(data, self._frame, self._reader)
            entries = given.get("cache_entries") or given["cache_entry"]
            code, guards = installation.install(compiled, entries, given["hooks"].guard_fail_fn)
        # A trace makes this list once, and fails if that is after the program has patched torch.
        with contextlib.suppress(AttributeError):
            torch.overrides.get_overridable_functions()
        self._sizes_seen().update(installation.sizes_seen)
        utils.counters["stats"]["unique_graphs"] += bool(stored)
        self.subject = self.subject._replace(direct=True)
        region = f"Torch-Compiled Region: {given['compile_id']}"
        return wrap_guarded_code(GuardedCode(code, guards, given["compile_id"], region))

    def build(self, draft: Draft) -> tuple[Any, Conditions]:
        from graphkey._runtimes.torch.direct.tracing import Tracing

        began, tracing = time.perf_counter(), Tracing(self._frame, self._options)
        draft.value = result = tracing.run(self._trace)
        # Watching a trace makes it take about twice as long.
        draft.plain_seconds = (time.perf_counter() - began - seconds_inside()) / 2
        with collector_paused():
            conditions, data = tracing.written(result, copy.deepcopy(dict(self._sizes_seen())))
        (draft.folder / FRAME).write_bytes(data)
        conditions |= {"context": self._context}
        self._written = {"conditions": conditions, "frame": data, "seconds": draft.plain_seconds}
        if self._to_verify:
            self._compare(conditions, self._to_verify)
        return result, conditions

    def differences(self, old: Manifest, new: Key) -> list[Reason]:
        is_same_frame = old.key.get("trace of") == new.components["trace of"]
        return differences(old.key, new.components) if is_same_frame else []

    def summed_up(self, own: Outcome[Any], inner: Sequence[Outcome[Any]]) -> Outcome[Any] | None:
        """The event is that of the frame's graph. A frame with no graph has none."""
        why = "it has not been traced here before" if own.reason.label == "new" else own.reason.text
        if own.name != "hit" and own.value.guarded_code:
            place = programs_place_of(self._frame.code, self._frame.variables)
            tell_of_a_trace(f"{self._name}, at {place}", why + self._remark, self.cache)
        if not inner:
            return None
        worst = min(inner, key=lambda each: _WORST_FIRST.index(each.name))
        if own.name == "hit":
            text = f"{worst.reason.text}, without tracing"
        else:
            text = f"{worst.reason.text}; traced, because {why}{self._remark}"
        return worst._replace(
            reason=worst.reason._replace(text=text),
            warning=worst.warning or own.warning,
            seconds=own.seconds,
            seconds_saved=own.seconds_saved,
            seconds_lost=own.seconds_lost,
        )

    def is_a_failure(self, error: BaseException) -> bool:
        return isinstance(error, torch._dynamo.exc.BackendCompilerFailed)

    def waits_for_others(self, frame: FrameType) -> bool:
        return ranks.is_in_a_collective(frame)

    def write_down(self, folder: Path, whole: Key) -> dict[str, Any] | None:
        if self._written is None:
            return None
        content = self._written | {"components": self._key.components, "source": self._key.source}
        return recording.write_candidate(content, folder, whole) | {
            "name": self._key.source["name"]
        }

    def _refused(self, text: str, progress: int) -> Reason:
        reason = Reason("trace", text)
        self._progress[reason] = max(progress, self._progress.get(reason, progress))
        return reason

    def _compare(self, fresh: Conditions, stored: Conditions) -> None:
        def essence(conditions: Conditions) -> str:
            return json.dumps(
                [conditions[n] for n in ("outline", "graphs", "held", "wiring")], sort_keys=True
            )

        if essence(fresh) == essence(stored):
            self._remark = ", and the stored trace agrees"
            return
        self._remark = ", and the stored trace differs"
        log.warn(f"{self._name}: what direct mode had stored differs from a fresh trace")
        whole = self._key.completed("inductor", self.cache.settings.namespace)
        self.cache.store.remove(whole.under(stored), "failed verification")

    def _sizes_seen(self) -> Any:
        """Dynamo's notes, by which a size that has changed is compiled as one that varies."""
        make = pgo.CodeId.make
        closure = (
            [self._given["closure"]] if "closure" in inspect.signature(make).parameters else []
        )
        return pgo.get_code_state()[make(self._frame.code, *closure)].automatic_dynamic


@contextlib.contextmanager
def _as_in_a_compile() -> Iterator[None]:
    """The code that builds guards and loads graphs adds to a compile's metrics. None are kept."""
    metrics = utils.get_metrics_context()
    keep, metrics._on_exit = metrics._on_exit, lambda *_: None
    try:
        with utils.chromium_event_timed("dynamo", log_pt2_compile_event=True), metrics:
            yield
    finally:
        metrics._on_exit = keep
