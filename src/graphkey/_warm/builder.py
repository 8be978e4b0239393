"""Works off the builds that programs have left for later, one at a time and at low priority."""

import contextlib
import os
import time
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any

from graphkey._base.digest import hex_digest
from graphkey._base.errors import GraphkeyError, one_line
from graphkey._base.locking import try_lock, unlock
from graphkey._base.resources import usable_cores
from graphkey._base.settings import Settings
from graphkey._store import orders, scratch
from graphkey._store.directory import CacheDirectory
from graphkey._warm.process import in_subprocess
from graphkey._warm.tasks import tasks_of

_CORES_FOR_A_BUILD, _MOST_BUILDS, _POLL_SECONDS = 4, 4, 0.2


def serve(lock: int | None, fields: list[Any], route: str) -> None:
    """The builder's own process, which holds its route's lock."""
    with contextlib.suppress(OSError, AttributeError):
        os.nice(19)
        Path("/proc/self/oom_score_adj").write_text("1000")  # it goes before the program does
    settings = Settings.from_json(fields)
    directory = CacheDirectory.named_by(settings)
    lock = os.open(directory.path("locks", route), os.O_RDWR) if lock is None else lock
    while try_lock(lock):
        while found := _first_of(directory, route):
            build(directory, settings, *found)
        unlock(lock)
        # A program may have added one, and seen the lock just before it was given up.
        if not _first_of(directory, route):
            break


def build(directory: CacheDirectory, settings: Settings, key: str, order: orders.Order) -> None:
    """The order goes whatever comes of it, so that one which crashes is not tried for ever."""
    place = Path(directory.path(orders.FOLDER, key))
    # Whatever the compiler leaves behind lies in the cache, which clears it away after a kill.
    (temporary := scratch.new_path(directory)).mkdir(mode=0o700)
    try:
        [task] = tasks_of(order.table | {"environment": order.environment}, place)
        chosen = settings._asdict() | order.settings | {"dir": directory.named}
        job = {"task": asdict(task), "settings": chosen, "order": order._asdict(), "key": key}
        with _turn(directory):
            report = in_subprocess(job, temporary)
    except (OSError, GraphkeyError) as error:
        report = {"status": "failed", "detail": one_line(error)}
    if report["status"] == "failed":
        # A note under its key would count as outdated, if only the upload has failed.
        name = f"{key}-upload" if os.path.isdir(directory.path("entries", key)) else key
        orders.note_failure(directory, name, f"{order.name} failed: {report['detail']}")
    scratch.delete(temporary)
    with contextlib.suppress(OSError):
        scratch.discard(directory, place)


def _first_of(directory: CacheDirectory, route: str) -> tuple[str, orders.Order] | None:
    found = ((key, orders.read_order(directory, key)) for key in orders.waiting(directory))
    return next(((key, order) for key, order in found if order and order.route == route), None)


@contextlib.contextmanager
def _turn(directory: CacheDirectory) -> Iterator[None]:
    """However many programs use a cache, only so many of their builds run at once."""
    count = max(1, min(_MOST_BUILDS, usable_cores() // _CORES_FOR_A_BUILD))
    while True:
        for number in range(count):
            with directory.open("locks", hex_digest(b"builder %d" % number)) as lock:
                if try_lock(lock.fileno()):
                    yield
                    return
        time.sleep(_POLL_SECONDS)
