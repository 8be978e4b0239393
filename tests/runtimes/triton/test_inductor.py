"""Inductor's real classes for Triton kernels, as far as they work with no card."""

import json

import pytest

from tests.support.processes import ROOT, outcomes, run_events

pytest.importorskip("triton")
pytest.importorskip("torch")
HEAD = """
import json, os, pickle, sys, types, torch, triton, triton.language as tl
import tests.support.stand_in_gpu
from graphkey._runtimes.torch.inductor import artifact, gpu, hook, tuning
hook.PATCHES.install()
"""
KERNEL = """
from torch._inductor import async_compile, codecache, triton_bundler
from torch._inductor.runtime import triton_heuristics
SOURCE = f'''
import triton, triton.language as tl
from torch._inductor.runtime import triton_helpers, triton_heuristics
from torch._inductor.runtime.hints import DeviceProperties
@triton_heuristics.pointwise(
    size_hints={{'x': 1 << 20}}, filename=__file__, inductor_meta={{'grid_type': 'Grid1D', 'kernel_name': 'doubled', 'max_autotune': True}},
    triton_meta={{'signature': {{'out': '*fp32', 'xnumel': 'i32', 'XBLOCK': 'constexpr'}}, 'constants': {{}}, 'configs': [{{}}],
        'device': DeviceProperties(type='cuda', index={sys.argv[1]}, multi_processor_count=132, cc=90, major=9, warp_size=32)}})
@triton.jit
def doubled(out, xnumel, XBLOCK: tl.constexpr):
    at = tl.program_id(0) * XBLOCK + tl.arange(0, XBLOCK)
    tl.store(out + at, triton_helpers.maximum(tl.load(out + at), 0.0) * 2)
'''
triton_heuristics.triton_helpers.set_driver_to_gpu = lambda: None
triton_heuristics.CachingAutotuner._make_launchers = lambda self: None
"""
BUILDER = """
triton_bundler.TritonBundler.begin_compile()
with (made := artifact.Artifact()).in_use():
    kernel = async_compile.AsyncCompile().triton("doubled", SOURCE)
bundle = triton_bundler.TritonBundler.collect()[0]
kernel.save_cache_hook(kernel.compile_results[1].config, 0)
open("bundle", "wb").write(pickle.dumps(gpu.Movable(bundle)))
print(json.dumps([len(kernel.compile_results), len(bundle.static_autotuners), made.added]))
"""
READER = """
bundle = pickle.load(open("bundle", "rb"))
triton_bundler.TritonBundler.read_and_emit(bundle)
held = artifact.Artifact()
held._held = json.loads(sys.argv[2])
tuning.restore(held)
kernel = async_compile.AsyncCompile().triton("doubled", SOURCE)
paths = [kernel.filename, kernel.save_cache_hook.__self__.local_cache[1], kernel.compile_results[0].kernel.cubin_path]
print(json.dumps([len(kernel.compile_results), paths]))
"""


@pytest.fixture
def run(tmp_path):
    def run(code, *arguments, home="builder"):
        (tmp_path / "program.py").write_text(HEAD + code)
        env = {"PYTHONPATH": str(ROOT), "TORCHINDUCTOR_CACHE_DIR": str(tmp_path / home)}
        printed, events = run_events(tmp_path, "program.py", *arguments, env=env)
        return json.loads(printed), events

    return run


def test_bundled_kernels_and_their_tuning_move_to_another_home_and_ranks_share_kernels(
    run, tmp_path, cache
):
    (choices, bundled, tuned), events = run(KERNEL + BUILDER, 0)
    assert (choices > 1, bundled, len(tuned), outcomes(events)) == (True, 1, 1, [])
    assert str(tmp_path).encode() not in (tmp_path / "bundle").read_bytes()
    assert len(cache.entries()) == choices

    (left, paths), _ = run(KERNEL + READER, 0, json.dumps(tuned), home="reader")
    assert left == 1
    assert all(path.startswith(str(tmp_path / "reader")) for path in paths)

    assert run(KERNEL + BUILDER, 3, home="another rank")[0][0] == len(cache.entries()) == choices


KEYS = """
from torch._higher_order_ops.triton_kernel_wrap import kernel_side_table as table
from graphkey._runtimes.torch import context, machine
from graphkey.plugin import UncacheableError
sizes = types.ModuleType("sizes")
@triton.jit
def kernel(out, N: tl.constexpr): tl.store(out, sizes.K)
def keyed(K=1, **tuning):
    sizes.K = tl.constexpr(K)
    tuner = triton.autotune([triton.Config({"N": 1})], key=[], **tuning)(kernel)
    named = {"kernel_idx": table.add_kernel(tuner), "constant_args_idx": table.add_constant_args({})}
    return gpu.keyed_kernels([types.SimpleNamespace(kwargs=named)])["kernels"]
kernels = [keyed(), keyed(), keyed(2), keyed(restore_value=["out"]), keyed(reset_to_zero=["out"])]

card = types.SimpleNamespace(name="Stand-in", major=9, minor=0, multi_processor_count=132)
torch.cuda.is_available, torch.cuda.get_device_properties = lambda: True, lambda device: card
torch.cuda.current_device, torch.backends.cudnn.version = lambda: 3, lambda: 90000
def key(): return str(context.options(["cuda:0"]) | context.target(["cuda:0"], portable=False))
keys = [key()]
torch.set_num_threads(torch.get_num_threads() + 1), keys.append(key())
torch._C._set_sm_carveout_experimental(8), keys.append(key())
os.environ["PTXAS_OPTIONS"] = "-O1"; keys.append(key())
triton.knobs.language.fp32_default = "ieee"; keys.append(key())
card.name = "Another"; keys.append(key())
names = [machine.device_name(torch.device("cuda", 3))]
torch.compiler.config = types.SimpleNamespace(compile_on_one_rank=True)
names += [machine.device_name(torch.device("cuda", at)) for at in (3, 2)]
torch._inductor.config.cpp_wrapper = True
try: gpu.check_cacheable(["cuda:0"])
except UncacheableError: names.append("refused")
hosts = ["target cpu" in context.target(each, portable=False) for each in (["cuda:0"], ["cpu", "cuda:0"])]
print(json.dumps([[*map(kernels.index, kernels)], [*map(keys.index, keys)], names, hosts]))
"""


def test_a_key_for_a_gpu_has_the_card_its_settings_and_the_kernels_but_not_the_host(run):
    assert run(KEYS)[0] == [
        [0, 0, 2, 3, 4],
        [0, 0, 2, 3, 4, 5],
        ["cuda:3", "cuda", "cuda:2", "refused"],
        [False, True],
    ]
