"""Runs every benchmark and rewrites docs/benchmarks.md, or only the rows of the groups named.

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
from benchmarks.groups import GROUPS

groups = {group.__name__: group for group in GROUPS}
if not set(sys.argv[1:]) <= groups.keys():
    sys.exit(f"{__doc__}\nGroups: {', '.join(groups)}")

# An installed package has its bytecode, as the peers do.
compileall.compile_dir(Path(graphkey.__file__).parent, quiet=1)
rows, notes = [], []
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
    for name in sys.argv[1:] or groups:
        for found in groups[name]():
            (notes if isinstance(found, str) else rows).append(found)
            print(found if isinstance(found, str) else report.line(found), flush=True)
if sys.argv[1:]:
    report.update(map(report.line, rows))
else:
    report.write(rows, notes)
