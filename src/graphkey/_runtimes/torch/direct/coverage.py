"""The steps of a trace that are known to be covered, and by what. Any other means a trace.

Dynamo is an interpreter. Each value in it is a *variable* of some kind, and all that it does to a
value is an *operation* on that variable. A name that is missing here, such as one that a later
torch brings, is refused: adding it is a claim that somebody has read what it does.
"""

import enum
import re


class Cover(enum.Enum):
    """What makes sure that a step would go the same way in another process."""

    NOTHING = "it reads nothing but other variables"
    OBJECT = "its real object is described whole, with each attribute that has a name in use"
    ATTRIBUTE = "as OBJECT, and the name joins those in use; of a module, it is looked up again"
    WHOLE = "as OBJECT, and through every attribute, if the real object was given to native code"
    KEY = "as OBJECT; of a registry, such as `sys.modules`, only that key is looked up again"
    ORDER = "as OBJECT; the order of a set has to be the same in every process"
    FUNCTION = "that depends on which function is called: see `BUILTINS` and `TORCH_FUNCTIONS`"
    AGAIN = "the call is made again, and has to give the same"
    ADDRESS = "the number may only be compared with others like it, and may not leave the trace"
    MODES = "the global modes, which are among a candidate's conditions"
    TORCHS = "it runs a function on Dynamo's own state, which has to be one of torch's"
    GRAPH = "it ends up in the graph, whose inputs are described"


def _each(names: str, value: object) -> dict[str, object]:
    return dict.fromkeys(names.split(), value)


# Dynamo's methods, by the operation that each is. Its releases have several names for most.
OPERATIONS = {
    **_each(
        """clone visit debug_repr python_type python_type_name python_qualified_name _cpython_type
        is_python_constant is_constant_match is_constant_none is_symnode_like is_tensor is_proxy
        is_hashable is_python_hashable as_proxy maybe_fx_node make_guard realize unwrap is_realized
        is_strict_mode is_mutable is_immutable build set_name_hint set_source_location
        with_source_location reconstruct reconstruct_pycode _contains_self_reference
        get_handler_type_for_dispatch get_real_python_backed_value get_id_guard_type
        _nb_slot_not_implemented _add_call_once_guard _lookup_tp_table lookup_tp_getset_member
        lookup_tp_method lookup_slotdefs method_flags_type _hasattr_check_side_effects
        has_unpack_var_sequence has_force_unpack_var_sequence get_dict_vt""",
        "bookkeeping",
    ),
    **_each(
        """var_getattr const_getattr call_obj_hasattr getattro_impl tp_getattro_impl
        lookup_instance_dict call_getattr_fallback tp_setattro_impl""",
        "attribute",
    ),
    "call_method": "method",
    **_each("call_function tp_init_impl tp_new_impl tp_descr_get_impl tp_descr_set_impl", "call"),
    **_each("mp_subscript_impl sq_item_impl sq_contains sq_contains_impl", "look-up"),
    **_each("mp_ass_subscript_impl sq_ass_item_impl", "store"),
    **_each("sq_length mp_length sq_length_impl mp_length_impl bool_impl nb_bool_impl", "size"),
    **_each(
        """unpack_var_sequence force_unpack_var_sequence force_apply_to_var_sequence tp_iter_impl
        tp_iternext_impl tp_iteritem_impl next_variable call_tree_map call_tree_map_branch
        _tree_map_fallback call_tree_map_with_path call_tree_map_with_path_branch
        _tree_map_with_path_fallback""",
        "iteration",
    ),
    **_each(
        """richcompare_impl tp_richcompare_impl is_python_equal hash_impl tp_hash_impl
        get_python_hash get_id""",
        "comparison",
    ),
    **_each("repr_impl str_impl tp_repr_impl tp_str_impl", "text"),
    **_each("as_python_constant guard_as_python_constant", "constant"),
    **_each("peek_value original_value try_peek_constant", "peek"),
    **{
        f"{slot}_impl": "arithmetic"
        for name in """add subtract multiply matrix_multiply true_divide floor_divide remainder
        divmod power power_z lshift rshift and or xor negative positive absolute invert index int
        float concat repeat""".split()
        for slot in (f"nb_{name}", f"nb_inplace_{name}", f"sq_{name}", f"sq_inplace_{name}")
    },
}
_EVERY = "attribute method call look-up store size iteration comparison text constant arithmetic"
# Dynamo reads what it likes of a real object to make one of these, and no step shows that.
_TAKEN_APART = {"making": Cover.WHOLE}
_MADE = _each(_EVERY, Cover.NOTHING) | _TAKEN_APART
_DATA = _each(_EVERY, Cover.OBJECT)
_DICTIONARY = _DATA | _each("look-up method", Cover.KEY)
_SET = _DATA | _each("iteration text method", Cover.ORDER)
_CODE = _DATA | _each("attribute method", Cover.ATTRIBUTE) | {"text": Cover.WHOLE}
_INSTANCE = _CODE | {"constant": Cover.WHOLE}
_MODULE = _each("attribute method", Cover.ATTRIBUTE) | _each(
    "size comparison constant", Cover.OBJECT
)
_BY_FUNCTION = _CODE | {"call": Cover.FUNCTION}
_TENSOR = _each(_EVERY, Cover.GRAPH) | _each("attribute method", Cover.ATTRIBUTE)
_MODE = _each(_EVERY, Cover.MODES) | _TAKEN_APART
_SUBGRAPH = _each("attribute method call size comparison constant", Cover.GRAPH)
_LAZY = _each(_EVERY, Cover.NOTHING) | {"peek": Cover.OBJECT}

# The cover of each operation, by the kind's name without `Variable`.
KINDS = {
    **_each("LazyVariableTracker LazyConstant ComputedLazyConstant", _LAZY),
    **_each(
        """Null Deleted Unknown DelayGraphBreak NewGlobal StringFormat FakeId Lambda
        WithEnterFunction WithExitFunction NestedUserFunction WrappedNestedUserFunction
        LocalGeneratorObject ContextlibContextManagerLocalGeneratorObject LocalGeneratorFunction
        TreeMapOnlyFunction FunctionDecoratedByContextlibContextManager Exception StopIteration
        AttributeError NameError RepeatIterator Zip ZipLongest Chain Map Filter
        DictIterator DictKeysIterator DictValuesIterator DictItemsIterator OrderedDictItemsIterator
        SetIterator DequeIterator DequeReverseIterator""",
        _MADE,
    ),
    # An error has these, but what they hold is where the program is written.
    **_each("Traceback FrameSummary Frame", _each("size comparison constant", Cover.NOTHING)),
    # One of these that comes from outside has a source or a guard that is not known.
    **_each("ListIterator ListReverseIterator TupleIterator RangeIterator CountIterator", _MADE),
    **_each(
        """Constant IntConstant BoolConstant FloatConstant ComplexConstant StrConstant BytesConstant
        NoneConstant EllipsisConstant ConstantLike TorchVersion List Tuple Size Deque Range Slice
        Cell Object MappingProxy DictKeys DictValues DictItems NNModuleHooksDict WeakRef
        DispatchKeySet VariableTracker""",  # which torch 2.16 makes of a bare `object()`
        _DATA,
    ),
    **_each("ConstDict DunderDict", _DICTIONARY),
    **_each("Set Frozenset DictKeySet", _SET),
    **_each(
        """UserFunction UserMethod WrappedUserFunction WrappedUserMethod WrapperUserFunction
        WrapperUserMethod FunctionWrapper LruCacheWrapper FunctoolsWraps FunctoolsPartial
        InspectSignature CollectionsNamedTupleFunction PyTreeGetNodeTypeFunction
        PyTreeTreeIsLeafFunction PolyfilledFunction Itertools Super GetAttr CallMethod
        BuiltinMethod BoundBuiltinMethod WrapperDescriptor MethodWrapper MethodDescriptor
        ClassMethodDescriptor StaticMethod ClassMethod ClassAttrClassMethod
        MemberDescriptor GetSetDescriptor Property TupleGetter UserDefinedClass
        UserDefinedExceptionClass UserDefinedEnumClass TensorSubclass AutogradFunction
        LoggingLogger IgnoredFunction""",
        _CODE,
    ),
    **_each(
        """UserDefinedObject FrozenDataClass UserDefinedExceptionObject Inspect UserDefinedConstant
        UserDefinedInt UserDefinedFloat UserDefinedStr UserDefinedDict OrderedDict DefaultDict
        UserDefinedOrderedDict UserDefinedDefaultDict UserDefinedList UserDefinedDeque
        UserDefinedTuple UserDefinedSet UserDefinedFrozenset NamedTuple StructSequence
        MutableMapping SimpleNamespace Enum UnspecializedNNModule UnspecializedBuiltinNNModule
        GenericContextWrapping AutogradFunctionContext Optimizer""",
        _INSTANCE,
    ),
    "Typing": _CODE | _TAKEN_APART,
    "PythonModule": _MODULE,
    **_each(
        """Builtin DictBuiltin IterBuiltin GetAttrBuiltin HasAttrBuiltin SetAttrBuiltin ListBuiltin
        IntBuiltin FloatBuiltin ComplexBuiltin BoolBuiltin StrBuiltin BytesBuiltin TupleBuiltin
        SetBuiltin FrozenSetBuiltin SkipFunction WrappedSkipFunction TorchInGraphFunction Numpy
        SysFunction""",
        _BY_FUNCTION,
    ),
    **_each("Tensor UnspecializedPython TensorWithTFOverride SymNode", _TENSOR),
    **_each(
        """TorchCtxManagerClass GradMode InferenceMode AutocastMode NullContext ProfilerContext
        ProfilerRecordFunctionContext RecordFunction SDPAKernel TorchFunctionDisable
        CatchWarningsCtxManager DynamoConfigPatch ErrorOnGraphBreak""",
        _MODE,
    ),
    **_each(
        """CondHigherOrder WhileLoopHigherOrder CheckpointHigherOrder
        AutogradFunctionApply FlexAttentionHigherOrder""",
        _SUBGRAPH,
    ),
    **_each("Stream CudaStream StreamContext Event", _each(_EVERY, Cover.GRAPH)),
    "TritonKernel": _each(_EVERY, Cover.GRAPH),  # which has a fact with a digest of all it reads
    "Comptime": _each("attribute call size comparison constant", Cover.TORCHS),
}

# Python's own functions, by their modules and names. A method of a built-in type reads nothing but
# its arguments.
BUILTINS = {
    **_each(
        """abs ascii bin bool bytes callable chr complex dict divmod
        filter float format frozenset hex int isinstance issubclass iter len list locals map max min
        next object oct ord pow range repr reversed round set slice sorted str
        super tuple type vars zip""",
        Cover.OBJECT,
    ),
    **_each("getattr hasattr setattr delattr", Cover.ATTRIBUTE),
    "id": Cover.ADDRESS,
    **_each("_operator.* math.* re.* typing.cast sys.exc_info sys.exception", Cover.OBJECT),
    **_each("importlib.util.find_spec importlib.metadata.version", Cover.AGAIN),
}
# Those of torch's for which Dynamo has a handler, or which it calls while it traces, by their names
# alone. Any other of its functions becomes a node of the graph.
TORCH_FUNCTIONS = {
    **_each(
        """is_scripting is_tracing _is_tracing _get_tracing_state is_fx_tracing is_compiling
        is_fx_symbolic_tracing is_in_onnx_export is_dynamo_compiling is_exporting
        _is_in_optimized_module _is_make_fx_tracing annotate get_enum
        promote_types _ntuple elementwise_dtypes _infer_size""",
        Cover.NOTHING,
    ),
    **_each(
        """is_tensor is_tensor_like is_floating_point is_complex numel _shape_as_tensor addcdiv full
        one_hot tensor tensor_split sym_size sym_stride sym_size.int sym_stride.int _foreach_lerp_
        _foreach_pow _assert _check _check_with _check_index _check_value _check_type
        _check_not_implemented guard_or_true guard_or_false
        guard_size_oblivious guard_scalar statically_known_true statically_known_false sym_and
        sym_or has_static_value has_free_unbacked_symbols _has_torch_function
        _has_torch_function_unary _has_torch_function_variadic handle_torch_function _dispatch_keys
        _is_fake_tensor _group_tensors_by_device_and_dtype current_stream stream""",
        Cover.GRAPH,
    ),
    **_each(
        """is_grad_enabled _enter_inference_mode _exit_inference_mode
        are_deterministic_algorithms_enabled autocast_increment_nesting autocast_decrement_nesting
        set_autocast_enabled set_autocast_cache_enabled set_autocast_dtype
        _is_torch_function_enabled _is_torch_function_all_disabled _is_torch_function_mode_enabled
        _len_torch_function_stack
        peek_interpreter_stack get_dynamic_layer_stack_depth""",
        Cover.MODES,
    ),
    **_each(
        """_get_device_index _get_cublas_allow_tf32 _is_any_autocast_enabled is_available is_built
        get_autocast_dtype get_autocast_gpu_dtype get_default_dtype is_autocast_cache_enabled
        is_autocast_cpu_enabled is_autocast_enabled _get_privateuse1_backend_name current_device
        _is_checkpoint_valid current_device_index current_accelerator is_initialized get_rank
        get_world_size get_overwrite_module_params_on_conversion get_device_properties""",
        Cover.AGAIN,
    ),
}
# The calls that give the same whatever the order of a set that they get.
ORDER_BLIND = frozenset(
    """len bool contains isinstance issubclass type set frozenset sorted eq ne lt le gt ge is_
    is_not not_ truth and_ or_ sub xor iand ior isub ixor getattr hasattr callable add discard
    remove clear copy update union intersection difference symmetric_difference intersection_update
    isdisjoint difference_update symmetric_difference_update issubset issuperset __contains__
    __len__ __eq__ __ne__ __le__ __lt__ __ge__ __gt__ __and__ __or__ __sub__ __xor__ __iand__
    __ior__ __isub__ __ixor__ __init__""".split()
)
# The calls that put a value somewhere or take it from there, and do not look into it.
ONLY_MOVING = frozenset(
    """getitem setitem delitem setattr get setdefault append __getitem__ __setitem__ __delitem__
    __setattr__""".split()
)
LOOK_UPS = frozenset("getitem contains get __getitem__ __contains__".split())
ADDRESS_BLIND = ONLY_MOVING | LOOK_UPS | {
    *"eq ne is_ is_not len bool isinstance type add discard pop iter items keys values".split(),
    *"KeyError extend id list tuple getattr hasattr __eq__ __ne__ __len__ __iter__".split(),
}  # fmt: skip

# These calls do not look into an object that they get, or only by operations on its variable.
NOT_LOOKING = ONLY_MOVING | {
    *"is_ is_not id type callable getattr hasattr isinstance super".split()
}
# These make text of all that an argument holds.
MAKING_TEXT = frozenset(
    "str repr ascii format format_map mod __format__ __mod__ __repr__ __str__".split()
)
# The code of Python's and of torch's that Dynamo may run on a real object without that object
# being described whole, by the start of its module and name.
_READING_NO_STATE = {
    "it is Dynamo's own machinery, which keeps objects or tells their classes": r"""
        torch\.(fx|_guards|_subclasses|_functorch|_higher_order_ops|_logging|_library|_ops|_utils
        |_prims_common|_inductor|_dispatch|_compile|_sources|_jit_internal|_export|overrides
        |_custom_class_base|_opaque_base|compiler|utils\._|utils\.weak|distributed)|torch:
        |sympy|mpmath|contextlib|logging|traceback
        |weakref|_weakrefset|dis:|functools|threading|(_frozen_)?importlib|typing:cast
        |namedtuple_""",
    "it reads classes, functions and attributes by a name that is in use": r"""inspect:|abc:
        |dataclasses:(is_dataclass|fields)|collections\.abc:|typing_extensions
        |torch\.nn\.modules\.module:Module\.(__getattr__|_?named_|parameters|buffers|modules
        |children)
        |torch\.nn\.modules\.container:\w+\.(__(len|iter|getitem|contains)__|keys|values|items)""",
    "each variable that it looks up is a fact": r"os:_Environ|os:getenv",
}
_NO_STATE = re.compile("|".join(re.sub(r"\s", "", each) for each in _READING_NO_STATE.values()))


def reads_no_state(module: str, name: str) -> bool:
    return bool(_NO_STATE.match(f"{module}:{name}"))
