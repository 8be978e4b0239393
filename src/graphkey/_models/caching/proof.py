"""Runs an artifact beside a fresh compile: before it is stored, and on request at each hit."""

import contextlib
import functools
from pathlib import Path
from typing import Any

from graphkey._base.errors import UncacheableError, one_line
from graphkey._base.failures import Unsupported
from graphkey._base.paths import as_path, temporary_folder, utf8_path
from graphkey._core.job import Verdict
from graphkey._models.backends.backend import Backend
from graphkey._models.backends.probe import Agreed, Differed, NotRun, Run, compare_runs
from graphkey._models.backends.request import Request
from graphkey._models.caching.uncached import load_uncached
from graphkey._store.entries import Entry

_PROBE_FAILED = "it is random, may have side effects, or does not run on the inputs at hand"


def prove(request: Request, backend: Backend, reloaded: Any, fresh: Any) -> str:
    """What the manifest says of the artifact. Raises Unsupported if it must not be stored."""
    # The caller gets `fresh`, and would miss the random numbers that a probe drew from it.
    why_not = "a run changes what the next one gives" if request.summary.stateful else ""
    verdict = _compare(request, backend, fresh, reloaded, why_not)
    if isinstance(verdict, Differed):
        raise Unsupported("failed proof", f"saving the compiled model breaks it: {verdict.how}")
    if isinstance(verdict, Agreed):
        return "proved"
    suspect = set(backend.suspect_operators)
    if suspects := sorted(suspect.intersection(request.summary.operators)):
        reason = f"saving is known to break {suspects[0]}, and no run can check it: {verdict.why}"
        raise Unsupported("failed proof", reason)
    return f"unproved: {verdict.why}"


def verify(request: Request, backend: Backend, entry: Entry) -> Verdict:
    """Both are loaded for this alone, so the caller's model has drawn no random number."""

    def compiled(folder: Path) -> Any:
        reference = backend.reference(request)
        return load_uncached(request, backend, folder) if reference is None else reference

    stored = backend.load(request, as_path(utf8_path(entry.artifact)), entry.manifest.details)
    with temporary_folder() as folder:
        try:
            fresh = compiled(folder / "first")
        except UncacheableError:
            raise
        except Exception as error:
            return Verdict(None, f"a fresh compile fails: {one_line(error, 200)}")
        verdict = _compare(request, backend, fresh, stored)
        if isinstance(verdict, Differed) and request.summary.stateful:
            pair = (compiled(folder / name) for name in ("second", "third"))
            if not isinstance(_compare(request, backend, next(pair), next(pair)), Agreed):
                verdict = NotRun("its outputs are random")
    if isinstance(verdict, NotRun):
        return Verdict(None, verdict.why)
    return Verdict(False, verdict.how) if isinstance(verdict, Differed) else Verdict(True, "")


def differs_from_whole(request: Request, backend: Backend, pieces: Run) -> str:
    """How a model's pieces differ from a fresh compile of all of it, if a run shows that."""
    if request.summary.hazard:
        return ""
    with temporary_folder() as folder:
        try:
            whole = functools.partial(backend.run, request, load_uncached(request, backend, folder))
        except Exception:
            return ""  # the backend lacks an operator, which is why a piece runs on another
        verdict = compare_runs(whole, pieces, request.summary, request.shapes)
    return verdict.how if isinstance(verdict, Differed) else ""


def _compare(
    request: Request, backend: Backend, fresh: Any, stored: Any, why_not: str = ""
) -> Agreed | Differed | NotRun:
    proving = backend
    wanted, found = map(proving.describe_ports, (fresh, stored))
    if found != wanted:
        return Differed(f"its ports are {found}, not {wanted}")
    if request.summary.hazard:
        return NotRun(request.summary.hazard)
    with contextlib.suppress(NotImplementedError):
        how = proving.probe(request, fresh, stored)
        return Differed(how) if how else Agreed(0) if how == "" else NotRun(_PROBE_FAILED)
    if why_not:
        return NotRun(why_not)
    expected, actual = (functools.partial(backend.run, request, each) for each in (fresh, stored))
    return compare_runs(expected, actual, request.summary, request.shapes)
