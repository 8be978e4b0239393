"""Which releases of a runtime are cached: those listed, and builds that passed `selftest` here."""

import contextlib
import functools
import os
import re
import sys

from graphkey._base.digest import file_digest, hex_digest
from graphkey._base.errors import UnsupportedVersionError, UsageError
from graphkey._base.hardware import cpu
from graphkey._base.settings import OF_A_RUN, home_folder
from graphkey._version import __version__

ON_TRIAL = OF_A_RUN + "TRIAL"  # set in the processes of `selftest`
tried: dict[str, str] = {}  # the builds that this process has on trial, by their checks' names


def check_version(
    runtime: str, found: str, oldest: str, newest: str = "", *, checked_by: str = ""
) -> bool:
    """By the first two numbers. A hook into private parts names the `newest` that it knows.

    A newer release passes if the check of `selftest` that is named has accepted this build of it.
    Returns whether the release is listed.
    """
    if _numbers(oldest) <= _numbers(found) <= _numbers(newest or found):
        return True
    known = {oldest: oldest, "": f"{oldest} and later"}.get(newest, f"{oldest} to {newest}")
    message = f"graphkey supports {runtime} {known}, and this is {found}"
    if not checked_by or _numbers(found) < _numbers(oldest):
        raise UnsupportedVersionError(message)
    build = _build_of(runtime, found, checked_by)
    if os.environ.get(ON_TRIAL):
        tried[checked_by] = build
    elif not ((mark := _mark_of(build)) and os.path.exists(mark)):
        command = f"graphkey selftest --backend {checked_by}"
        raise UnsupportedVersionError(f"{message}. `{command}` can accept it for this machine")
    return False


def judge(build: str, *, passed: bool) -> None:
    if (mark := _mark_of(build)) is None:
        raise UsageError("a release cannot be accepted for a user with no home. Set HOME.")
    if passed:
        os.makedirs(os.path.dirname(mark), exist_ok=True)
        open(mark, "wb").close()
        return
    with contextlib.suppress(FileNotFoundError):
        os.unlink(mark)


def _numbers(version: str) -> list[int]:
    return [*map(int, re.findall(r"\d+", version)[:2])]


def _mark_of(build: str) -> str | None:
    folder = home_folder("config")
    return folder and os.path.join(folder, "accepted", build)


@functools.cache
def _build_of(runtime: str, version: str, checked_by: str) -> str:
    """Two builds of one version differ in the digests that their installer has listed."""
    import glob

    packages = os.path.dirname(os.path.dirname(str(sys.modules[runtime].__file__)))
    pattern = f"{runtime}*-{glob.escape(version.partition('+')[0])}*.dist-info/RECORD"
    lists = (os.path.join(packages, name) for name in sorted(glob.glob(pattern, root_dir=packages)))
    about = version, [*map(file_digest, lists)], sys.implementation.cache_tag, cpu(), __version__
    return f"{checked_by}-{hex_digest(ascii(about).encode())[:32]}"
