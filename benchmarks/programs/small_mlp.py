"""A small perceptron, compiled unless the argument is `eager`."""

import json
import sys

import torch
from torch import nn

torch.manual_seed(0)
model = nn.Sequential(nn.Linear(64, 256), nn.GELU(), nn.Linear(256, 10)).eval()
if sys.argv[1:] != ["eager"]:
    model = torch.compile(model)
with torch.no_grad():
    print(json.dumps({"answer": model(torch.ones(8, 64)).sum().item()}))
