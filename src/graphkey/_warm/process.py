"""Does one task in a process of its own, so that a compiler's crash costs that task alone."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from graphkey._base.settings import OF_A_RUN


def in_subprocess(job: dict[str, Any], temporary: Path | None = None) -> dict[str, Any]:
    """A job with an `order` runs on the Python, and in the folder, of the program that gave it."""
    started, order = time.perf_counter(), job.get("order", {})
    python, *places = order.get("python") or [sys.executable]
    environment = os.environ | job.get("task", {}).get("environment", {})
    if order:  # it is no start of the program's
        environment = {n: v for n, v in environment.items() if not n.startswith(OF_A_RUN)}
        environment |= {"TMPDIR": str(temporary), "PYTHONPATH": os.pathsep.join(places)}
    with tempfile.TemporaryDirectory(prefix="graphkey-", dir=temporary) as folder:
        answer = Path(folder, "answer")  # not stdout, where compilers print
        done = subprocess.run(
            [python, "-P", "-m", "graphkey._warm.worker", str(answer)],
            input=json.dumps(job, default=str).encode(),
            env=environment,
            cwd=order["folder"] if order and os.path.isdir(order["folder"]) else None,
            capture_output=True,
        )
        report = json.loads(answer.read_bytes()) if answer.exists() else None
    died = {"status": "failed", "detail": f"its process died with status {done.returncode}"}
    return (report or died) | {"seconds": time.perf_counter() - started}
