"""Small programs, each with one place that differs between runs: «this|or this».

Each defines `f(x)`, or `call(compile)`. `times` is one library call, so nothing needs a C++ compiler.
Run as a script, it starts each program in a folder eagerly and compiled, and prints what it saw.
"""

import importlib
import json
import re
import sys
from pathlib import Path

HEAD = """
import collections, contextlib, dataclasses, enum, functools, math, os, sys, types
import torch
from torch import nn
def times(x, k): return torch.addmm(x, x, x, beta=0, alpha=k)
X = torch.arange(4.0).reshape(2, 2)
def call(compile): return compile(f)(X)
"""
MODULE = "def call(compile): return compile(m)(X)\n"
PROGRAMS = {
    "own_constant": "def f(x): return times(x, «2|3»)",
    "inlined_code": "def k(): return «2|3»\ndef f(x): return times(x, k())",
    "default": "def k(n=«2|3»): return n\ndef f(x): return times(x, k())",
    "own_default": "def f(x, n=«2|3»): return times(x, n)",
    "keyword_default": "def k(*, n=«2|3»): return n\ndef f(x): return times(x, k())",
    "closure": "def make(n): return lambda: n\nk = make(«2|3»)\ndef f(x): return times(x, k())",
    "own_closure": "def make(n): return lambda x: times(x, n)\nf = make(«2|3»)",
    "global_int": "K = «2|3»\ndef f(x): return times(x, K)",
    "global_float": "K = «2.5|3.5»\ndef f(x): return times(x, K)",
    "global_text": "K = '«ab|abc»'\ndef f(x): return times(x, len(K))",
    "global_none": "K = «None|0»\ndef f(x): return times(x, 2 if K is None else 3)",
    "global_bool": "K = «True|False»\ndef f(x): return times(x, 2 if K else 3)",
    "list_item": "K = [1, «2|3»]\ndef f(x): return times(x, K[1])",
    "list_length": "K = [1«|, 1»]\ndef f(x): return times(x, len(K))",
    "tuple_sum": "K = (1, («2|3», 4))\ndef f(x): return times(x, sum(K[1]))",
    "dict_value": "K = {'a': «2|3»}\ndef f(x): return times(x, K['a'])",
    "dict_absent": "K = {'«a|b»': 3}\ndef f(x): return times(x, K.get('b', 2))",
    "dict_order": "K = {«'a': 2, 'b': 3|'b': 3, 'a': 2»}\ndef f(x): return times(x, next(iter(K.values())))",
    "set_member": "K = {«1|2»}\ndef f(x): return times(x, 2 if 1 in K else 3)",
    "frozen_set": "K = frozenset({«1|2»})\ndef f(x): return times(x, 2 if 1 in K else 3)",
    "named_tuple": "K = collections.namedtuple('K', '«a b|b a»')(2, 3)\ndef f(x): return times(x, K.a)",
    "dataclass": "@dataclasses.dataclass(frozen=True)\nclass C: k: int = «2|3»\nK = C()\ndef f(x): return times(x, K.k)",
    "new_dataclass": "@dataclasses.dataclass\nclass C: k: int = «2|3»\ndef f(x): return times(x, C().k)",
    "enum_value": "class E(enum.Enum): A = «2|3»\nK = E.A\ndef f(x): return times(x, K.value)",
    "enum_member": "class E(enum.Enum): A, B = 1, 2\nK = E.«A|B»\ndef f(x): return times(x, 2 if K is E.A else 3)",
    "namespace": "K = types.SimpleNamespace(k=«2|3»)\ndef f(x): return times(x, K.k)",
    "class_attribute": "class C: k = «2|3»\nK = C()\ndef f(x): return times(x, K.k)",
    "class_table": "class C:\n  table = {'k': [«2|3»]}\n  def k(self): return type(self).table['k'][0]\nK = C()\ndef f(x): return times(x, K.k())",
    "base_method": "class B:\n  def k(self): return «2|3»\nclass C(B): pass\nK = C()\ndef f(x): return times(x, K.k())",
    "new_override": "class B:\n  def k(self): return 2\nclass C(B):\n  def «other|k»(self): return 3\nK = C()\ndef f(x): return times(x, K.k())",
    "other_base": "class A: pass\nclass B: pass\nclass C(«A|B»): pass\nK = C()\ndef f(x): return times(x, 2 if isinstance(K, A) else 3)",
    "super_call": "class B:\n  def k(self): return «2|3»\nclass C(B):\n  def k(self): return super().k()\nK = C()\ndef f(x): return times(x, K.k())",
    "shadowed_method": "class C:\n  def k(self): return 2\nK = C()\nK.«other|k» = lambda: 3\ndef f(x): return times(x, K.k())",
    "property": "class C:\n  @property\n  def k(self): return «2|3»\nK = C()\ndef f(x): return times(x, K.k)",
    "static_method": "class C:\n  @staticmethod\n  def k(): return «2|3»\ndef f(x): return times(x, C.k())",
    "class_method": "class C:\n  n = «2|3»\n  @classmethod\n  def k(cls): return cls.n\ndef f(x): return times(x, C.k())",
    "getattr_hook": "class C:\n  def __getattr__(self, name): return «2|3»\nK = C()\ndef f(x): return times(x, K.k)",
    "callable_object": "class C:\n  def __call__(self): return «2|3»\nK = C()\ndef f(x): return times(x, K())",
    "constructor": "class C:\n  def __init__(self): self.k = «2|3»\ndef f(x): return times(x, C().k)",
    "slots": "class C: __slots__ = ('k',)\nK = C(); K.k = «2|3»\ndef f(x): return times(x, K.k)",
    "absent_attribute": "class C: pass\nK = C(); K.«other|k» = 3\ndef f(x): return times(x, getattr(K, 'k', 2))",
    "absent_on_class": "class C: «other|k» = 3\nK = C()\ndef f(x): return times(x, 3 if hasattr(K, 'k') else 2)",
    "absent_in_module": "K = types.ModuleType('k'); K.«other|k» = 3\ndef f(x): return times(x, getattr(K, 'k', 2))",
    "hidden_builtin": "def «other|max»(*a): return 3\ndef f(x): return times(x, max(1, 2))",
    "hidden_builtin_inside": "def «other|max»(*a): return 3\ndef k(): return max(1, 2)\ndef f(x): return times(x, k())",
    "sentinel": "A = object(); B = «A|object()»\ndef f(x): return times(x, 2 if A is B else 3)",
    "aliased_lists": "A = [2]; B = «[2]|A»\ndef f(x):\n  A[0] = 3\n  return times(x, B[0])",
    "partial": "k = functools.partial(max, «2|3»)\ndef f(x): return times(x, k(1))",
    "other_builtin": "k = «min|max»\ndef f(x): return times(x, k(2, 3))",
    "other_math": "k = math.«floor|ceil»\ndef f(x): return times(x, k(2.5))",
    "other_operator": "k = torch.«t|detach»\ndef f(x): return k(times(x, 2))",
    "cached_function": "@functools.cache\ndef k(): return «2|3»\ndef f(x): return times(x, k())",
    "decorator": "def d(g):\n  @functools.wraps(g)\n  def w(): return g() + 0\n  return w\n@d\ndef k(): return «2|3»\ndef f(x): return times(x, k())",
    "swapped_code": "def k(): return 2\ndef other(): return 3\nk.__code__ = «k|other».__code__\ndef f(x): return times(x, k())",
    "function_attribute": "def k(): pass\nk.n = «2|3»\ndef f(x): return times(x, k.n)",
    "generator": "def k(): yield «2|3»\ndef f(x): return times(x, next(k()))",
    "context_manager": "@contextlib.contextmanager\ndef k(): yield «2|3»\ndef f(x):\n  with k() as n: return times(x, n)",
    "variable": "os.environ['FACTOR'] = '«2|3»'\ndef f(x): return times(x, int(os.environ.get('FACTOR', 1)))",
    "assumed_constant": "N = «2|3»\n@torch.compiler.assume_constant_result\ndef k(): return N\ndef f(x): return times(x, k())",
    "assumed_elsewhere": "sys.modules['other'] = K = types.ModuleType('other'); K.N = «2|3»\nexec('import torch\\n@torch.compiler.assume_constant_result\\ndef known(): return N\\ndef k(): return known() + 0', vars(K))\ndef f(x): return times(x, K.k())",
    "disabled_function": "@torch.compiler.disable\ndef k(): return «2|3»\ndef f(x): return times(times(x, 2), k())",
    "import_inside": "sys.modules['made_up'] = K = types.ModuleType('made_up'); K.k = «2|3»\ndef f(x):\n  import made_up\n  return times(x, made_up.k)",
    "address": "class C: pass\nK, «A|B» = C(), [C() for _ in range(99)]\ndef f(x): return times(x, 2), id(K)\ndef call(compile): return compile(f)(X)[1] == id(K)",
    "input_shape": "X = torch.ones(«2, 2|3, 3»)\ndef f(x): return times(x, x.shape[0])",
    "input_type": "X = X.«float|double»()\ndef f(x): return times(x, 2)",
    "input_strides": "X = X«|.t()»\ndef f(x): return times(x, x.stride(0))",
    "input_gradient": "X.requires_grad_(«False|True»)\ndef f(x): return times(x.detach(), 2 + x.requires_grad)",
    "same_input_twice": "def f(x, y): return times(x, 2 if x is y else 3)\ndef call(compile): return compile(f)(X, «X + 0|X»)",
    "default_type": "def f(x): return times(x, 2 if torch.get_default_dtype() == torch.float32 else 3)\ndef call(compile):\n  torch.set_default_dtype(torch.«float32|float64»)\n  try: return compile(f)(X)\n  finally: torch.set_default_dtype(torch.float32)",
    "gradient_mode": "def f(x): return times(x, 2 + torch.is_grad_enabled())\ndef call(compile):\n  with torch.set_grad_enabled(«False|True»): return compile(f)(X)",
    "backend_flag": "def f(x): return times(x, 2 + torch.backends.cudnn.benchmark)\ndef call(compile):\n  with torch.backends.cudnn.flags(benchmark=«False|True»): return compile(f)(X)",
    "forward": "class M(nn.Module):\n  def forward(self, x): return times(x, «2|3»)\nm = nn.Sequential(M())\n" + MODULE,
    "training": "class M(nn.Module):\n  def forward(self, x): return times(x, 2 + self.training)\nm = M().train(«False|True»)\n" + MODULE,
    "weights": "m = nn.Linear(2, 2).requires_grad_(False); m.weight.fill_(«2|3»); m.bias.fill_(1)\n" + MODULE,
    "more_layers": "class M(nn.Module):\n  def forward(self, x): return times(x, 2)\nm = nn.Sequential(M()«|, M()»)\n" + MODULE,
    "hook": "class M(nn.Module):\n  def forward(self, x): return times(x, 2)\nm = nn.Sequential(M())\n«|m[0].register_forward_hook(lambda *a: times(a[2], 2))»\n" + MODULE,
    "global_hook": "m = nn.Sequential(nn.Identity())\ndef f(x): return times(m(x), 2)\ndef call(compile):\n  with «contextlib.nullcontext()|nn.modules.module.register_module_forward_hook(lambda *a: a[2].t().t()[[1, 0]] if type(a[0]) is nn.Identity else None)»: return compile(f)(X)",
    "patched_torch_class": "from unittest import mock\nm = nn.Sequential(nn.Identity())\ndef f(x): return times(m(x), 2)\ndef call(compile):\n  with mock.patch.object(nn.Identity, 'forward', «nn.Identity.forward|lambda self, x: x.t()»): return compile(f)(X)",
    "patched_instance": "class M(nn.Module):\n  def forward(self, x): return times(x, 2)\nm = nn.Sequential(M())\nm[0].«other|forward» = lambda x: times(x, 3)\n" + MODULE,
    "patched_math": "from unittest import mock\ndef f(x): return times(x, math.tau)\ndef call(compile):\n  with mock.patch('math.tau', «2.0|3.0»): return compile(f)(X)",
    "side_effects": "LOG, N = [«|1»], 0\nclass C: pass\nK = C()\ndef f(x):\n  global N\n  N = 5; LOG.append(2); K.y = times(x, 2)\ndef call(compile):\n  compile(f)(X)\n  return LOG, N, K.y",
    "returned_closure": "def f(x):\n  y = times(x, 2)\n  return lambda: times(y, «2|3»)\ndef call(compile): return compile(f)(X)()",
    "after_a_break": "def f(x):\n  y = times(x, 2)\n  torch._dynamo.graph_break()\n  return times(y, «2|3»)",
    "between_breaks": "def k(y):\n  torch._dynamo.graph_break()\n  return «2|3»\ndef f(x):\n  with torch.no_grad():\n    y = times(x, 2)\n    n = k(y)\n  torch._dynamo.graph_break()\n  return times(y, n)",
    "new_sizes": "def f(x): return times(x, 2 if len(x) > 5 else 3)\ndef call(compile):\n  g = compile(f)\n  return [g(torch.ones(n, n)) for n in (2, «3, 4|7, 4»)]",
    "other_method": "class C:\n  def a(self): return 2\n  def b(self): return 3\nk = C().«a|b»\ndef f(x): return times(x, k())",
    "other_instance": "class C:\n  def __init__(self, n): self.n = n\n  def k(self): return self.n\nk = C(«2|3»).k\ndef f(x): return times(x, k())",
    "other_dtype": "K = torch.«float32|float64»\ndef f(x): return times(x, 2 if K is torch.float32 else 3)",
    "other_overload": "k = torch.ops.aten.«t|alias».default\ndef f(x): return k(times(x, 2))",
    "missing_in_module": "K = types.ModuleType('k'); K.«other|k» = 3\ndef f(x):\n  try: return times(x, K.k)\n  except AttributeError: return times(x, 2)",
    "absent_on_function": "def k(): pass\nk.«other|n» = 3\ndef f(x): return times(x, getattr(k, 'n', 2))",
    "training_step": "def f(x, w): return x @ w«|.t()»\ndef call(compile):\n  w = X.clone().requires_grad_()\n  compile(f)(X, w).backward(X + 1)\n  return w.grad",
    "backward": "class F(torch.autograd.Function):\n  @staticmethod\n  def forward(ctx, x): return times(x, 1)\n  @staticmethod\n  def backward(ctx, g): return times(g, «2|3»)\ndef f(x): return F.apply(x)\ndef call(compile):\n  x = X.clone().requires_grad_()\n  compile(f)(x).backward(X)\n  return x.grad",
    "shared_memory": "def f(x, y):\n  x.copy_(times(x, 2))\n  return times(y, 2)\ndef call(compile):\n  x = X + 0\n  return compile(f)(x, «X + 0|x.view(2, 2)»)",
}  # fmt: skip


def write(folder, changed):
    folder.mkdir(exist_ok=True)
    for name, text in PROGRAMS.items():
        chosen = re.sub("«(.*?)\\|(.*?)»", rf"\g<{1 + (name in changed)}>", text)
        (folder / f"program_{name}.py").write_text(HEAD + chosen + "\n")


def _answer(name, compile):
    sys.modules.pop(f"program_{name}", None)
    answer = importlib.import_module(f"program_{name}").call(compile)
    return re.sub(r", grad_fn=<\w+>", "", repr(answer))


if __name__ == "__main__":
    import torch

    import graphkey

    sys.dont_write_bytecode = True
    sys.path.insert(0, str(Path(sys.argv[1]).absolute()))
    graphkey.subscribe((events := []).append)
    seen = {}
    for name in sys.argv[2:] or PROGRAMS:
        torch._dynamo.reset()
        torch.utils.hooks.RemovableHandle.next_id = 0  # as in a process of its own
        events.clear()
        seen[name] = {
            "eager": _answer(name, lambda plain: plain),
            "compiled": _answer(name, lambda plain: torch.compile(plain, backend="graphkey")),
            "direct": bool(events) and all(event.direct for event in events),
            "reasons": [event.reason for event in events],
        }
    print(json.dumps(seen))
