"""Whole programs that nobody changed, under `graphkey run`."""

from benchmarks.harness import Program, Row, Start, in_child, race
from benchmarks.setting import PROGRAMS, RUN, real


def launcher():
    program = f"import onnxruntime; onnxruntime.InferenceSession({real('minilm')!r})"
    us, installed = race(
        Program("graphkey run", [*RUN, "-c", program]),
        Program("`graphkey.install()`", ["-c", f"import graphkey; graphkey.install(); {program}"]),
        rounds=11,
        warm_up=2,
    )
    yield Row("`graphkey run`, whole process, MiniLM", us, [installed], 1.15)


def clients():
    for client, most, rounds in (
        ("piper", None, 5),
        ("fastembed", 1 / 1.2, 5),
        ("rapidocr", None, 2),
    ):
        yield from _client(client, most, rounds)


def _client(client, most, rounds):
    code = f"import benchmarks.programs.clients as c; print('', *c.arguments_for({client!r}), sep='\\nargument ')"
    arguments = [each.strip() for each in in_child(code).split("argument ")[1:]]
    program = [PROGRAMS / "clients.py", *arguments]
    us, plain = race(
        Program("graphkey run", [*RUN, *program]), Program("no cache", program), rounds=rounds
    )
    yield Row(f"an unchanged program: {client}", us, [plain], most)
    yield Start(f"onnxruntime: {client}", plain, None, us)
