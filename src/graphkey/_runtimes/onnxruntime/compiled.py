"""Artifacts of providers that compile: an EPContext model, or the provider's own engine folder."""

import functools
import os
import shutil
import tempfile
import threading
import weakref
from pathlib import Path
from typing import Any

from graphkey._models.backends.optional import Recipe
from graphkey._models.backends.request import Amend
from graphkey._models.backends.required import Details
from graphkey._runtimes.onnxruntime.optimized import model_input
from graphkey._runtimes.onnxruntime.options import DATA_FOLDER, Setup
from graphkey._runtimes.onnxruntime.providers import accelerators, effective_options
from graphkey._runtimes.onnxruntime.sessions import (
    as_the_callers,
    interface,
    open_session,
    quiet_options,
)
from graphkey.plugin import Cause, Request, UncacheableError

_MODEL, _ENGINES = "model.onnx", "engines"
WATCH_SECONDS = 5.0


def recipes(request: Request, name: str) -> list[Recipe]:
    provider = accelerators(request.options.providers, request.options.plugin)[name]
    if request.summary.format != "onnx":
        return []
    found: list[Recipe] = []
    # A context model renumbers the nodes left on the CPU, and so their random draws.
    if provider.makes_contexts and not request.summary.draws:
        found.append(_save_context)
    if provider.folder_option:
        found.append(functools.partial(_fill_folder, name))
    return found


def load(request: Request, named: str, details: Details) -> Any:
    setup: Setup = request.options
    folder = Path(named)
    config: dict[str, str | None] = {DATA_FOLDER: None, "session.load_model_format": None}
    if details["form"] == "context":
        return open_session(folder / _MODEL, setup, setup.session_options(config))
    model, where = _stored_model(setup, details["provider"], folder)
    options = setup.session_options(config | where)
    engines = _PrivateEngines(folder / _ENGINES, request.amend)
    try:
        providers = _with_folder(setup, details["provider"], engines.folder)
        session = open_session(model, setup, options, providers)
        if engines.were_all_rebuilt():
            raise RuntimeError("the provider cannot read what it saved, and compiles again")
    except BaseException:
        shutil.rmtree(engines.folder, ignore_errors=True)
        raise
    engines.watch_for_the_life_of(session._sess)
    return session


def _save_context(request: Request, folder: Path) -> Details | None:
    config = {
        "ep.context_enable": "1",
        "ep.context_file_path": str(folder / _MODEL),
        "ep.context_embed_mode": "0",
    }
    with model_input(request) as model:
        session = open_session(model, request.options, request.options.session_options(config))
    if not (folder / _MODEL).exists():
        raise RuntimeError("the provider wrote no context model")
    request.prove_against(as_the_callers(session, request))
    return {"form": "context", "interface": interface(session)}


def _fill_folder(name: str, request: Request, folder: Path) -> Details:
    """Providers name an engine after the model's file and nodes, so the model is kept with it."""
    source, setup = request.source, request.options
    if request.shapes or source.companions:
        with request.model_file(request.read_model()) as path:
            for written in path.parent.iterdir():
                written.rename(folder / written.name)
    else:
        source.main.copy_to(folder / _MODEL)
    (folder / _ENGINES).mkdir()
    providers = _with_folder(setup, name, folder / _ENGINES)
    model, where = _stored_model(setup, name, folder)
    session = open_session(model, setup, quiet_options(setup, where), providers)
    return {"form": "engines", "provider": name, "interface": interface(session)}


def _stored_model(
    setup: Setup, name: str, folder: Path
) -> tuple[Path | bytes, dict[str, str | None]]:
    """An entry moves, so a provider that would go by the model's path is given its bytes."""
    if accelerators(setup.providers)[name].names_files_by_path:
        return (folder / _MODEL).read_bytes(), {DATA_FOLDER: str(folder)}
    return folder / _MODEL, {DATA_FOLDER: None}


def _with_folder(setup: Setup, name: str, folder: Path) -> dict[str, dict[str, str]]:
    provider = accelerators(setup.providers)[name]
    own = {provider.folder_option: str(folder)}
    if provider.folder_switch:
        own[provider.folder_switch] = "True"
    return setup.providers | {name: effective_options(name, setup.providers[name]) | own}


class _PrivateEngines:
    """TensorRT rewrites an engine when a shape leaves its profile, so each session has a copy.

    What it builds is published when the session ends, and also once the folder has been still
    for a while, as a server is more often killed than ended.
    """

    def __init__(self, stored: Path, amend: Amend | None) -> None:
        self.folder = Path(tempfile.mkdtemp(prefix="graphkey-engines-"))
        if stored.exists():  # a bundle or a remote carries no empty folder
            shutil.copytree(stored, self.folder, dirs_exist_ok=True)
        self._amend = amend
        self._published = self._listing()
        self._process = os.getpid()
        self._closed = threading.Event()
        self._publishing = threading.RLock()

    def were_all_rebuilt(self) -> bool:
        return bool(self._published) and self._published.isdisjoint(self._listing())

    def watch_for_the_life_of(self, session: object) -> None:
        weakref.finalize(session, self._close)
        threading.Thread(target=self._watch, name="graphkey-engines", daemon=True).start()

    def _listing(self) -> set[tuple[str, int, int]]:
        try:
            found = [(str(path), path.stat()) for path in self.folder.rglob("*") if path.is_file()]
        except OSError:
            return set()
        return {(name, status.st_size, status.st_mtime_ns) for name, status in found}

    def _watch(self) -> None:
        earlier = self._published
        while not self._closed.wait(WATCH_SECONDS):
            if (now := self._listing()) == earlier:
                self._publish(now)
            earlier = now

    def _close(self) -> None:
        if os.getpid() == self._process:  # a forked child shares the parent's folder
            self._closed.set()
            with self._publishing:
                self._publish(self._listing())
                shutil.rmtree(self.folder, ignore_errors=True)

    def _publish(self, listing: set[tuple[str, int, int]]) -> None:
        def replace_engines(artifact: Path) -> None:
            shutil.rmtree(artifact / _ENGINES, ignore_errors=True)
            shutil.copytree(self.folder, artifact / _ENGINES)
            if self._listing() != listing:
                raise UncacheableError("the provider is still writing", Cause.STATE)

        with self._publishing:
            if self._amend and listing and listing != self._published:
                self._published = listing
                self._amend(replace_engines)
