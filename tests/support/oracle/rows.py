"""Which case of the oracle earns which row of the table of safe steps.

    python -m tests.support.oracle.rows RELEASE LOG...

A case earns the rows that its trace used, if it hits and its change alters its answer. The command
takes what crossing.py printed on one release of torch, and writes few enough cases to earned.json.
"""

import json
import sys
from pathlib import Path

from graphkey._runtimes.torch.direct import coverage, review

RECORD = Path(__file__).with_name("earned.json")
ROWS = {
    *(f"kind {name}" for name in coverage.KINDS),
    *(f"builtin {name}" for name in coverage.BUILTINS),
    *(f"torch {name}" for name in coverage.TORCH_FUNCTIONS),
}


def of_a_call(function, kind):
    name = review._full_name(function)
    module = name.rpartition(".")[0]
    if kind == "TorchInGraphFunction" and module != "math":
        return f"torch {review.torchs_name_of(function)}"
    return f"builtin {name if name in coverage.BUILTINS else module + '.*'}"


def fewest(cases):
    left = {each["name"]: ROWS.intersection(each["rows"]) for each in cases if each["hits"]}
    chosen = {}
    while earned := left[name := max(sorted(left), key=lambda name: len(left[name]))]:
        chosen[name] = sorted(earned)
        left = {other: rows - earned for other, rows in left.items()}
    return chosen


def main(release, *logs):
    cases = [json.loads(line) for log in logs for line in Path(log).read_text().splitlines()]
    record = json.loads(RECORD.read_text())
    record[release] = {name: ", ".join(rows) for name, rows in sorted(fewest(cases).items())}
    RECORD.write_text(json.dumps(record, indent=1, ensure_ascii=False) + "\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
