"""An entry's files, as the little cache of Inductor's that they are."""

import contextlib
import json
import os
import pickle
import threading
import weakref
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from graphkey._runtimes.torch.inductor.donation import allow_a_kept_graph
from graphkey._runtimes.torch.inductor.scrubbing import scrubbed_library, scrubbed_pickle
from graphkey.plugin import Cause, Entry, Mismatch, Reason, UncacheableError, hex_digest

GRAPH, AUTOGRAD, KERNEL, TUNING = "graph", "autograd", "kernel", "tuning"
_NOTES = "notes.json"
REPLACED = Reason("replaced", "its entry was replaced while it was read")


class Artifact:
    """What one of Dynamo's graphs was compiled to. A file's name starts with its kind and key.

    A `graph` is Inductor's code for a forward or a backward graph. An `autograd` ties those to the
    program's inputs and outputs. If there is a reason `to_retrace`, that step is done anew each
    time, and so the keys of the graphs see whatever the program's own code has made of them.
    """

    def __init__(self, kernel_stamp: str = "") -> None:
        self.kernel_stamp = kernel_stamp
        self.to_retrace = ""
        self.autograd_key = ""
        self.brought: dict[str, str] = {}  # the digests of the operators and classes in that key
        self.shares_memory = False  # whether two inputs do
        # Dynamo calls a part of a split graph on fake tensors first, which a stored `autograd`
        # cannot take. So only direct mode loads that.
        self.is_a_part = False
        self.compiles = self.graphs_added = 0
        self.is_for_any_cpu = False  # whether its key leaves out the CPU
        self.keep: weakref.WeakMethod[Callable[[], None]] | None = None  # stores what was added
        self.refusal = ""  # why Inductor would not cache a graph
        self.added: dict[str, bytes | str] = {}  # each pickle, and the path of each other file
        self.notes: dict[str, str] = {}  # what its compile has worked out, and a load need not
        self._held: dict[str, bytes | str] = {}

    def fill_from(self, entry: Entry) -> None:
        paths = {name: entry.file(name) for name in entry.manifest.files}
        with contextlib.suppress(FileNotFoundError):
            read = {
                n: Path(path).read_bytes() for n, path in paths.items() if n.endswith(".pickle")
            }
            if entry.in_place():
                self._held |= paths | read
                return
        raise Mismatch(REPLACED)

    def pickles(self, kind: str, key: str = "") -> Iterator[tuple[Any, bytes]]:
        if kind == AUTOGRAD and (self.to_retrace or self.is_a_part):
            return
        for name, content in sorted((self._held | self.added).items()):
            if name.startswith(f"{kind}-{key}") and isinstance(content, bytes):
                try:
                    made = pickle.loads(content)
                except Exception:  # as in PyTorch's own cache, it is then compiled again
                    continue
                yield allow_a_kept_graph(made) if kind == AUTOGRAD else made, content

    def add_pickle(self, kind: str, key: str, content: bytes) -> None:
        self.graphs_added += kind == GRAPH
        # Which of them overlap is then compiled in, with guards that a stored result lacks.
        if kind == AUTOGRAD and self.shares_memory and _writes_to_inputs(pickle.loads(content)):
            self.to_retrace = "it writes to an input that shares its memory with another"
        if kind != AUTOGRAD or not (self.to_retrace or (self.is_a_part and self.is_whole())):
            self.added[f"{kind}-{key}-{hex_digest(content)[:16]}.pickle"] = content

    def is_whole(self) -> bool:
        """A graph with gradients is not, until its backward graph has been compiled."""
        return any(n.startswith(f"{AUTOGRAD}-{self.autograd_key}") for n in self._held | self.added)

    def file(self, name: str) -> str | None:
        path = self._held.get(name)
        return path if isinstance(path, str) and os.path.exists(path) else None

    def note(self, name: str) -> str | None:
        if not self.notes and (path := self.file(_NOTES)):
            with contextlib.suppress(OSError):
                self.notes = json.loads(Path(path).read_bytes())
        return self.notes.get(name)

    def files(self, kind: str) -> dict[str, str]:
        return {n: p for n, p in self._held.items() if n.startswith(kind) and isinstance(p, str)}

    def write(self, folder: Path) -> None:
        """Adds what is new to an entry's folder."""
        if self.is_for_any_cpu and any(name.startswith(KERNEL) for name in self.added):
            raise UncacheableError(
                "its tensors are all on GPUs, but it has code for this CPU", Cause.HARDWARE
            )
        added, self.added = self.added, {}
        if self.notes and _NOTES not in self._held:
            (folder / _NOTES).write_text(json.dumps(self.notes), "ascii")
        for name, content in added.items():
            if isinstance(content, bytes):
                self._held[name], data = content, scrubbed_pickle(content)
            else:
                data = Path(content).read_bytes()
                data = scrubbed_library(data) if name.startswith(KERNEL) else data
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(data)

    @contextlib.contextmanager
    def in_use(self) -> Iterator[None]:
        """On this thread, it then stands in for the folders of PyTorch's own caches."""
        before, thread.artifact = thread.artifact, self
        try:
            yield
        finally:
            thread.artifact = before


class _Thread(threading.local):
    artifact: Artifact | None = None
    keying = ""  # the kind of pickle whose key PyTorch is working out
    # AOTAutograd saves its result just after the backward graph's compiler has returned.
    after_backward: tuple[Artifact, Callable[[], None]] | None = None


thread = _Thread()


def _writes_to_inputs(made: Any) -> bool:
    wrapped = any(getattr(each, "needs_post_compile", False) for each in made.dispatch_wrappers)
    inputs = made.runtime_metadata.input_info
    return wrapped or any(each.mutates_data or each.mutates_metadata for each in inputs)
