"""Whole programs that nobody changed, under `graphkey run`."""

import importlib.util
import shutil
import sys
from pathlib import Path

from benchmarks.harness import Program, Row, in_child, race
from benchmarks.setting import real

_RUN = [Path(sys.executable).with_name("graphkey"), "run", sys.executable]


def launcher():
    program = f"import onnxruntime; onnxruntime.InferenceSession({real('minilm')!r})"
    us, installed = race(
        Program("graphkey run", [*_RUN, "-c", program]),
        Program("`graphkey.install()`", ["-c", f"import graphkey; graphkey.install(); {program}"]),
        rounds=31,
        warm_up=2,
    )
    yield Row("`graphkey run`, whole process, MiniLM", us, [installed], 1.15)


def clients():
    for client, most, rounds in (
        ("piper", None, 7),
        ("fastembed", 1 / 1.2, 15),
        ("rapidocr", None, 5),
    ):
        yield _client(client, most, rounds)


def torch_program():
    program = [Path(__file__).parents[1] / "client_programs.py", "torch.compile"]
    offline = {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_PROGRESS_BARS": "1"}
    in_child(
        "import transformers as t; t.AutoModel.from_pretrained('sentence-transformers/all-MiniLM-L6-v2')"
    )

    def contender(name, arguments, folder, empty):
        before = (lambda: shutil.rmtree(folder, ignore_errors=True)) if empty else (lambda: None)
        return Program(
            name,
            arguments,
            before,
            env=offline | {"TORCHINDUCTOR_CACHE_DIR": str(Path(folder).absolute())},
        )

    us, cold, warm = race(
        contender("graphkey run", [*_RUN, *program], "unused", True),
        contender("no cache", program, "emptied", True),
        contender("Inductor's warm cache", program, "kept", False),
        rounds=2,
    )
    for peer in (cold, warm):
        yield Row("an unchanged program: torch.compile", us, [peer])


def optimum():
    """These want an older transformers than the PyTorch group, so an environment of their own."""
    if importlib.util.find_spec("optimum"):
        for client in (
            "optimum-intel encoder",
            "optimum-intel decoder",
            "sentence-transformers",
            "optimum",
        ):
            yield _client(client, None, 3)


def _client(client, most, rounds):
    code = f"import benchmarks.client_programs as c; print('', *c.arguments_for({client!r}), sep='\\nargument ')"
    arguments = [each.strip() for each in in_child(code).split("argument ")[1:]]
    program = [Path(__file__).parents[1] / "client_programs.py", *arguments]
    us, plain = race(
        Program("graphkey run", [*_RUN, *program]), Program("no cache", program), rounds=rounds
    )
    return Row(f"an unchanged program: {client}", us, [plain], most)
