"""Switching graphkey on with no command line, and what that leaves as it was."""

import json
import sys

import pytest

from tests.support.processes import finish, python, spawn

pytest.importorskip("numba")
ON = {"GRAPHKEY_ENABLE": "1"}
HOOKED = "any(type(each).__name__ == '_GraphkeyFinder' for each in __import__('sys').meta_path)"


def test_the_variable_hooks_an_isolated_python_and_nothing_is_imported_without_it():
    code = f"import sys; print({HOOKED}, any('graphkey.' in f'{{name}}.' for name in sys.modules))"
    printed = [
        finish(spawn("-I", "-c", code, env=env)).stdout
        for env in (ON, {}, {"GRAPHKEY_ENABLE": "0"})
    ]
    assert printed == ["True True\n", "False False\n", "False False\n"]


def test_install_reaches_the_workers_that_the_program_spawns():
    code = f"""
    import graphkey, multiprocessing
    graphkey.install(direct=True)
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        print(*pool.map(eval, [{HOOKED!r}, "__import__('os').environ['GRAPHKEY_DIRECT']"]))
    """
    assert python(code).stdout == "True 1\n"


def test_graphkeys_own_commands_have_the_plain_runtimes():
    code = f"""
    import atexit, sys
    from graphkey._cli.entry import main
    atexit.register(lambda: print({HOOKED}))
    sys.argv[1:] = ["cache", "ls", "--json"]
    main()
    """
    assert python(code, env=ON).stdout.splitlines()[-1] == "False"


FINALIZERS = """
import gc, sys
class Noisy:
    def __init__(self, name): self.name, self.cycle = name, self
    def __del__(self): print("finalized", self.name)
early, kept = Noisy("early"), Noisy("kept")
kept.file = open(sys.argv[1], "w")
kept.file.write("never flushed")
exec(sys.argv[2])
import numba
print(gc.isenabled(), gc.get_threshold())
del early
exec(sys.argv[3])
print("the end")
"""


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("", "gc.collect()"),
        ("", "gc.disable()"),
        ("gc.disable()", "gc.collect()"),
        ("gc.set_threshold(5000, 9, 9)", "gc.collect()"),
        ("gc.freeze()", "gc.collect()"),
        ("", "gc.freeze(); gc.collect(); print(gc.get_freeze_count() > 0)"),
    ],
)
def test_finalizers_files_and_the_collectors_settings_are_as_without_it(before, after, tmp_path):
    def run(env):
        printed = python(FINALIZERS, tmp_path / "file", before, after, env=env).stdout
        until_the_end, _, at_exit = printed.partition("the end")
        return until_the_end, sorted(at_exit.split()), (tmp_path / "file").read_text()

    assert run(ON) == run({})


def test_the_collector_is_spared_a_runtimes_objects():
    code = "import gc, numba; print(gc.get_freeze_count() > len(gc.get_objects()))"
    assert python(code, env=ON).stdout == "True\n"


def cells_in_a_kernel(folder, *cells):
    """What each printed, in a real kernel."""
    client = pytest.importorskip("jupyter_client")
    manager = client.KernelManager(transport="ipc", ip=str(folder / "kernel"))
    manager.kernel_spec.argv[0] = sys.executable
    manager.start_kernel(cwd=str(folder))
    kernel, printed = manager.client(), []

    def note(message):
        content = message["content"]
        printed[-1] += content.get("text", "") + " ".join(content.get("traceback", ()))

    try:
        kernel.start_channels()
        kernel.wait_for_ready(120)
        for cell in cells:
            printed.append("")
            kernel.execute_interactive(cell, output_hook=note, timeout=600)
    finally:
        kernel.stop_channels()
        manager.shutdown_kernel()
    return printed


@pytest.mark.posix
@pytest.mark.slow
def test_a_notebooks_cells_hit_in_a_new_kernel_and_say_so(tmp_path_factory):
    pytest.importorskip("torch")
    cells = [
        "%load_ext graphkey",
        "import graphkey, json; graphkey.install(direct=True); graphkey.subscribe((events := []).append);",
        "import numba\n@numba.njit\ndef doubled(x): return x * 2\nprint(doubled(4))",
        "import torch\nclass Model(torch.nn.Module):\n  def forward(self, x): return x @ x",
        "print(torch.compile(Model())(torch.ones(3, 3))[0, 0].item())",
        "print(json.dumps([[each.outcome, each.direct] for each in events]))",
    ]
    first, second = (cells_in_a_kernel(tmp_path_factory.mktemp("k"), *cells) for _ in "12")
    assert json.loads(first[-1]) == [["miss", False]] * 2
    assert json.loads(second[-1]) == [["hit", False], ["hit", True]]
    assert first[2].splitlines()[-2:][-1].startswith("graphkey: 0 hits, 1 miss, 0 bypasses")
    assert "3.0\n" in second[4] and "graphkey: 1 hit, 0 misses" in second[4]
