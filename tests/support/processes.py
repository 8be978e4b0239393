"""Real child processes."""

import json
import os
import subprocess
import sys
import textwrap
from pathlib import Path

ROOT = Path(__file__).parents[2]

# Starts a session on the scaler in argv[1] and reports what a user would see.
START = """
import json, sys, numpy, graphkey
session = graphkey.InferenceSession(sys.argv[1])
y = session.run(None, {"x": numpy.ones((1, 512), "float32")})[0]
result = session.cache_result
print(json.dumps({"outcome": result.outcome, "reason": result.reason, "y": numpy.unique(y).tolist()}))
"""


def spawn(*arguments, env=None, prefix=(), **options):
    return subprocess.Popen(
        [*prefix, sys.executable, *map(str, arguments)],
        env=os.environ | (env or {}),
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        **options,
    )


def finish(process, stdin=None, timeout=900):
    try:
        stdout, stderr = process.communicate(stdin, timeout=timeout)
    finally:
        process.kill()
    return subprocess.CompletedProcess(process.args, process.returncode, stdout, stderr)


def python(code, *arguments, **options):
    done = finish(spawn("-c", textwrap.dedent(code), *arguments, **options))
    assert done.returncode == 0, done.stderr
    return done


def spawn_start(path, before="", **options):
    return spawn("-c", textwrap.dedent(before) + START, path, **options)


def report_of(process):
    done = finish(process)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout) | {"warnings": done.stderr.splitlines()}


def start(path, before="", **options):
    return report_of(spawn_start(path, before, **options))


def cli(*arguments, stdin=None, **options):
    return finish(spawn("-m", "graphkey", *arguments, **options), stdin)


def cli_json(*arguments, status=0, **options):
    done = cli(*arguments, "--json", **options)
    assert done.returncode == status, done.stderr
    return json.loads(done.stdout)


def error_line(done):
    assert done.returncode == 2, done.stdout + done.stderr
    [line] = done.stderr.splitlines()
    assert line.startswith("error: ")
    return line


def run_events(folder, *arguments, flags=(), status=0, **options):
    """Runs Python under `graphkey run`. Gives what it printed, and its events."""
    report = Path(folder) / f"events-{os.urandom(4).hex()}"
    command = "run", "--report", report, *flags, "--", sys.executable, *arguments
    done = cli(*command, cwd=folder, **options)
    assert done.returncode == status, done.stderr
    return done.stdout, [*map(json.loads, report.read_text().splitlines())]


def outcomes(events):
    return [event["outcome"] for event in events]
