"""Makes up programs over Python's containers, protocols and builtins, and over `nn.Module`.

A *reading* defines an object `§` and says in which ways a compiled function may look at it, as `@`.
A *holder* says where the function finds that object. `¤` makes a name unique in its program.
"""

import random

HEAD = """\
import abc, argparse, collections, collections.abc, contextlib, copy, dataclasses, enum, functools
import inspect, itertools, math, operator, os, re, sys, types, typing, weakref
import torch
from torch import nn
from torch.utils import _pytree as pytree
def times(x, k): return torch.addmm(x, x, x, beta=0, alpha=k)  # one library call, so no C++
def number(text): return sum(i * ord(c) for i, c in enumerate(text))
def scaled(a=1, b=1, scale=2, **rest): return a * scale + b + len(rest)
X = torch.arange(4.0).reshape(2, 2)
"""
OF_A_MAPPING = [
    "@['a']", "@.get('z', 7)", "@.get('a')", "len(@)", "'z' in @", "'a' in @", "bool(@)",
    "next(iter(@.values()))", "[v for k, v in @.items()]", "[len(k) for k in @]", "scaled(**@)",
    "number(''.join(@))", "{**@, 'c': 5}['a']", "list(dict(@).values())", "sum(@.values())",
    "[@[k] for k in sorted(@)]", "number(max(@, key=@.get))", "len(@.keys())",
]  # fmt: skip
OF_A_SEQUENCE = [
    "@[0]", "@[-1]", "len(@)", "sum(@)", "max(@)", "[v * 2 for v in @]", "3 in @", "bool(@)",
    "list(reversed(@))", "sorted(@)", "scaled(*list(@)[:2])", "[i * v for i, v in enumerate(@)]",
    "[a - b for a, b in zip(@, (5, 6, 7, 8))]", "any(v > 3 for v in @)", "list(map(abs, @))",
    "functools.reduce(operator.sub, @)", "list(itertools.accumulate(@))", "[*@, 1]", "@.count(2)",
]  # fmt: skip
OF_AN_OBJECT = [
    "@.a", "getattr(@, 'z', 7)", "hasattr(@, 'z')", "hasattr(@, 'a')", "callable(@)", "@ is None",
    "getattr(@, 'a' if True else 'b')", "(1 if @ else 2)", "isinstance(@, collections.abc.Sized)",
    "number(type(@).__name__)", "isinstance(@, (int, dict))", "@.a + @.b",
]  # fmt: skip
OF_ITS_VARS = ["scaled(**vars(@))", "len(@.__dict__)", "list(vars(@).values())", "@.__dict__.get('z', 7)"]  # fmt: skip
INIT = "  def __init__(self): self.a, self.b = 2, 3\n"
TIMES = "class M¤(nn.Module):\n  def __init__(self, k=2): super().__init__(); self.k = k\n  def forward(self, x): return times(x, self.k)\n"
PLUS = "class P¤(nn.Module):\n  a = 2\n  def forward(self, n): return n + self.a\n"
READINGS = {
    "dict": ("§ = {'a': 2, 'b': 3}", OF_A_MAPPING),
    "ordered dict": ("§ = collections.OrderedDict(a=2, b=3)", OF_A_MAPPING),
    "default dict": ("§ = collections.defaultdict(int, a=2, b=3)", OF_A_MAPPING),
    "dict subclass": ("class D¤(dict): pass\n§ = D¤(a=2, b=3)", OF_A_MAPPING),
    "user dict": ("§ = collections.UserDict(a=2, b=3)", OF_A_MAPPING),
    "batch": ("class B¤(collections.UserDict):\n  def __getitem__(self, key): return self.data[key]\n§ = B¤(a=2, b=3)", OF_A_MAPPING[:7]),
    "mapping proxy": ("D¤ = {'a': 2, 'b': 3}\n§ = types.MappingProxyType(D¤)", OF_A_MAPPING[:9]),
    "chain map": ("§ = collections.ChainMap({'a': 2}, {'b': 3})", OF_A_MAPPING[:2]),
    "keyed by classes": ("§ = {int: 2, float: 3}", ["@[int]", "@.get(str, 7)", "float in @"]),
    "list": ("§ = [2, 3, 4]", [*OF_A_SEQUENCE, "@[1:]", "@ == [2, 3, 4]", "@ + [1]", "number(str(@))"]),
    "tuple": ("§ = (2, 3, 4)", [*OF_A_SEQUENCE, "@[::-1]", "@ < (2, 3, 5)", "@.index(3)"]),
    "list subclass": ("class L¤(list): pass\n§ = L¤([2, 3, 4])", OF_A_SEQUENCE[:8]),
    "deque": ("§ = collections.deque([2, 3, 4], 9)", [*OF_A_SEQUENCE[:8], "@.maxlen"]),
    "nested": ("§ = {'a': [1, (2, {'b': 3})]}", ["@['a'][1][1]['b']", "pytree.tree_leaves(@)", "len(@['a'])", "pytree.tree_map(lambda v: v + 1, @)['a'][0]"]),
    "range": ("§ = range(2, 9, 3)", ["list(@)", "len(@)", "@.step"]),
    "slice": ("§ = slice(1, 3)", ["[1, 2, 3, 4][@]", "@.stop"]),
    "set of numbers": ("§ = {2, 3, 4}", ["3 in @", "9 in @", "len(@)", "sorted(@)", "list(@)", "len(@ - {2})", "sum(@)"]),
    "set of texts": ("§ = {'a', 'bb', 'ccc', 'dddd'}", ["'a' in @", "'z' in @", "len(@)", "[len(k) for k in sorted(@)]", "len(@ & {'a', 'z'})", "@.issuperset(['a'])"]),
    "order of a set": ("§ = {'a', 'bb', 'ccc', 'dddd', 'eeeee'}", ["[len(k) for k in @]", "[len(k) for k in {'a', 'bb', 'ccc', 'dddd'}]", "number(str(set(sorted(@))))", "[len(k) for k in @ - {'a'}]"]),
    "frozen set": ("§ = frozenset({2, 3})", ["3 in @", "len(@)", "sorted(@)"]),
    "text": ("§ = 'a,bc'", ["len(@)", "number(@.upper())", "len(@.split(','))", "@ == 'a,bc'", "number(f'{@}!')", "@.startswith('a')", "bool(re.match('a', @))"]),
    "number": ("§ = 3", ["@ + 1", "divmod(@, 2)", "math.sqrt(@)", "[1, 2, 3, 4, 5][@]", "bool(@)", "times(x, @)"]),
    "float": ("§ = 2.5", ["math.floor(@)", "round(@)", "@ > 3", "int(@)"]),
    "object": ("class C¤:\n" + INIT + "§ = C¤()", OF_AN_OBJECT + OF_ITS_VARS + ["@ == 2", "copy.copy(@).a", "len(dir(@))"]),
    "namespace": ("§ = types.SimpleNamespace(a=2, b=3)", OF_AN_OBJECT + OF_ITS_VARS),
    "arguments": ("§ = argparse.Namespace(a=2, b=3)", OF_AN_OBJECT + OF_ITS_VARS + ["'z' in @"]),
    "slots": ("class C¤:\n  __slots__ = ('a', 'b', 'z')\n" + INIT + "§ = C¤()", OF_AN_OBJECT),
    "inherited": ("class B¤: a, b = 2, 3\nclass C¤(B¤): pass\n§ = C¤()", [*OF_AN_OBJECT, "isinstance(@, B¤)", "len(type(@).__mro__)", "type(@).a"]),
    "class": ("class B¤: a = 2\nclass C¤(B¤): b = 3\n§ = C¤", [*OF_AN_OBJECT[:5], "@().a", "issubclass(@, B¤)", "number(@.__name__)", "'a' in @.__dict__"]),
    "metaclass": ("class T¤(type):\n  a = 2\n  def __instancecheck__(cls, x): return LIMIT¤[0] > 2\nLIMIT¤ = [3]\nclass C¤(metaclass=T¤): b = 3\nclass O¤: pass\n§ = O¤()", ["C¤.a", "isinstance(@, C¤)"]),
    "abstract class": ("class A¤(abc.ABC): pass\nclass C¤: pass\n§ = C¤()", ["isinstance(@, A¤)", "issubclass(type(@), A¤)", "isinstance(2, A¤)", "isinstance(@, collections.abc.Mapping)"]),
    "protocol": ("@typing.runtime_checkable\nclass A¤(typing.Protocol):\n  def z(self): pass\nclass C¤: pass\n§ = C¤()", ["isinstance(@, A¤)"]),
    "dataclass": ("@dataclasses.dataclass\nclass C¤:\n  a: int = 2\n  b: int = 3\n§ = C¤()", [*OF_AN_OBJECT, "C¤().b", "len(dataclasses.fields(@))", "@ == C¤(2, 3)", "dataclasses.replace(@, a=5).b"]),
    "frozen dataclass": ("@dataclasses.dataclass(frozen=True)\nclass C¤:\n  a: int = 2\n  b: int = 3\n§ = C¤()", [*OF_AN_OBJECT, "C¤(4).b", "{@: 5}[C¤(2, 3)]"]),
    "named tuple": ("N¤ = collections.namedtuple('N¤', 'a b', defaults=[4])\n§ = N¤(2, 3)", [*OF_AN_OBJECT, "@[1]", "N¤(1).b", "@._replace(a=5)[1]", "len(@._fields)"]),
    "enum": ("class E¤(enum.Enum): A, B = 2, 3\n§ = E¤.A", ["@.value", "@ is E¤.B", "number(@.name)", "E¤(3).value", "E¤['B'].value", "@ in (E¤.A,)", "{E¤.A: 4, E¤.B: 5}[@]"]),
    "int enum": ("class E¤(enum.IntEnum): A, B = 2, 3\n§ = E¤.A", ["@ + 1", "int(@)", "@ == 2"]),
    "property": ("class C¤:\n" + INIT + "  @property\n  def c(self): return self.a * 2\n  @functools.cached_property\n  def d(self): return self.b\n§ = C¤(); §.d", ["@.c", "@.d", "hasattr(@, 'c')"]),
    "descriptor": ("class D¤:\n  k = 2\n  def __get__(self, obj, kind): return self.k\nclass C¤: a = D¤()\n§ = C¤()", ["@.a", "getattr(@, 'a', 7)"]),
    "getattr": ("class C¤:\n  table = {'a': 2}\n  def __getattr__(self, name):\n    if name in self.table: return self.table[name]\n    raise AttributeError(name)\n§ = C¤()", OF_AN_OBJECT[:4]),
    "getattribute": ("class C¤:\n  other = {'c': 'a'}\n" + INIT + "  def __getattribute__(self, name):\n    return super().__getattribute__(type(self).other.get(name, name))\n§ = C¤()", [*OF_AN_OBJECT[:4], "@.c"]),
    "methods": ("class B¤:\n  def k(self, n=1): return 2 * n\nclass C¤(B¤):\n  n = 3\n  def k(self): return super().k() + 1\n  @classmethod\n  def c(cls): return cls.n\n  @staticmethod\n  def s(): return 4\n§ = C¤()", ["@.k()", "@.c()", "@.s()", "B¤.k(@)", "operator.methodcaller('k')(@)"]),
    "operators": ("class C¤:\n" + INIT + "  def __add__(self, n): return self.a + n\n  def __radd__(self, n): return self.b\n  def __lt__(self, n): return self.a < n\n  def __len__(self): return self.b\n  def __getitem__(self, n): return self.a * n\n  def __iter__(self): return iter([self.a, self.b])\n  def __call__(self): return self.b\n  def __str__(self): return str(self.a)\n§ = C¤()", ["@ + 1", "1 + @", "@ < 3", "len(@)", "@[2]", "list(@)", "@()", "3 in @", "bool(@)", "number(str(@))", "operator.attrgetter('a')(@)"]),
    "hashed": ("class C¤:\n" + INIT + "  def __hash__(self): return self.a\n  def __eq__(self, other): return self.a == other.a\n§ = C¤(); OTHER¤ = C¤(); D¤ = {OTHER¤: 5}", ["@ == OTHER¤", "D¤.get(@, 7)", "len({@, OTHER¤})"]),
    "context": ("class C¤:\n" + INIT + "  def __enter__(self): return self.a\n  def __exit__(self, *error): pass\n@contextlib.contextmanager\ndef c¤(o): yield o.b\ndef use¤(o):\n  with o as a, c¤(o) as b: return a * b\n§ = C¤()", ["use¤(@)"]),
    "function": ("def make¤(n):\n  def k(a=2, *, b=3): return a * n + b + G¤\n  return k\nG¤ = 1\n§ = make¤(4); §.a = 2", ["@()", "@(b=1)", "@.a", "getattr(@, 'z', 7)", "number(@.__name__)", "len(inspect.signature(@).parameters)", "@.__defaults__[0]", "@.__code__.co_argcount"]),
    "partial": ("§ = functools.partial(scaled, 2, scale=3)", ["@()", "@(b=4)", "@.keywords['scale']", "len(@.args)"]),
    "wrapped": ("def d¤(g):\n  @functools.wraps(g)\n  def w(*a): return g(*a) + 1\n  return w\n@d¤\n@functools.lru_cache\ndef k¤(): return 2\n§ = k¤", ["@()"]),
    "generator": ("def k¤(n=2):\n  yield n\n  yield from L¤\nL¤ = [3, 4]\n§ = k¤", ["list(@())", "next(@())"]),
    "error": ("class E¤(KeyError): pass\nclass B¤(Exception): pass\ndef k¤(kind):\n  try: raise kind()\n  except KeyError: return 2\n  except Exception: return 3\n§ = E¤", ["k¤(@)"]),
    "pattern": ("def k¤(o):\n  match o:\n    case {'a': n}: return n\n    case [n, *_]: return n + 1\n    case _: return 9\n§ = [2, 3]", ["k¤(@)"]),
    "weak": ("class C¤:\n" + INIT + "KEPT¤ = C¤()\n§ = weakref.ref(KEPT¤)", ["@().a"]),
    "same or not": ("A¤, B¤ = [2], [2]\n§ = (A¤, B¤)", ["@[0] is @[1]", "id(@[0]) == id(@[1])", "len({id(v): 1 for v in @})", "id(@[0]) + 0", "int(str(id(@[0])))", "len({tuple(map(id, @)), (1,)})"]),
    "module": ("§ = sys.modules['made_up¤'] = types.ModuleType('made_up¤'); §.a, §.b = 2, 3\ndef k¤():\n  from made_up¤ import b\n  return b", [*OF_AN_OBJECT[:4], "k¤()", "'made_up¤' in sys.modules", "'z' in sys.modules", "vars(@).get('z', 7)"]),
    "lazy module": ("§ = sys.modules['made_up¤'] = types.ModuleType('made_up¤'); T¤ = {'a': 2}\ndef lazy¤(name):\n  if name in T¤: return T¤[name]\n  raise AttributeError(name)\n§.__getattr__ = lazy¤", OF_AN_OBJECT[:3]),
    "environment": ("os.environ['ORACLE_A'] = '2'\n§ = os.environ", ["int(os.getenv('ORACLE_Z', '7'))", "int(@['ORACLE_A'])", "'ORACLE_Z' in @", "bool(@.get('ORACLE_A'))", "len(os.environ.get('ORACLE_Z', ''))"]),
    "globals": ("§ = 2; G¤ = 3", ["globals().get('z', 7)", "max(G¤, @)", "abs(-@)", "math.tau"]),
    "assumed": ("L¤ = [2]\n@torch.compiler.assume_constant_result\ndef k¤(n): return L¤[0] * n\n§ = 3", ["k¤(@)"]),
    "effects": ("class C¤:\n" + INIT + "def k¤(o):\n  o.a += 1; o.z = 5; L¤.append(o.b); D¤['n'] = len(L¤)\n  return o.a\nL¤, D¤ = [1], {}\n§ = C¤()", ["k¤(@)"]),
    "tensor": ("§ = torch.ones(2, 2); §.a = 2", ["@.shape[0]", "@.ndim", "@.dtype == torch.float32", "@.stride(0)", "@.a", "hasattr(@, 'z')", "@.requires_grad", "@.is_contiguous()", "@.grad is None", "isinstance(@, nn.Parameter)", "times(@, 2)", "@ is X", "@.storage_offset()", "torch.finfo(@.dtype).bits"]),
    "modes": ("§ = torch", ["@.is_grad_enabled()", "@.get_default_dtype() == @.float32", "@.is_autocast_enabled('cpu')", "@.backends.cudnn.benchmark", "@.are_deterministic_algorithms_enabled()"]),
    "layer": (TIMES + "§ = M¤()", ["@(x)", "@.forward(x)", "@.training", "hasattr(@, 'z')", "len(list(@.children()))"]),
    "plain layer": (PLUS + "§ = P¤(); §.b = 3", ["@(1)", *OF_AN_OBJECT[:4]]),
    "hooks": (PLUS + "§ = nn.Sequential(P¤())\n§[0].register_forward_hook(lambda m, i, o: o * 2)\n§[0].register_forward_hook(lambda m, i, o: o + 5)\n§[0].register_forward_pre_hook(lambda m, i: i[0] + 1)", ["@(1)"]),
    "layers": (PLUS + "§ = nn.ModuleList([P¤(), P¤()]); §[1].a = 5", ["[m(1) for m in @]", "@[-1](1)", "len(@)", "len(list(@.modules()))", "[m(1) for m in @[1:]]"]),
    "named layers": (PLUS + "§ = nn.ModuleDict({'a': P¤(), 'b': P¤()}); §['b'].a = 5", ["@['a'](1)", "[m(1) for m in @.values()]", "'z' in @", "[len(n) for n, _ in @.named_children()]"]),
    "linear": ("§ = nn.Linear(2, 2).requires_grad_(False); §.weight.fill_(2); §.bias.fill_(1)\n§.register_buffer('a', torch.ones(2))", ["@(x)", "len(list(@.parameters()))", "@.bias is None", "@.in_features", "len(list(@.buffers()))", "next(@.parameters()).dtype == torch.float32"]),
    "custom operator": ("K¤ = [2]\n@torch.library.custom_op(f'{__name__}::o¤', mutates_args=())\ndef o¤(x: torch.Tensor) -> torch.Tensor: return x.new_ones(K¤[0], 2)\n@o¤.register_fake\ndef fake¤(x): return x.new_empty(K¤[0], 2)\n§ = o¤", ["@(x).shape[0]", "@(x)"]),
    "autograd function": ("class F¤(torch.autograd.Function):\n  k = 2\n  @staticmethod\n  def forward(ctx, x): return times(x, F¤.k)\n  @staticmethod\n  def backward(ctx, g): return times(g, 3)\n§ = F¤", ["@.apply(x)"]),
    "branches": ("def a¤(x): return times(x, K¤[0])\ndef b¤(x): return times(x, 3)\nK¤ = [2]\n§ = torch.tensor(True)", ["torch.cond(@, a¤, b¤, (x,))", "torch.utils.checkpoint.checkpoint(a¤, x, use_reentrant=False)"]),
    "tensor subclass": ("class T¤(torch.Tensor):\n  k = 2\n  @classmethod\n  def __torch_function__(cls, f, types, a=(), n=None):\n    return super().__torch_function__(f, types, a, {'beta': 0, 'alpha': cls.k} if f is torch.addmm else n)\n§ = torch.ones(2, 2).as_subclass(T¤)", ["times(@, 3).shape[0]", "@.k"]),
    "gradients": ("§ = torch.ones(2, 2, requires_grad=True)", ["@.requires_grad", "torch.mm(x, @)"]),
    "optimizer": ("W¤ = nn.Parameter(torch.ones(2)); W¤.grad = torch.ones(2)\n§ = torch.optim.SGD([W¤], 2, momentum=0.5)\ndef k¤(o):\n  o.step()\n  torch._dynamo.graph_break()\n  return W¤", ["k¤(@)"]),
    "autocast": ("def k¤(x, on):\n  with torch.autocast('cpu', enabled=on[0]): return torch.is_autocast_enabled('cpu'), times(x, 2).dtype == torch.float32\n§ = [False]", ["k¤(x, @)"]),
}  # fmt: skip
# Each defines what holds `§`, and says how the function gets to it.
HOLDERS = [
    ("", "§"),
    ("ARGUMENTS['a¤'] = §", "given['a¤']"),
    ("H¤ = {'it': §}", "H¤['it']"),
    ("H¤ = [0, §]", "H¤[1]"),
    ("H¤ = types.SimpleNamespace(it=§)", "H¤.it"),
    ("class H¤: it = [§]", "H¤.it[0]"),
    ("class H¤:\n  it = (§,)\n  def get(self): return type(self).it[0]\nh¤ = H¤()", "h¤.get()"),
    ("def h¤(it=§): return it", "h¤()"),
    ("h¤ = (lambda it: lambda: it)(§)", "h¤()"),
    ("H¤ = nn.Module(); H¤.it = §", "H¤.it"),
    ("H¤ = functools.partial(lambda it: it, §)", "H¤()"),
]
# How the function is written around its expressions.
SHAPES = [
    "def f(x, given):\n  return times(x, 2), {0}, {1}\nCOMPILED = f",
    "def inner(x, given): return {0}, {1}\ndef f(x, given):\n  return times(x, 2), inner(x, given)\nCOMPILED = f",
    "class Model(nn.Module):\n  def forward(self, x, given):\n    return times(x, 2), {0}, {1}\nCOMPILED = Model()",
    "def f(x, given):\n  y, first = times(x, 2), {0}\n  torch._dynamo.graph_break()\n  return times(y, 2), first, {1}\nCOMPILED = f",
]


def source_of(seed, readings=None):
    """Each program has two readings. With enough seeds, every kind leads in turn."""
    chance, names = random.Random(seed), list(READINGS)
    readings = readings or [names[seed % len(names)], chance.choice(names)]
    parts, expressions = [HEAD, "ARGUMENTS = {}"], []
    for number, reading in enumerate(readings):
        name, wanted = (reading, None) if isinstance(reading, str) else reading
        (definition, ways), (holding, way) = READINGS[name], chance.choice(HOLDERS)
        chosen = [wanted] if wanted else chance.sample(ways, min(2, len(ways)))
        looks = "[" + ", ".join(chosen).replace("@", way) + "]"
        texts = (
            text.replace("§", "it¤").replace("¤", str(number))
            for text in (definition, holding, looks)
        )
        *defined, expression = texts
        parts += defined
        expressions.append(expression)
    shape = chance.choice(SHAPES)
    if "graph_break" not in shape + "".join(parts) and chance.random() < 1 / 8:
        parts.append("WHOLE = True")
    return "\n".join([*parts, shape.format(*expressions, "0")]) + "\n"
