"""300 functions of one operator each."""

import json

import torch

x, total = torch.ones(4, 4), 0
for n in range(300):
    exec(f"def f{n}(x): return torch.addmm(x, x, x, alpha={n + 2})")
    total += torch.compile(globals()[f"f{n}"])(x)[0, 0].item()
print(json.dumps({"answer": total}))
