"""Unchanged OpenVINO programs, each run with and without `graphkey run`."""

import json
import shutil
import sys
import textwrap
from pathlib import Path

import pytest

from tests.support.processes import ROOT, cli, python

openvino = pytest.importorskip("openvino")
from tests.support.openvino_models import affine, save  # noqa: E402

OPENING = f"""
import sys; sys.path.insert(0, {str(ROOT)!r})
import numpy as np, openvino
from tests.support.openvino_models import *
core = openvino.Core()
def show(compiled, x=X):
    request = compiled.create_infer_request()
    print([request.infer([x])[0].tolist() for _ in range(3)], [s.name for s in request.query_state()])
    print([(p.names, p.element_type, p.partial_shape) for p in compiled.inputs + compiled.outputs])
    print([compiled.get_property(name) for name in ("NETWORK_NAME", "EXECUTION_DEVICES", "PERFORMANCE_HINT")])
"""


@pytest.fixture
def run(tmp_path):
    """Gives what the program printed, and the report's records."""

    def run(code):
        report, code = tmp_path / "report.jsonl", OPENING + textwrap.dedent(code)
        done = cli("run", "--report", report, "--", sys.executable, "-c", code, cwd=tmp_path)
        assert done.returncode == 0, done.stderr
        return done.stdout, [json.loads(line) for line in report.read_text().splitlines()]

    return run


def plain(code, folder):
    return python(OPENING + textwrap.dedent(code), cwd=folder).stdout


def outcomes(records):
    return [record["outcome"] for record in records]


VARIANTS = """
    show(core.compile_model("model.xml", "CPU"))
    show(core.compile_model(model=affine(3), device_name="CPU", config={}))
    show(core.compile_model(open("model.xml", "rb").read(), "CPU", weights=np.float32([7, 7, 1, 1]).tobytes()))
    model = affine(3); model.reshape([1, 2])
    show(core.compile_model(model, "CPU"))
    for mean in (1.0, 2.0):
        steps = openvino.preprocess.PrePostProcessor(affine(3))
        steps.input().tensor().set_element_type(openvino.Type.u8)
        steps.input().preprocess().convert_element_type(openvino.Type.f32).mean(mean)
        show(core.compile_model(steps.build(), "CPU"), np.uint8([[4, 5]]))
    for step in (1.0, 2.0):
        show(core.compile_model(accumulator(step), "CPU"))
        show(core.compile_model(branching(step), "CPU"))
    core.set_property("CPU", {"PERFORMANCE_HINT": "THROUGHPUT"})
    show(core.compile_model("model.xml", "CPU"))
    core.set_property(device_name="CPU", property=("PERFORMANCE_HINT", "LATENCY"))
    show(core.compile_model("model.xml", "CPU"))
"""


def test_each_variant_has_its_own_entry_and_answers_as_it_would_uncached(run, tmp_path):
    save(affine(), tmp_path / "model.xml")
    expected = plain(VARIANTS, tmp_path)
    for outcome in ("miss", "hit"):
        printed, records = run(VARIANTS)
        assert (printed, outcomes(records)) == (expected, [outcome] * 12)


@pytest.mark.skipif(openvino.Core().available_devices != ["CPU"], reason="AUTO has a choice here")
def test_auto_is_cached_where_it_has_no_choice(run, tmp_path):
    code = """
        show(compiled := openvino.compile_model(affine()))
        print(compiled.get_property("MULTI_DEVICE_PRIORITIES"))
        show(core.compile_model(affine()))
        show(core.compile_model(affine(), "AUTO", {"MODEL_PRIORITY": "HIGH"}))"""
    printed, records = run(code)
    assert (printed, outcomes(records)) == (plain(code, tmp_path), ["miss", "hit", "bypass"])


@pytest.mark.parametrize(
    ("compiling", "outcome"),
    [
        ("core.compile_model('model.xml', 'CPU', {'CACHE_DIR': 'own'})", "miss"),
        ("core.set_property({'CACHE_DIR': 'own'}) or core.compile_model('model.xml', 'CPU')", "miss"),
        ("core.set_property({'CACHE_DIR': 'own'}) or core.compile_model('model.xml', 'HETERO:CPU')", "bypass"),
        ("core.compile_model(core.read_model('model.xml'), 'HETERO:CPU', {'CACHE_DIR': 'own'})", "bypass"),
    ],
)  # fmt: skip
def test_the_programs_own_cache_does_not_serve_old_weights(compiling, outcome, run, tmp_path):
    code = f"print(({compiling})(X)[0].tolist())"
    save(affine(2), tmp_path / "model.xml")
    assert plain(code, tmp_path) == run(code)[0] == "[[3.0, -3.0]]\n"
    shutil.copy(save(affine(5), tmp_path / "new.xml").with_suffix(".bin"), tmp_path / "model.bin")
    printed, records = run(code)
    assert (printed, outcomes(records)) == ("[[6.0, -9.0]]\n", [outcome])


def test_on_a_bypass_the_programs_own_cache_still_serves_it(run, tmp_path):
    code = """
        core.set_property({"CACHE_DIR": "own"})
        print(core.compile_model("model.xml", "HETERO:CPU").get_property("LOADED_FROM_CACHE"))"""
    save(affine(2), tmp_path / "model.xml")
    assert [run(code)[0] for _ in "12"] == ["False\n", "True\n"]


def test_an_extension_in_python_is_a_bypass(run):
    code = """
        core.add_extension(openvino.frontend.ConversionExtension("Own", lambda node: []))
        print(core.compile_model(affine(), "CPU")(X)[0].tolist())"""
    printed, [record] = run("        import openvino.frontend" + code)
    assert (printed, record["outcome"]) == ("[[3.0, -3.0]]\n", "bypass")
    assert "extension" in record["reason"]


def test_an_extensions_library_counts_by_content(tmp_path):
    from graphkey._runtimes.openvino.properties import keyed_history

    def keyed(name, content):
        (tmp_path / name).write_text(content)
        return keyed_history([("add_extension", (Path(tmp_path / name),))], "CPU")

    assert keyed("a.so", "one") == keyed("b.so", "one") != keyed("a.so", "two")


def test_a_core_from_before_install_is_a_bypass_and_says_why(tmp_path):
    code = "import graphkey; graphkey.install(); print(core.compile_model(affine(), 'CPU')(X)[0].tolist())"
    done = python(OPENING + code)
    assert done.stdout == "[[3.0, -3.0]]\n" and "before making it" in done.stderr


def test_openvinos_own_errors_come_through(run, tmp_path):
    code = """
        for arguments in (("missing.xml", "CPU"), (affine(), "NOWHERE"), (affine(), "CPU", {"NO_SUCH": 1})):
            try:
                core.compile_model(*arguments)
            except RuntimeError as error:
                print(error)"""
    assert run(code) == (plain(code, tmp_path), [])
