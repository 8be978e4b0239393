"""Leaves a build to another process, under the setting `build = "background"`."""

import contextlib
import json
import os
import sys
from typing import Any, TypeVar

from graphkey._base import processes
from graphkey._base.digest import encode, hex_digest
from graphkey._base.errors import GraphkeyError
from graphkey._base.locking import is_locked, try_lock
from graphkey._base.program import program_identity
from graphkey._core.finding import Lookup
from graphkey._core.outcome import Outcome, Reason
from graphkey._core.recording import variables
from graphkey._store import orders, scratch
from graphkey._store.directory import CacheDirectory
from graphkey._store.listing import tree_size

T = TypeVar("T")
_MOST_WAITING = 256
# Settings that hold a secret are not written down. The builder gets them as it starts.
_WRITTEN = ("namespace", "target", "share_packed", "max_size", "program", "refresh", "memo")


def postpone(lookup: Lookup[T], why: Reason) -> Outcome[T] | None:
    """None if the job has to be built here and now."""
    job, directory = lookup.job, lookup.store.directory
    if processes.interpreter() is None or len(orders.waiting(directory)) >= _MOST_WAITING:
        return None
    if (meanwhile := job.meanwhile()) is None:
        return None
    reason = Reason(why.label, f"{why.text}; it is being built in the background")
    route, place = _route(lookup), directory.path(orders.FOLDER, lookup.key)
    if _is_orphaned(directory, lookup.key, route):
        with contextlib.suppress(OSError):
            scratch.discard(directory, place)
    if not os.path.isdir(place):
        (folder := scratch.new_path(directory)).mkdir(mode=0o700)
        try:
            if (table := job.write_down(folder, lookup.key)) is None:
                return None
            order = _order(lookup, table, str(folder), route)
            (folder / orders.ORDER).write_text(json.dumps(order), encoding="ascii")
            directory.folder(orders.FOLDER)
            with contextlib.suppress(OSError):  # another process has just ordered it
                size = tree_size(folder)
                folder.rename(place)
                lookup.store.usage.add({"bytes": size})
        except GraphkeyError:
            return None
        finally:
            scratch.delete(folder)
    try:
        value = meanwhile()
    except Exception:  # the model is at fault, and a build here will say so in the runtime's words
        with contextlib.suppress(OSError):
            scratch.discard(directory, place)
        return None
    with contextlib.suppress(OSError, GraphkeyError), directory.open("locks", route) as lock:
        if try_lock(lock.fileno()):
            settings = lookup.settings._replace(dir=directory.named)
            processes.detach("graphkey._warm.builder", settings, route, lock=lock.fileno())
    return Outcome("pending", value, reason, lookup.key)


def _is_orphaned(directory: CacheDirectory, key: str, route: str) -> bool:
    """Whether it waits for another route's builder, which is gone. Ours would pass it over."""
    if not os.path.isdir(directory.path(orders.FOLDER, key)):
        return False
    order = orders.read_order(directory, key)
    theirs = os.path.basename(order.route) if order else ""
    return theirs != route and not (theirs and is_locked(directory.path("locks", theirs)))


def _route(lookup: Lookup[Any]) -> str:
    """Programs with one route can have one builder: it needs no variable that they lack."""
    settings, user = lookup.settings, getattr(os, "geteuid", int)()
    secrets = (
        settings.remote,
        settings.remote_token,
        settings.signing_key,
        settings.trusted_keys,
        settings.trust_unsigned,
    )
    return hex_digest(encode(f"build {user} {sys.prefix} {secrets} {sorted(os.environ)}"))


def _order(lookup: Lookup[Any], table: dict[str, Any], folder: str, route: str) -> orders.Order:
    return orders.Order(
        name=lookup.job.subject.name,
        table=table | {"path": table["path"].removeprefix(folder + os.sep)},
        components=lookup.key.components,
        settings={name: getattr(lookup.settings, name) for name in _WRITTEN}
        | {"program": lookup.cache.program},
        environment={name: os.environ[name] for name in variables(lookup.key)},
        python=[processes.interpreter() or "", *filter(os.path.isabs, map(str, sys.path))],
        folder=os.getcwd(),
        identity=program_identity(),
        route=route,
    )
