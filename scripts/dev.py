"""Sets up `.venv` in this checkout, then runs the demo or the tests. Needs only Python 3.11+.

python scripts/dev.py demo
python scripts/dev.py test [pytest arguments]
"""

import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
ENVIRONMENT = ROOT / ".venv"
PYTHON = ENVIRONMENT / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
TORCH = "torch==2.13.0"  # first and by itself, so that pip takes a CPU build where it has one
EMBED = ["-m", "graphkey", "run", "--direct", "--summary", "--", PYTHON, "examples/embed.py"]
JOBS = {
    "demo": ("torch", [EMBED, EMBED]),
    "test": (
        "test,torch",
        [["-m", "pytest", "-q", "-n", "auto", "--maxprocesses=4", "--dist=worksteal"]],
    ),
}


def install(extra):
    done = ENVIRONMENT / f"installed-{extra}.toml"
    project = (ROOT / "pyproject.toml").read_bytes()
    if done.exists() and done.read_bytes() == project:
        return
    print(f"Installing graphkey[{extra}] into .venv", file=sys.stderr)
    if not PYTHON.exists():
        venv.create(ENVIRONMENT, with_pip=True)
    for wanted in ([TORCH], ["-e", f".[{extra}]"]):
        subprocess.run([PYTHON, "-m", "pip", "install", "-q", *wanted], cwd=ROOT, check=True)
    done.write_bytes(project)


if __name__ == "__main__":
    if sys.version_info < (3, 11) or len(sys.argv) < 2 or sys.argv[1] not in JOBS:
        sys.exit(__doc__)
    extra, commands = JOBS[sys.argv[1]]
    install(extra)
    # An editable install has no bytecode, and hundreds of test processes would each compile it.
    subprocess.run([PYTHON, "-m", "compileall", "-q", "src"], cwd=ROOT, check=True)
    for command in commands:
        if status := subprocess.run([PYTHON, *command, *sys.argv[2:]], cwd=ROOT).returncode:
            sys.exit(status)
