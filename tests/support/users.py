"""Runs programs as a user who is not root."""

import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.processes import ROOT

UID = 1000


def _possible():
    if sys.platform != "linux" or os.geteuid() or not shutil.which("setpriv"):
        return False
    return subprocess.run(["unshare", "-m", "true"], capture_output=True).returncode == 0


needs_another_user = pytest.mark.skipif(not _possible(), reason="needs root and a mount namespace")


def as_another_user(scratch, read_only=()):
    """A prefix for a command. In mounts of its own, it sees Python even if that is in root's home."""
    steps, covered = [], []
    hidden = {
        path: closed[-1]
        for path in map(Path, (sys.base_prefix, sys.prefix, ROOT))
        if (closed := [each for each in path.parents if not each.stat().st_mode & 0o001])
    }
    for number, path in enumerate(hidden):
        steps += [
            ["mkdir", "-p", scratch / str(number)],
            ["mount", "--bind", path, scratch / str(number)],
        ]
    for number, (path, closed) in enumerate(hidden.items()):
        steps += (
            []
            if closed in covered
            else [["mount", "-t", "tmpfs", "-o", "mode=755", "none", closed]]
        )
        steps += [["mkdir", "-p", path], ["mount", "--bind", scratch / str(number), path]]
        covered.append(closed)
    steps += [["mount", "--bind", "-o", "ro", path, path] for path in read_only]
    become = f'exec setpriv --reuid={UID} --regid={UID} --clear-groups "$@"'
    script = " && ".join([*(shlex.join(map(str, step)) for step in steps), become])
    return ["unshare", "-m", "sh", "-c", script, "-"]
