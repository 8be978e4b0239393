"""No start is served what was compiled for another."""

import json

import pytest

from tests.support.processes import ROOT, python, run_events

pytest.importorskip("torch")


@pytest.mark.posix
@pytest.mark.slow
def test_a_second_start_that_differs_in_what_pytorch_does_not_key_is_right(tmp_path):
    """With direct mode, a start that is refused a candidate goes on to the graphs' entries."""
    command, env = ("-m", "tests.support.changed_programs"), {"PYTHONPATH": str(ROOT)}
    first, second = (
        json.loads(run_events(tmp_path, *command, start, flags=["--direct"], env=env)[0])
        for start in ("first", "second")
    )
    assert {name: seen for name, (seen, _) in first.items() if isinstance(seen, dict)} == {}
    assert {name: seen for name, (seen, right) in second.items() if seen != right} == {}


# Why nothing more is needed for each part of PyTorch's own keys, in any release that is supported.
COVERED = {
    "the graph's text or its inputs, and so the facts": """gm example_inputs fx_kwargs aot_config
        inputs_to_check var_to_hint_override act_input_paths""",
    "the modes": """default_dtype deterministic_algorithms deterministic_algorithms_settings
        cuda_matmul_settings grad_enabled default_cuda_device_index disable_amp autocast_state
        mm_template_allow_tf32 conv_template_allow_tf32 cpp_runtime_thread_count""",
    "the release and the target": "torch_version system_info",
    "the settings": """inductor_config inductor_config_comms autograd_config cache_key_tag
        pre_grad_custom_pass post_grad_custom_pre_pass post_grad_custom_post_pass
        joint_custom_pre_pass joint_custom_post_pass _fuse_ddp_communication_passes
        _pre_fusion_custom_pass _post_fusion_custom_pass _custom_partitioner_fn precompile_enabled
        custom_estimator_solver_uuids compile_on_one_rank provenance_tracking_level
        provenance_profiler_markers provenance_tracking_to_timeline""",
    "the extensions": """custom_backend_passes custom_backend_codegen_configs
        custom_backend_codegen_implications""",
    "a function that has it is always traced": """saved_tensors_hooks_fx_wrap_cache_hashes
        user_defined_triton_source triton_kernel_source_codes sac_context_fn_hashes
        constant_annotations cudagraph_annotation cudagraph_override
        region_activation_memory_budget nested_inductor_config_patches
        region_activation_memory_budget_annotations""",
    "it says only by which route C++ calls one of torch's kernels": "aten_c_shim_ops",
}


def test_all_that_is_in_pytorchs_own_keys_is_in_ours():
    """A direct hit works out none of PyTorch's keys, and nor does a package of AOTInductor's."""
    code = """
    import inspect, re
    from torch._functorch._aot_autograd.autograd_cache import AOTAutogradCacheDetails as details
    for kind in details.__mro__[:2]:
        print(*re.findall(r"self\\.(\\w+)(?:: [^=]+)? = ", inspect.getsource(kind)))
    """
    parts = set(python(code).stdout.split())
    assert {"gm", "inductor_config"} <= parts
    assert parts - set(" ".join(COVERED.values()).split()) == set()
