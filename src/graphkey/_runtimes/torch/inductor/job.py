"""One of Dynamo's graphs as a job. Its value is the function that Inductor made of it."""

import re
import time
from collections.abc import Callable
from pathlib import Path
from types import FrameType
from typing import Any

import torch

from graphkey._base.resources import collector_paused
from graphkey._core.report import is_recording
from graphkey._runtimes.torch import configuration, machine, recording
from graphkey._runtimes.torch.content import is_foreign
from graphkey._runtimes.torch.extensions import UnkeyedExtensionError
from graphkey._runtimes.torch.inductor import hook, key, ranks, tuning
from graphkey._runtimes.torch.inductor.artifact import GRAPH, Artifact
from graphkey._runtimes.torch.inductor.call import Call
from graphkey._runtimes.torch.inductor.growing import Growth
from graphkey._runtimes.torch.inductor.later import until_built
from graphkey._runtimes.torch.library import RUNTIME
from graphkey._runtimes.torch.naming import frame_being_traced, name_of
from graphkey.plugin import (
    Cause,
    Completed,
    Conditions,
    Draft,
    Entry,
    IndexedJob,
    Key,
    Manifest,
    Outcome,
    OwnError,
    Reason,
    Subject,
    UncacheableError,
    Verdict,
)
from graphkey.plugin.code import OTHER_COMPILER

Compiled = Callable[..., Any]
# Each is told of every job that has ended.
observers: list[Callable[["GraphJob", Outcome[Any]], None]] = []


def graph_job(plain: Any, module: Any, inputs: Any, named: dict[str, Any]) -> "GraphJob":
    frame = frame_being_traced()
    name = name_of(frame.f_code, frame.f_locals) if frame else "torch.compile"
    return GraphJob(Call(plain, module, inputs, named), Subject(f"the graph of {name}", "inductor"))


class GraphJob(IndexedJob[Compiled]):
    revision = key.REVISION
    runtime = RUNTIME
    tells_edits = True

    def __init__(self, call: Call, subject: Subject) -> None:
        with collector_paused():
            hook.PATCHES.install(hook.COMPILING)
        self.call, self.subject, self.artifact = call, subject, Artifact()
        self._growth = Growth(self.artifact, subject)
        self._growth.stands_in = False
        self._written: bytes | UncacheableError | None = None
        backward = call.named["bw_compiler"]
        backward.compiler_fn = self._growth.with_backward(backward.compiler_fn)
        if is_foreign(call.named["fw_compiler"].compiler_fn):
            self.artifact.to_retrace = "the program's own compiler has to see it"

    def cheap_key(self) -> Key:
        portable = self.cache.settings.target == "portable"
        # A trace that is recorded here may find its graph built under the other target.
        may_be_wanted = portable or self.cache.settings.direct
        refusal = self._why_not_portable() if may_be_wanted else ""
        self.can_be_portable = may_be_wanted and not refusal
        if portable and refusal:
            portable, self.caveat = False, f"not portable: {refusal}"
        if portable:
            self._growth.settings |= configuration.ON_BASELINE
        try:
            made = self.key_for(portable=portable)
        except UnkeyedExtensionError:  # PyTorch's own caches cannot tell it from another either
            self._growth.stands_in = True
            raise
        self.artifact.is_for_any_cpu = machine.is_only_for_gpus(self.call.devices())
        self._growth.stands_in = True
        self._compiler = None if self.artifact.is_for_any_cpu else machine.compiler()
        self.key = self.whole_key(made)
        self.artifact.kernel_stamp = key.kernel_stamp(made, self._compiler)
        if is_recording() or (self.cache.settings.direct and self.call.has_gradients()):
            self._write_graph()  # before the compile changes it
        return made

    def _why_not_portable(self) -> str:
        if any("flex_attention" in str(node.target) for node in self.call.nodes()):
            return "Inductor writes FlexAttention for one CPU and one number of threads"
        try:
            configuration.check_portable(self.call.devices(), configuration.changed_settings())
        except UncacheableError as refusal:
            return str(refusal)
        return ""

    def key_for(self, *, portable: bool) -> Key:
        return key.key_for(self.call, self.subject.name, portable=portable)

    def why_not(self, conditions: Conditions) -> Reason | None:
        if self._compiler not in (None, conditions["toolchain"]):
            return OTHER_COMPILER
        if not self.call.satisfies(conditions["guards"]):
            return Reason("shapes", "the stored code assumed other sizes")
        return None

    def build(self, draft: Draft) -> tuple[Compiled, Conditions]:
        artifact, collectives = self.artifact, ranks.collectives_so_far()
        draft.value = compiled = self._served_by(self._growth)
        if artifact.compiles > artifact.graphs_added:
            raise UncacheableError(
                f"Inductor cannot cache it: {artifact.refusal or 'no reason'}", Cause.RUNTIME
            )
        if ranks.collectives_so_far() != collectives:
            raise UncacheableError(
                "the ranks talked while it was compiled, so all have to compile", Cause.RANKS
            )
        artifact.write(draft.folder)
        # Inductor may assume more of the sizes than Dynamo does.
        return compiled, {"toolchain": self._compiler, "guards": self.call.guards()}

    def load(self, entry: Entry) -> Compiled | Completed[Compiled]:
        self.artifact.fill_from(entry)
        tuning.restore(self.artifact)
        began, compiled = time.perf_counter(), self._served_by(self._growth)
        self._growth.stored_as(self.cache, self.key.under(entry.conditions), hit=True)
        self._growth.keep(time.perf_counter() - began if self.artifact.compiles else 0)
        if self.artifact.compiles:
            return Completed(compiled, Reason("operators", "AOTAutograd now traces it differently"))
        return compiled

    def verify(self, entry: Entry) -> Verdict:
        if any("autotune" in name for name in configuration.changed_settings()):
            return Verdict(None, "autotuning may choose otherwise each time")
        stored, fresh = Artifact(), Growth(Artifact(self.artifact.kernel_stamp), self.subject)
        stored.fill_from(entry)
        fresh.settings = self._growth.settings
        self._served_by(fresh)
        new = _code_in(fresh.artifact) - _code_in(stored)
        return Verdict(not new, "Inductor now writes other code")

    def differences(self, old: Manifest, new: Key) -> list[Reason]:
        return key.explained(old.key, new.components)

    def write_down(self, folder: Path, whole: Key) -> dict[str, Any]:
        return recording.write("graph", self.recorded(), folder, whole)

    def recorded(self) -> dict[str, Any]:
        """What it takes to compile it again without the program. Raises UncacheableError."""
        if isinstance(graph := self._written or self._write_graph(), UncacheableError):
            raise graph
        return {"graph": graph, "components": self.key.components, "source": self.key.source}

    def meanwhile(self) -> Callable[[], Compiled] | None:
        frame = frame_being_traced()
        return frame and (lambda: until_built(self.call.graph, frame.f_code, self.cache, self.key))

    def is_a_failure(self, error: BaseException) -> bool:
        dynamos = torch._dynamo.exc
        return not isinstance(
            error, dynamos.RestartAnalysis | dynamos.SkipFrame | dynamos.Unsupported
        )

    def waits_for_others(self, frame: FrameType) -> bool:
        return ranks.is_in_a_collective(frame)

    def plain(self) -> Compiled:
        if not self._growth.stands_in:
            return self.call()  # type: ignore[no-any-return]
        with self.artifact.in_use():
            return self.call()  # type: ignore[no-any-return]

    def ended(self, outcome: Outcome[Any]) -> None:
        if outcome.entry and outcome.key:
            self._growth.stored_as(self.cache, outcome.key, hit=outcome.name == "hit")
            if any(device != "cpu" for device in self.call.devices()):
                outcome.value.graphkey_growth = self._growth
        for observer in observers:
            observer(self, outcome)

    def _served_by(self, growth: Growth) -> Compiled:
        """AOTAutograd takes what the artifact has, and compiles into it what it lacks."""
        with growth.compiling():
            try:
                return self.call()  # type: ignore[no-any-return]
            except Exception as error:
                raise OwnError(error) from None

    def _write_graph(self) -> bytes | UncacheableError:
        from graphkey._runtimes.torch.inductor.writing import graph_bytes

        try:
            self._written = graph_bytes(self.call)
        except UncacheableError as error:
            self._written = error.with_traceback(None)
        return self._written


def _code_in(artifact: Artifact) -> set[str]:
    sources = (graph.source_code for graph, _ in artifact.pickles(GRAPH))
    return {re.sub(r"(?m)^\s*#.*\n", "", source) for source in sources}
