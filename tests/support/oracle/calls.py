"""Cases for the oracle that lead to torch's functions and to Dynamo's rarer kinds of variable.

They are written as those of surface.py are.
"""

# Each case starts from these settings, and some change one.
SETTINGS = """\
import torch.distributed as dist, torch.fx.experimental.symbolic_shapes as shapes
from torch import _C
torch.set_default_dtype(torch.float32); _C._set_deterministic_algorithms(False); _C._set_grad_enabled(True)
torch.set_autocast_enabled("cpu", False); torch.set_autocast_enabled("cuda", False); torch.set_autocast_cache_enabled(True)
torch.set_autocast_dtype("cpu", torch.bfloat16); torch.set_autocast_dtype("cuda", torch.float16)
torch._dynamo.config.capture_scalar_outputs, torch._dynamo.config.assume_static_by_default = False, True
torch._dynamo.config.ignore_logging_functions = set()
_C._set_cublas_allow_tf32(False); torch.__future__.set_overwrite_module_params_on_conversion(False)
X = torch.arange(4.0).reshape(2, 2)
"""
_OF_A_SETTING = {
    "torch.set_default_dtype(torch.«float32|float64»)": ["torch.get_default_dtype()"],
    "_C._set_deterministic_algorithms(«False|True»)": ["torch.are_deterministic_algorithms_enabled()"],
    "_C._set_grad_enabled(«True|False»)": ["torch.is_grad_enabled()"],
    "torch.set_autocast_enabled('cpu', «False|True»)": ["torch.is_autocast_cpu_enabled()", "_C._is_any_autocast_enabled()"],
    "torch.set_autocast_cache_enabled(«True|False»)": ["torch.is_autocast_cache_enabled()"],
    "torch.set_autocast_dtype('cpu', torch.«bfloat16|float16»)": ["torch.get_autocast_dtype('cpu')"],
    "torch.set_autocast_dtype('cuda', torch.«float16|bfloat16»)": ["torch.get_autocast_gpu_dtype()"],
    "_C._set_cublas_allow_tf32(«False|True»)": ["_C._get_cublas_allow_tf32()"],
    "torch.__future__.set_overwrite_module_params_on_conversion(«False|True»)": ["torch.__future__.get_overwrite_module_params_on_conversion()"],
    "T = X.to(torch.«float32|complex64»)": ["torch.is_complex(T)", "torch.is_floating_point(T)"],
    "T = «X|2»": ["torch.is_tensor(T)", "torch.overrides.is_tensor_like(T)"],
    "class S(torch.Tensor): pass\nT = «X|X.as_subclass(S)»": [
        "torch.overrides.has_torch_function((T,))", "torch.overrides.has_torch_function_unary(T)",
        "torch.overrides.has_torch_function_variadic(T, x)"],
    "T = torch.ones(2, «2|3»)": [
        "torch.numel(T)", "torch._shape_as_tensor(T).tolist()", "torch.ops.aten.sym_size(T)", "torch.ops.aten.sym_size.int(T, 1)",
        "torch.ops.aten.sym_stride(T)", "torch.ops.aten.sym_stride.int(T, 0)", "torch.tensor_split(T, 2, 1)[0].shape",
        "torch.addcdiv(T, T, T, value=T[0, 0]).shape", "torch._foreach_pow(T[0, 0], [T])[0].shape",
        "torch._foreach_lerp_([T.clone()], [T], T[0, 0])[0].shape", "_C._infer_size(T.shape, torch.Size([1]))"],
    "T = X.to(«'cpu'|'meta'»)": ["_C._dispatch_keys(T).has(_C.DispatchKey.CPU)", "[*_C._group_tensors_by_device_and_dtype([[T]], False)]"],
    "K = [«2|3»]": [
        *(f"nn.modules.utils.{name}(K[0])" for name in ("_single", "_pair", "_triple", "_quadruple", "_ntuple(5)")),
        "torch.full((K[0],), x[0, 0]).shape", "torch.tensor([x[0, 0]] * K[0]).shape", "torch.jit.annotate(int, K[0])",
        "nn.functional.one_hot(x.long() * 0, K[0]).shape", "torch._utils._get_device_index(K[0])", "torch.cuda._utils._get_device_index(K[0])",
        *(f"shapes.{name}(K[0] == 2)" for name in """guard_or_true guard_or_false guard_size_oblivious guard_scalar
            statically_known_true statically_known_false""".split()),
        "shapes.sym_and(K[0] == 2, True)", "shapes.sym_or(K[0] == 2, False)", "typing.cast(int, K[0])", "hex(K[0])[2:]", "oct(K[0])",
        "ord(chr(K[0]))", "sum(K)", "list(enumerate(K))"],
    "D = torch.«float32|float64»": [
        "torch.promote_types(D, torch.int8)",
        "torch._prims_common.elementwise_dtypes(x.to(D), type_promotion_kind=torch._prims_common.ELEMENTWISE_TYPE_PROMOTION_KIND.DEFAULT)"],
    "N = «'sum'|'mean'»": ["nn.functional._Reduction.get_enum(N)"],
}  # fmt: skip
# No program that is compiled here can make these give anything else. So what follows them changes.
_CONSTANT = """torch.jit.is_scripting() torch.jit.is_tracing() _C._get_tracing_state() _C._is_tracing()
    torch.fx._symbolic_trace.is_fx_tracing() torch.fx._symbolic_trace.is_fx_symbolic_tracing()
    torch.compiler.is_compiling() torch.onnx.is_in_onnx_export() torch.compiler.is_dynamo_compiling()
    torch.compiler.is_exporting() torch._dynamo.eval_frame._is_in_optimized_module()
    torch._utils._is_make_fx_tracing() torch.utils._python_dispatch._is_make_fx_tracing()
    nn.modules.activation._is_make_fx_tracing() len(torch.overrides.get_default_nowrap_functions())
    torch.cuda.is_available() torch.backends.cuda.is_built() torch.backends.mps.is_built() dist.is_initialized()
    torch.cuda.is_initialized() torch.accelerator.current_accelerator() _C._get_privateuse1_backend_name()
    torch.autograd._is_checkpoint_valid() _C._is_torch_function_enabled() _C._is_torch_function_all_disabled()
    _C._is_torch_function_mode_enabled() _C._len_torch_function_stack() torch.is_inference_mode_enabled()
    _C._functorch.peek_interpreter_stack() _C._functorch.get_dynamic_layer_stack_depth() shapes.has_static_value(2)
    shapes.has_free_unbacked_symbols(x) _C._is_fake_tensor(x) torch._assert(True,'') torch._check(True)
    torch._check_index(True) torch._check_value(True) torch._check_type(True) torch._check_not_implemented(True)
    torch._check_with(KeyError,True,None) torch._check_tensor_all(x>-1) torch._check_tensor_all_with(KeyError,x>-1)
    torch._dynamo.comptime.comptime.force_static(2)"""
_INSIDE = "K = [«2|3»]\ndef g(x):\n  {}\ng(x)"
_STATEMENTS = {
    "a nested autocast": "torch.autocast_increment_nesting(); torch.autocast_decrement_nesting(); return K[0]",
    "autocast by hand": """torch.set_autocast_dtype('cpu', (torch.float16, torch.bfloat16)[K[0] - 2]); torch.set_autocast_cache_enabled(True)
  torch.set_autocast_enabled('cpu', True); kind = (x @ x).dtype; torch.set_autocast_enabled('cpu', False)
  torch.set_autocast_dtype('cpu', torch.bfloat16); return kind""",
    "inference by hand": "mode = torch.autograd.grad_mode._enter_inference_mode(True); torch.autograd.grad_mode._exit_inference_mode(mode); return K[0]",
    "no gradients": "with torch.no_grad(): return K[0]",
    "a new global": "global NEW; NEW = K[0]; return NEW",
    "a deletion": "a = {1: 2}; del a[1]; o = types.SimpleNamespace(a=1); del o.a; return K[0]",
    "a missing name": "try: raise NameError('a')\n  except NameError: return K[0]",
    "the error at hand": "try: raise KeyError\n  except KeyError: return K[0], sys.exc_info()[0] is KeyError",
    "the error itself": "try: raise KeyError\n  except KeyError as e: return K[0], sys.exception() is e",
    "a decorated inner function": "@torch.no_grad()\n  def h(): return K[0]\n  return h()",
    "a decorated builtin": "return torch.no_grad()(abs)(K[0])",
    "a decorated unknown": "torch.no_grad()(os.getpid); return K[0]",
    "a wrapped function": "return functools.wraps(times)(lambda: K[0])()",
    "a new class with members": "class C:\n    a, s, c = K[0], staticmethod(abs), classmethod(abs)\n  return C.a",
    "a bound inner function": "return times.__get__(x)(K[0])",
    "a bare object": "return K[0], object() is None",
    "the locals": "a = K[0]; return locals()['a']",
    "a map over tensors": "return pytree.tree_map_only(torch.Tensor, lambda t: times(t, K[0]), [x])",
    "a wrapped graph": "return torch.ops.higher_order.wrap(lambda x: times(x, K[0]), x)",
    "a loop in the graph": "return torch.while_loop(lambda i, x: i < 1, lambda i, x: (i + 1, times(x, K[0])), (torch.tensor(0), x))",
    "a stream": "with torch.Stream(device='cpu'): return K[0]",
    "an event": "torch.Event(device='cpu'); return K[0]",
    "a result with names": "return K[0], torch.max(x, 0).values.shape",
    "an item": "return K[0], torch.tensor(2).item()",
    "a left-over break": "return K[0], x.is_mps, x.data.shape, getattr(x, 'retain_grad') is None",
    "FlexAttention": "q = x.new_ones(1, 1, 16, 16); return flex_attention(q, q, q, lambda score, *_: score * K[0]).shape, K[0]",
}  # fmt: skip
CALLS = {
    **{f"{call} after {setting}": f"{setting}\n{call}" for setting, calls in _OF_A_SETTING.items() for call in calls},
    **{call: f"K = [«2|3»]\n[K[0], {call}]" for call in _CONSTANT.split()},
    **{name: "from torch.nn.attention.flex_attention import flex_attention\n" + _INSIDE.format(text) for name, text in _STATEMENTS.items()},
    "a variable of the context": "V = contextvars.ContextVar('a', default=«2|3»)\nV.get()",
    "a view of keys": "V = {2: 3«|, 3: 4»}.keys()\n3 in V",
    "a version": "K = «'2.1'|'9.1'»\ntorch.__version__ > K",
    "a number that varies": "V = «2.5|3.5»\ntorch._dynamo.config.specialize_float = False\nV > 3",
    "an item of a tensor": "torch._dynamo.config.capture_scalar_outputs = True\nK = [«2|3»]\ntimes(x, K[0])[0, 0].item()",
    "an iterator of one's own": "class C:\n  def __getitem__(self, at): return [2, «3|4»][at]\n  def __iter__(self): return iter([2, «3|4»])\nV = C()\nlist(iter(V)), [a for a in V]",
    "a type's type": "V = «2|'a'»\ntype(V) is int, type(type(V)) is type, type.__name__",
    "a function for any tensor": "class S(torch.Tensor):\n  @classmethod\n  def __torch_function__(cls, f, t, a=(), k=None): return «2|3» if f is nn.functional.softsign else super().__torch_function__(f, t, a, k)\nT = X.as_subclass(S)\ntorch.overrides.handle_torch_function(nn.functional.softsign, (T,), T), T.t().shape",
    "sizes that vary": "T = torch.ones(2, «3|5»)\ntorch._dynamo.mark_dynamic(T, 1)\n1 if shapes.sym_and(T.shape[1] > 4, shapes.sym_or(T.shape[1] > 2, T.shape[1] > 9)) else 2",
    "a default device": "K = [«2|3»]\ndef g():\n  with torch.device('cpu'): return K[0], torch.ones(1).shape\ng()",
    "a named record": "K = [«2|3»]\n@torch.profiler.record_function('a')\ndef g(): return K[0]\ng()",
    "a stack of contexts": "K = [«2|3»]\ndef g():\n  with contextlib.ExitStack() as stack: stack.enter_context(torch.no_grad()); return K[0]\ng()",
    "a break that is put off": "K, T = [«2|3»], X.clone()\ndef g(): return K[0], T.unsqueeze_ is None\ng()",
    "a random number": "import random\nK = [«2|3»]\ndef g(x): return K[0], (x * random.random()).shape\ng(x)",
    "a hash": "class C: pass\nV = C()\nH, K = [hash(V)], [«2|3»]\nhash(V) == H[0], K[0]",
    "the largest of two numbers": "import random\nK = [«2|3»]\ndef g(x): return K[0], (x * max(random.random(), 2.0)).shape\ng(x)",
    "the largest of two items": "torch._dynamo.config.capture_scalar_outputs = True\nK = [«2|3»]\nmax(times(x, K[0])[0, 0].item(), 1.0)",
    "an iterator made for the trace": "class C:\n  def __init__(self): self.left = [2, «3|4»]\n  def __iter__(self): return self\n  def __next__(self):\n    if not self.left: raise StopIteration\n    return self.left.pop()\nlist(iter(C()))",
    "a float that varies": "torch._dynamo.config.assume_static_by_default = False\nV, K = 2.5, [«'a'|'b'»]\ndef g(x): return K[0], (x * V).dtype\ng(x)",
    "a class method of an object": "class C:\n  @classmethod\n  def m(cls): return «2|3»\nV = C()\nV.m(), super(C, V).__init_subclass__ is None",
    "a signature of a method": "class C:\n  def m(self, «a|a, b»): pass\nV = C()\nlen(inspect.signature(V.m).parameters)",
    "a rank": "dist.is_initialized() or dist.init_process_group('gloo', store=dist.HashStore(), rank=0, world_size=1)\nK = [«2|3»]\n[K[0], dist.get_rank(), dist.get_world_size()]",
    "a decorated method": "class C:\n  @torch.no_grad()\n  def m(self): return «2|3»\n  def n(self): return 1\nV = C()\nV.m(), torch.no_grad()(V.n)(), torch.no_grad()(times)(x, 2)",
    "a cached method": "class C:\n  @functools.cache\n  def m(self): return «2|3»\nV = C()\nV.m()",
    "a compiled function": "g = torch.compile(lambda: «2|3», backend='eager')\ng()",
    "a compiled method": "class C:\n  @torch.compile(backend='eager')\n  def m(self): return «2|3»\nV = C()\nV.m()",
    "a scripted function": "@torch.jit.script_if_tracing\ndef g(): return «2|3»\ng()",
    "an error of one's own": "class E(Exception):\n  a = «2|3»\ndef g():\n  try: raise E(1)\n  except E as e: return e.a\ng()",
    "a gradient of one's own": "class F(torch.autograd.Function):\n  @staticmethod\n  def forward(ctx, x): ctx.k = «2|3»; return times(x, ctx.k)\n  @staticmethod\n  def backward(ctx, g): return g\nT = X.clone().requires_grad_()\nF.apply(T).detach()",
    "a gradient that is not needed": "class F(torch.autograd.Function):\n  @staticmethod\n  def forward(ctx, x): ctx.k = «2|3»; return times(x, ctx.k)\nF.apply(x)",
    "a signature": "def k(«a|a, b»): pass\nlen(inspect.signature(k).parameters)",
    "a field": "C = collections.namedtuple('C', 'a b')\nV = C(«2|3», 4)\nC.a.__get__(V)",
    "a native attribute": "V = «2j|3j»\nint.real.__get__(2), type.__dict__['__name__'].__get__(type(V)), V.imag",
    "a method of a class of one's own": "class C:\n  @classmethod\n  def m(cls): return «2|3»\nC.m(), C.__dict__['m'] is None",
    "a native method": "V = [2, «3|2»]\nlist.count(V, 2), V.count(2), dict.fromkeys(V), object.__new__(object) is None",
    "a function that is ignored": "def k(): pass\ntorch._dynamo.config.ignore_logging_functions = {k}\nK = [«2|3»]\nK[0], k()",
    "a mode of torch functions": "class M(torch.overrides.TorchFunctionMode):\n  def __torch_function__(self, f, t, a=(), k=None): return f(*a, **k or {})\nK = [«2|3»]\ndef g(x):\n  with M(): return times(x, K[0]), nn.functional.relu(x).shape\ng(x)",
    "a free number": "K = [«2.5|3.5»]\ntorch._dynamo.config.specialize_float = False\nT = np.float32(K[0])\nx * T",
    "the hooks of a module": "V = nn.Identity()\nfor _ in range(«1|2»): V.register_forward_pre_hook(lambda m, i: i[0] + 1)\nV(2), len(V._forward_pre_hooks)",
    "a context's own entry": "V = «torch.no_grad|torch.enable_grad»\ndef g():\n  m = V(); m.__enter__(); on = torch.is_grad_enabled(); m.__exit__(None, None, None); return on\ng()",
    "a search": "V = «'a'|'b'»\nre.match('a', V) is None, re.escape(V)",
    "a root": "V = «4|9»\ncmath.sqrt(V), ascii(V), bin(V), bytes(V), operator.length_hint([0] * V)",
}  # fmt: skip
