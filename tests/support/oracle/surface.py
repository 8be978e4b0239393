"""Dynamo's surface: each kind of value that it can wrap, and all that it can do to one.

A text is two programs, which differ where it has «this|or this». A value is `V` in its program.
"""

HEAD = """\
import abc, argparse, array, cmath, collections, collections.abc, contextlib, contextvars, copy
import dataclasses, datetime, decimal, enum, fractions, functools, importlib.metadata, importlib.util
import inspect, io, ipaddress, itertools, logging, math, operator, os, pathlib, re, string, struct
import sys, types, typing, uuid, warnings, weakref
import numpy as np, torch
from torch import nn
from torch.utils import _pytree as pytree
def times(x, k): return torch.addmm(x, x, x, beta=0, alpha=k)  # one library call, so no C++
X = torch.arange(4.0).reshape(2, 2)
ARGUMENTS = {}
"""
HOLDER = "class C:\n  def __init__(self, a): self.a = a\n"
# What is defined first, and an expression for `V`. `W` is that of the first program in both.
VALUES = {
    "int": "«2|3»", "bool": "«True|False»", "float": "«2.5|3.5»", "complex": "«2j|3j»", "none": "«None|2»",
    "str": "«'ab'|'b2'»", "bytes": "«b'ab'|b'c'»", "ellipsis": "«...|2»", "bytearray": "bytearray(«b'ab'|b'c'»)",
    "list": "[2, «3|0»]", "tuple": "(2, «3|0»)", "dict": "{2: 3, «3|4»: 4}", "set": "{2, «3|4»}",
    "frozenset": "frozenset({2, «3|4»})", "range": "range(«3|4»)", "slice": "slice(«1|2»)",
    "deque": "collections.deque([2, «3|0»])", "ordered dict": "collections.OrderedDict({2: 3, «3|4»: 4})",
    "default dict": "collections.defaultdict(«int|list», {2: 3})", "counter": "collections.Counter([2, «3|2»])",
    "chain map": "collections.ChainMap({2: 3}, {«3|4»: 4})", "user list": "collections.UserList([2, «3|0»])",
    "user string": "collections.UserString(«'ab'|'b'»)", "keys": "{2: 3«|, 3: 4»}.keys()",
    "values": "{2: «3|4»}.values()", "items": "{2: «3|4»}.items()",
    "ordered keys": "collections.OrderedDict({2: 3«|, 3: 4»}).keys()",
    "mapping proxy": "types.MappingProxyType({2: 3, «3|4»: 4})", "array": "array.array('i', [2, «3|0»])",
    "memory view": "memoryview(«b'ab'|b'c'»)", "namespace": "types.SimpleNamespace(a=«2|3»)",
    "arguments": "argparse.Namespace(a=«2|3»)", "timedelta": "datetime.timedelta(«2|3»)",
    "date": "datetime.date(2020, 1, «2|3»)", "datetime": "datetime.datetime(2020, 1, «2|3»)",
    "decimal": "decimal.Decimal(«2|3»)", "fraction": "fractions.Fraction(«2|3», 5)",
    "path": "pathlib.PurePosixPath(«'a'|'b'»)", "uuid": "uuid.UUID(int=«2|3»)",
    "address": "ipaddress.ip_address(«2|3»)", "template": "string.Template(«'a'|'b'»)",
    "pattern": "re.compile(«'a'|'c'»)", "match": "re.match('.', «'a'|'b'»)", "struct": "struct.Struct(«'i'|'d'»)",
    "text file": "io.StringIO(«'a'|'b'»)", "error": "ValueError(«2|3»)", "error class": "«KeyError|OSError»",
    "builtin": "«abs|float»", "builtin class": "«int|list»", "method of a list": "[2, «3|2»].count",
    "method wrapper": "(«2|3»).__add__", "descriptor": "«int.__neg__|int.__abs__»", "method of a class": "«int.bit_length|int.conjugate»",
    "item getter": "operator.itemgetter(«0|1»)", "attribute getter": "operator.attrgetter(«'real'|'imag'»)",
    "method caller": "operator.methodcaller(«'bit_count'|'conjugate'»)", "partial": "functools.partial(pow, «2|3»)",
    "function": "lambda a=2: a + «2|3»", "cached function": "functools.cache(lambda a=2: a + «2|3»)",
    "union": "typing.Union[str, «bytes|int»]", "bar union": "str | «bytes|int»", "optional": "typing.Optional[«str|int»]",
    "alias": "list[«str|int»]", "typing alias": "typing.List[«str|int»]", "literal": "typing.Literal[«2|3»]",
    "signature": "inspect.signature(lambda «a|a, b»: 0)", "logger": "logging.Logger('a', «10|40»)",
    "context variable": "contextvars.ContextVar('a', default=«2|3»)", "null context": "contextlib.nullcontext(«2|3»)",
    "module": "«math|cmath»", "object": HOLDER + "C(«2|3»)", "weak reference": HOLDER + "KEPT = C(«2|3»)\nweakref.ref(KEPT)",
    "object with text": HOLDER + "  def __repr__(self): return str(self.inner().b)\n  def inner(self): return self.a\nC(types.SimpleNamespace(b=«2|3»))",
    "object with a time": HOLDER + "  def __hash__(self): return self.a.days\n  def __eq__(self, o): return self.a == getattr(o, 'a', 0)\nC(datetime.timedelta(«2|3»))",
    "method": HOLDER + "  def m(self, b=2): return self.a\nC(«2|3»).m", "class": "class C: a = «2|3»\nC",
    "dataclass": "@dataclasses.dataclass(order=True)\nclass C: a: int\nC(«2|3»)",
    "frozen dataclass": "@dataclasses.dataclass(frozen=True)\nclass C: a: int\nC(«2|3»)",
    "named tuple": "C = collections.namedtuple('C', 'a b')\nC(«2|3», 4)", "enum": "class C(enum.Enum): A, B = «2|3», 4\nC.A",
    "flag": "class C(enum.IntFlag): A, B = «2|1», 4\nC.A", "enum class": "class C(enum.Enum): A, B = «2|3», 4\nC",
    **{f"{base} subclass": f"class C({base}): pass\nC({given})" for base, given in {
        "int": "«2|3»", "float": "«2|3»", "str": "«'ab'|'b'»", "list": "[2, «3|0»]", "tuple": "[2, «3|0»]",
        "dict": "{2: 3, «3|4»: 4}", "set": "[2, «3|4»]", "frozenset": "[2, «3|4»]", "ValueError": "«2|3»",
        "collections.OrderedDict": "{2: 3, «3|4»: 4}", "collections.deque": "[2, «3|0»]",
        "collections.defaultdict": "int, {2: «3|4»}", "collections.UserDict": "{2: 3, «3|4»: 4}"}.items()},
    "numpy number": "np.int64(«2|3»)", "numpy type": "np.dtype(«'f4'|'i8'»)", "numpy function": "«np.negative|np.abs»",
    "dtype": "«torch.float32|torch.int64»", "device": "torch.device(«'cpu'|'meta'»)", "size": "torch.Size([2, «3|0»])",
    "finfo": "torch.finfo(«torch.float32|torch.float16»)", "memory format": "«torch.channels_last|torch.contiguous_format»",
    "version": "torch.torch_version.TorchVersion(«'2.1'|'3.1'»)", "attention backend": "torch.nn.attention.SDPBackend.«MATH|FLASH_ATTENTION»",
    "key set": "torch._C.DispatchKeySet(torch._C.DispatchKey.«CPU|Meta»)", "generator": "torch.Generator().manual_seed(«2|3»)",
    "activation": "nn.GELU(«'none'|'tanh'»)", "layers": "nn.Sequential(nn.Dropout(«0.0|0.5»)).eval()",
    "own layer": "class C(nn.Module):\n  def __init__(self, a): super().__init__(); self.a = a\n  def extra_repr(self): return f'{self.a}'\n  def forward(self, b=2): return self.a\nC(«2|3»)",
}  # fmt: skip
_OF_ONE = """abs all any ascii bin bool bytes callable chr complex dict float format frozenset hash hex int
    len list max min oct ord repr round set sorted str sum tuple math.floor math.sqrt cmath.sqrt operator.index
    operator.neg operator.not_ operator.invert operator.length_hint copy.copy copy.deepcopy typing.get_args
    dataclasses.asdict pytree.tree_leaves"""
_OF_TWO = "+ - * / // % ** << >> & | ^ == != < <= > >= in"
USES = [
    *(f"{name}(V)" for name in _OF_ONE.split()),
    *(f"V {sign} W" for sign in _OF_TWO.split()),
    "V + 1", "2 * V", "V == 2", "V < 3", "V is None", "V is W", "3 in V", "'a' in V", "V in [W]", "V in {W: 1}", "[V] == [W]",
    "(V,) < (W,)", "max(V, W) is V", "len({V, W})", "[W].count(V)", "sorted([V, W])[0] is V", "divmod(V, 2)", "pow(V, 2)",
    "V[0]", "V[1]", "V[2]", "V[3]", "V[-1]", "[4, 5, 6, 7][V]", "V()", "V(-2)", "V([4, 5])", "V.a", "V.real", "V.value", "V().a",
    "getattr(V, 'days', 0)", "hasattr(V, 'real')", "type(V).__name__", "vars(V)", "len(dir(V))", "next(iter(V))", "[*V]",
    "list(reversed(V))", "list(enumerate(V))", "list(zip(V, (4, 5, 6, 7)))", "list(map(V, [-2]))", "list(filter(None, V))",
    "list(range(V))", "[4, 5, 6, 7][slice(V)]", "sorted([(4, 1), (1, 4)], key=V)", "isinstance(2, V)", "isinstance(V, int)",
    "issubclass(int, V)", "f'{V}'", "f'{V!r:>9}'", "'%s' % (V,)", "'{.a}'.format(V)", "str([V])", "str({1: V})", "'b' in str(V)", "'tanh' in str(V)",
    "''.join(V)", "V.get()", "V.get(3)", "V.match('a') is None", "re.sub(V, 'x', 'ab')", "entered(V)", "(1 if V else 2)",
    "V.isEnabledFor(20)", "len(V.parameters)", "V.size", "V.bits", "V.has(torch._C.DispatchKey.CPU)", "V.group()",
    "typing.cast(int, V) == W", "x.to(V).dtype", "x.new_ones(V).shape", "x[V].shape",
]  # fmt: skip
CRASHING = {"user string: x[V].shape", "user string: x.new_ones(V).shape"}  # in plain torch
ENTERED = "def entered(manager):\n  with manager as given: return given\n"

_UNDER = "def g(x):\n  with V: return {}\ng(x)"
_MODE = "FLAG = [«True|False»]\ndef g(x):\n  with {}: return {}\ng(x)"
_TENSOR = "T = torch.ones(2, «2|3»)\n"
# What no value or use above leads to. The last line is the expression.
OTHERS = {
    "a decorator for autocast": "@torch.autocast('cpu', enabled=«False|True»)\ndef g(x): return (x @ x).dtype\ng(x)",
    "an autocast": "V = torch.autocast('cpu', dtype=«torch.bfloat16|torch.float16»)\n" + _UNDER.format("(x @ x).dtype"),
    "a mode of gradients": "V = torch.«no_grad|enable_grad»()\n" + _UNDER.format("torch.is_grad_enabled()"),
    "a decorator for gradients": "@torch.«no_grad|enable_grad»()\ndef g(x): return torch.is_grad_enabled()\ng(x)",
    "a suppression": "V = contextlib.suppress(«KeyError|OSError»)\ndef g(x):\n  try:\n    with V: raise KeyError\n  except KeyError: return 2\ng(x)",
    "gradients": _MODE.format("torch.set_grad_enabled(FLAG[0])", "torch.is_grad_enabled()"),
    "inference": _MODE.format("torch.inference_mode(FLAG[0])", "FLAG[0]"),
    "autocast": _MODE.format("torch.autocast('cpu', enabled=FLAG[0])", "torch.is_autocast_enabled('cpu')"),
    "no context": _MODE.format("contextlib.nullcontext()", "FLAG[0]"),
    "a profile": _MODE.format("torch.profiler.profile()", "FLAG[0]"),
    "a record": _MODE.format("torch.profiler.record_function('a')", "FLAG[0]"),
    "attention kernels": _MODE.format("nn.attention.sdpa_kernel(nn.attention.SDPBackend.MATH)", "FLAG[0]"),
    "no torch functions": _MODE.format("torch._C.DisableTorchFunctionSubclass()", "FLAG[0]"),
    "warnings": _MODE.format("warnings.catch_warnings()", "FLAG[0]"),
    "a setting": _MODE.format("torch._dynamo.patch_dynamo_config(dont_skip_tracing=True)", "FLAG[0]"),
    "breaks": _MODE.format("torch._dynamo.error_on_graph_break(False)", "FLAG[0]"),
    "a context": "class C:\n  a = «2|3»\n  def __enter__(self): return self.a\n  def __exit__(self, *_): pass\nentered(C())",
    "a generator's context": "@contextlib.contextmanager\ndef c(): yield «2|3»\nentered(c())",
    "a generator": "def g(): yield «2|3»\nlist(g())",
    "an import": "sys.modules['made_up'] = types.ModuleType('made_up'); sys.modules['made_up'].a = «2|3»\ndef g():\n  import made_up\n  return made_up.a\ng()",
    "members": "class B:\n  __slots__ = ('s',)\n  def m(self): return «2|3»\nclass C(B):\n  p = property(lambda self: super().m())\n  def m(self): return super().m()\n  c, t = classmethod(lambda cls: 2), staticmethod(lambda: 3)\nV = C(); V.s = 4\n[V.m(), V.c(), V.t(), V.s, C.p is None, C.s is None]".replace("super().m())", "B.m(self))", 1),
    "changes": HOLDER + "V = C(«2|3»)\ndef g():\n  setattr(V, 'b', V.a); delattr(V, 'a')\n  return V.b, len(locals()), object() is V, id(V) == id(V)\ng()",
    "a new class": "K = «2|3»\ndef g():\n  class C:\n    a, s, c = K, staticmethod(abs), classmethod(abs)\n  return C.a\ng()",
    "a bound function": "def k(self): return self + «2|3»\nk.__get__(2)()",
    "errors": "E = «KeyError|OSError»\ndef g():\n  try: raise E(2)\n  except Exception as e: return sys.exc_info()[0] is KeyError, sys.exception() is e, e.__traceback__ is None\ng()",
    "a package": "NAME = «'numpy'|'absent'»\nimportlib.util.find_spec(NAME) is None",
    "a package's version": "NAME = «'numpy'|'torch'»\nimportlib.metadata.version(NAME)",
    "tools": "V = [2, «3|4»]\n[list(itertools.chain(V, V)), list(itertools.zip_longest(V, V)), list(zip(V, itertools.repeat(1), itertools.count())), pytree.tree_map(abs, V)]",
    "a new named tuple": "K = «2|3»\ncollections.namedtuple('C', 'a')(K).a",
    "a wrapper": "def k(): return «2|3»\nfunctools.wraps(k)(lambda: k())()",
    "a module's hooks": "V = nn.Identity(); V.register_forward_hook(lambda m, i, o: o + «2|3»)\nV(2)",
    "a tensor": _TENSOR + "[T.shape, torch.max(T, 0).values.shape]",
    "a size that varies": _TENSOR + "torch._dynamo.mark_dynamic(T, 1)\nT.shape[1] > 2",
    "a subclass": "class S(torch.Tensor): a = «2|3»\nT = X.as_subclass(S)\n[T.a, isinstance(T, S)]",
    "an operator's shape": "K = [«2|3»]\n@torch.library.custom_op(f'{__name__}::o', mutates_args=())\ndef o(x: torch.Tensor) -> torch.Tensor: return x.new_ones(K[0])\no.register_fake(lambda x: x.new_empty(K[0]))\no(x).shape[0]",
    "an assumed result": "K = [«2|3»]\n@torch.compiler.assume_constant_result\ndef k(): return K[0]\nk()",
    "a branch": "K, P = [«2|3»], torch.tensor(True)\ntorch.cond(P, lambda x: times(x, K[0]), lambda x: times(x, 5), (x,))",
    "a loop": "K, P = [«2|3»], torch.tensor(False)\n[K[0], torch.while_loop(lambda x: P.clone(), lambda x: (times(x, 2),), (x,))]",
    "a checkpoint": "K = [«2|3»]\ntorch.utils.checkpoint.checkpoint(lambda x: times(x, K[0]), x, use_reentrant=False)",
    "a function with a gradient": "class F(torch.autograd.Function):\n  @staticmethod\n  def forward(ctx, x): return times(x, «2|3»)\n  @staticmethod\n  def backward(ctx, g): return g\nT = X.clone().requires_grad_()\nF.apply(T)",
    "an optimizer's rate": "V = torch.optim.SGD([nn.Parameter(X.clone())], «2|3»)\nV.param_groups[0]['lr']",
    "the default type": "torch.set_default_dtype(torch.float32)\nK = «2|3»\n[K, torch.get_default_dtype(), torch.is_tensor(K), torch.jit.is_scripting(), torch.numel(x)]",
}  # fmt: skip
