"""Dynamo's guards, written down by their sources and kinds, and built again on live objects."""

import functools
from typing import Any

import torch
from torch._dynamo import guards, output_graph
from torch._guards import Guard, GuardsSet
from torch.fx.experimental.symbolic_shapes import _ShapeGuardsHelper

from graphkey._runtimes.torch.direct.reading import Frame
from graphkey.plugin import Cause, UncacheableError

BY_VALUE = "it takes its value from the live object, which a fact describes"
_KINDS = {
    BY_VALUE: """EQUALS_MATCH CONSTANT_MATCH BOOL_MATCH NONE_MATCH CONSTANT_SUBCLASS_MATCH ID_MATCH
        FUNCTION_MATCH CLASS_MATCH MODULE_MATCH CLOSURE_MATCH BUILTIN_MATCH FUNCTION_CODE_MATCH
        NATIVE_METHOD_MATCH DISPATCH_KEY_SET_MATCH""",
    "it takes the type, identity or keys of a live object that is described whole": """TYPE_MATCH
        TENSOR_MATCH DUPLICATE_INPUT NOT_NONE_MATCH WEAKREF_ALIVE HASATTR SEQUENCE_LENGTH
        EMPTY_NN_MODULE_HOOKS_DICT DICT_KEYS_MATCH MAPPING_KEYS_CHECK DICT_VERSION
        ORDERED_DICT_KEYS_MATCH ORDERED_DICT_ORDER_MATCH TENSOR_SUBCLASS_METADATA_MATCH""",
    "it compares with its own arguments": """DICT_CONTAINS DICT_NOT_CONTAINS SET_CONTAINS SHAPE_ENV
        SET_NOT_CONTAINS NOT_PRESENT_IN_GENERIC_DICT FAKE_TENSOR_MATCH NO_TANGENT_MATCH""",
    "it is about the process, which the conditions describe": """AUTOGRAD_SAVED_TENSORS_HOOKS
        DEFAULT_DEVICE DETERMINISTIC_ALGORITHMS DUAL_LEVEL FSDP_TRAINING_STATE FUNCTORCH_STACK_MATCH
        GLOBAL_STATE GRAD_MODE FX_ANNOTATION TORCH_FUNCTION_STATE""",
}
_COVERS = {name: cover for cover, names in _KINDS.items() for name in names.split()}


def kind_of_guard(guard: Any) -> str:
    """Why it may be built again. Raises UncacheableError if that is not known."""
    if (cover := _COVERS.get(name := guard.create_fn_name())) is None:
        raise UncacheableError(f"it has Dynamo's guard {name}, which is not covered", Cause.STEP)
    return cover


def written_guards(output: Any) -> dict[str, Any]:
    listed, shapes = [], list[str]()
    for guard in sorted(output.guards, key=Guard.sort_key):
        # A tensor's guard may come with the tensor, which its source gives too.
        named = {n: v for n, v in getattr(guard.create_fn, "keywords", {}).items() if n != "value"}
        listed.append((guard.originating_source, guard.create_fn_name(), named))
        shapes += guard.code_list or () if guard.create_fn_name() == "SHAPE_ENV" else ()
    layouts = {
        source: {
            part: guards.convert_to_concrete_values(layout[part]) for part in ("size", "stride")
        }
        for source, layout in output.input_source_to_sizes_strides.items()
    }
    return {
        "guards": listed,
        "shapes": list(dict.fromkeys(shapes)),
        "layouts": list(layouts.items()),
        "key order": list(output.guard_on_key_order),
        "of autograd": output.aotautograd_guards,
        "builtins": output.name_of_builtins_dict_key_in_fglobals,
    }


def built_guards(saved: dict[str, Any], frame: Frame, cache_entries: Any, on_failure: Any) -> Any:
    """Raises AssertionError if the guards do not hold for the frame."""

    def guard(source: Any, kind: str, named: dict[str, Any]) -> Any:
        create = getattr(guards.GuardBuilder, kind)
        return Guard(source, functools.partial(create, **named) if named else create)

    state = output_graph.OutputGraphGuardsState(
        local_scope=frame.variables,
        global_scope=frame.scope,
        torch_function_mode_stack=torch.overrides._get_current_function_mode_stack(),
        guard_on_key_order=set(saved["key order"]),
        input_source_to_sizes_strides=dict(saved["layouts"]),
        dual_level=torch.autograd.forward_ad._current_level,
        functorch_layers=[],
        current_device=torch.utils._device.CURRENT_DEVICE,
        global_state_guard=torch._C._dynamo.guards.GlobalStateGuard(),
        _guards=GuardsSet(
            torch.utils._ordered_set.OrderedSet(guard(*each) for each in saved["guards"])
        ),
        _aotautograd_guards=saved["of autograd"],
        name_of_builtins_dict_key_in_fglobals=saved["builtins"],
    )
    shapes = _ShapeGuardsHelper(saved["shapes"])
    return guards.CheckFunctionManager(
        frame.code,
        output_graph.OutputGraphCommon(state),
        cache_entries,
        on_failure,
        shape_code_parts=guards.ShapeCodeParts(shapes, shapes, None, True, []),
    ).guard_manager
