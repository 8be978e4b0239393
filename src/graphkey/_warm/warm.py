"""Turns a warm-up list into tasks, and gathers how they went."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import asdict, dataclass
from typing import Any

from graphkey._base.resources import usable_cores
from graphkey._base.settings import Settings
from graphkey._warm.cluster import Report, run_on_cluster
from graphkey._warm.process import in_subprocess
from graphkey._warm.tasks import Task, read_list

# Each compiler uses several cores, and can use gigabytes.
_MAX_DEFAULT_PROCESSES = 4


@dataclass(frozen=True)
class Warmed:
    """`status` is built, cached, skipped (it would gain nothing), failed or missing."""

    model: str
    backend: str
    shapes: dict[str, tuple[int, ...]]
    hardware: str
    status: str
    detail: str
    seconds: float = 0.0
    name: str = ""


def warm(
    listing: str | os.PathLike[str],
    *,
    scheduler: str | None = None,
    check: bool = False,
    jobs: int | None = None,
    progress: Callable[[int, int], None] = lambda done, total: None,
) -> list[Warmed]:
    """Compile all that a warm-up list names, in local processes or on a Dask cluster."""
    tasks, settings = read_list(listing), Settings.load()
    # Workers keep their own folder, keys and credentials, but must fill the same remote.
    passed_on = {
        name: getattr(settings, name) or None
        for name in ("remote", "namespace", "trust_unsigned", "refresh")
    }
    passed_on |= {"share_packed": settings.share_packed}
    passed_on |= {"target": settings.target} if settings.target != "native" else {}
    common = {"settings": passed_on, "check": check, "for_others": scheduler is not None}
    work = [common | {"task": asdict(task)} for task in tasks]
    totals = [len(work)]
    reports = run_on_cluster(scheduler, work, totals.append) if scheduler else _run_here(work, jobs)
    found = []
    progress(0, totals[-1])
    for report in reports:
        found.append(report)
        progress(len(found), totals[-1])
    found.sort(key=lambda report: report[:2])
    return [_warmed(tasks[index], hardware, report) for index, hardware, report in found]


def _warmed(task: Task, hardware: str, report: dict[str, Any]) -> Warmed:
    name = task.name or os.path.basename(task.path)
    return Warmed(task.path, task.backend, task.shapes, hardware, name=name, **report)


def _run_here(work: list[dict[str, Any]], jobs: int | None) -> Iterator[Report]:
    pool = ThreadPoolExecutor(jobs or min(usable_cores(), _MAX_DEFAULT_PROCESSES))
    try:
        positions = {pool.submit(in_subprocess, job): index for index, job in enumerate(work)}
        for future in as_completed(positions):
            yield positions[future], "", future.result()
    finally:
        pool.shutdown(cancel_futures=True)
