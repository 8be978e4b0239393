"""The example of `load_inline` in PyTorch's manual."""

import json

import torch
from torch.utils.cpp_extension import load_inline

source = "at::Tensor sin_add(at::Tensor x, at::Tensor y) { return x.sin() + y.sin(); }"
module = load_inline("inline_extension", [source], functions=["sin_add"])
print(json.dumps({"answer": module.sin_add(torch.ones(2), torch.ones(2)).tolist()}))
