"""Measures the programs of docs/benchmarks.md again, or else the groups that are named.

Each row has graphkey, its peers, the ratio of its time to the best of theirs, and the target.

python -m benchmarks [GROUP...]
"""

import compileall
import contextlib
import os
import sys
import tempfile
from pathlib import Path

import graphkey
from benchmarks import report
from benchmarks.groups import GROUPS, OTHERS
from benchmarks.harness import Start

groups = {group.__name__: group for group in (*GROUPS, *OTHERS)}
if not set(sys.argv[1:]) <= groups.keys():
    sys.exit(f"{__doc__}\nGroups: {', '.join(groups)}")

# An installed package has its bytecode, as the peers do.
compileall.compile_dir(Path(graphkey.__file__).parent, quiet=1)
for name in [name for name in os.environ if name.startswith("GRAPHKEY_")]:
    del os.environ[name]
with tempfile.TemporaryDirectory(prefix="graphkey-") as folder, contextlib.chdir(folder):
    os.environ.update(
        GRAPHKEY_DIR="cache",
        XDG_CONFIG_HOME=folder,
        PYTHONPATH=str(Path(__file__).resolve().parents[1]),
        ORT_DISABLE_TELEMETRY="1",
        HF_HUB_DISABLE_TELEMETRY="1",
        CI="true",  # switches off OpenVINO's telemetry
    )
    for group in [groups[name] for name in sys.argv[1:]] or GROUPS:
        for found in group():
            if isinstance(found, Start):
                report.write(found)
                print(report.start_line(found), flush=True)
            else:
                print(found if isinstance(found, str) else report.line(found), flush=True)
