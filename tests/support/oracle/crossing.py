"""Starts each use of each value in direct mode, changes the value, and starts it again.

    python -m tests.support.oracle.crossing FOLDER PART PARTS [START OF A NAME ...]

Only the pairs are run whose answer the change alters in plain Python. It prints a line of JSON for
each: whether it hits unchanged, whether the changed start was stale, and which rows of the table of
safe steps the first used.
"""

import json
import os
import re
import sys
import warnings
import zlib
from pathlib import Path

import torch

from graphkey._runtimes.torch.direct import review, tracing
from tests.support.oracle import calls, rows, run, surface

used_rows = set()


def chosen(text, which):
    return re.sub("«(.*?)\\|(.*?)»", rf"\g<{which + 1}>", text, flags=re.DOTALL)


def source_of(defined, expression):
    function = f"def f(x, given):\n  return times(x, 2), {expression}\nCOMPILED = f\n"
    return f"{surface.HEAD}{calls.SETTINGS}{surface.ENTERED}{defined}\n{function}"


def programs():
    """Each with its name, and its two sources."""
    for kind, text in surface.VALUES.items():
        defined, _, value = text.rpartition("\n")
        for use in surface.USES:
            whole = f"{defined}\nV = {value}\nW = {chosen(value, 0)}"
            yield f"{kind}: {use}", [source_of(chosen(whole, which), use) for which in (0, 1)]
    for name, text in (surface.OTHERS | calls.CALLS).items():
        yield name, [source_of(*chosen(text, which).rsplit("\n", 1)) for which in (0, 1)]


def started(path, source, backend, **how):
    path.write_text(source)
    torch._dynamo.reset() if backend else None
    return run.start(path, None, backend, **how)


def crossed(path, first, second):
    """None if the change does not alter the answer, or if that differs at each start anyway."""
    before, after = (started(path, each, None)["result"] for each in (first, second))
    if before == after or before.startswith("raises"):
        return None
    kept = sys.modules[path.stem]  # so that the next start's objects have other addresses
    if started(path, second, None)["result"] != after:
        return None
    del kept
    used_rows.clear()
    started(path, first, "graphkey")
    unchanged = started(path, first, "graphkey", only_a_hit=True)
    seen = {"rows": sorted(used_rows), "hits": any(unchanged["direct"])}
    seen |= {} if seen["hits"] else {"why": started(path, first, "graphkey")["reasons"]}
    if seen["hits"] and unchanged["result"] != before:
        ours, fresh = (started(path, first, each)["result"] for each in ("graphkey", "eager"))
        if ours != fresh:
            return seen | {"stale": [ours, fresh]}
    ours = started(path, second, "graphkey", only_a_hit=True)
    if not any(ours["direct"]) or ours["result"] == after:
        return seen | {"stale": None}
    ours, fresh = (started(path, second, each)["result"] for each in ("graphkey", "eager"))
    return seen | {"stale": None if ours == fresh else [ours, fresh]}


def note_rows():
    """Those of each trace that is stored."""
    written, cover_of, functions = tracing.Tracing.written, review._cover_of, set()

    def noting_a_function(function, kind):
        functions.add(rows.of_a_call(function, kind))
        return cover_of(function, kind)

    def noting(self, *given):
        called = set(functions)
        functions.clear()
        result = written(self, *given)
        used_rows.update(called, (f"kind {review.kind_of(each)}" for each in self._trace.variables))
        return result

    tracing.Tracing.written, review._cover_of = noting, noting_a_function


def main(folder, part, parts, *words):
    os.environ |= {"GRAPHKEY_DIRECT": "1", "GRAPHKEY_DIR": str(Path(folder, "cache"))}
    warnings.simplefilter("ignore")
    torch._logging.set_logs(dynamo=50)
    torch.set_num_threads(1)
    torch._dynamo.guards.profile_guard_manager = lambda *_: 0.0  # 35 ms a frame, for a log
    note_rows()
    run.warm_up()
    for name, sources in programs():
        number = zlib.crc32(name.encode())
        is_wanted = any(name.startswith(word) for word in words) if words else True
        if name in surface.CRASHING:
            continue
        if is_wanted and number % int(parts) == int(part):
            path = Path(folder, f"crossing_{number}.py")
            if seen := crossed(path, *sources):
                print(json.dumps({"name": name} | seen), flush=True)
            path.unlink()


if __name__ == "__main__":
    main(*sys.argv[1:])
