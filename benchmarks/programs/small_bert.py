"""A small BERT with random weights, compiled unless the argument is `eager`."""

import json
import sys

import torch
from transformers import BertConfig, BertModel

torch.manual_seed(0)
sizes = {"hidden_size": 128, "intermediate_size": 512, "vocab_size": 1000}
model = BertModel(BertConfig(num_hidden_layers=2, num_attention_heads=2, **sizes)).eval()
if sys.argv[1:] != ["eager"]:
    model = torch.compile(model)
with torch.no_grad():
    print(json.dumps({"answer": model(torch.arange(32)[None]).pooler_output.sum().item()}))
