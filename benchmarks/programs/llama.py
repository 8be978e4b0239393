"""Eight tokens from a random Llama of eight layers, compiled as one graph unless told `eager`."""

import json
import os
import sys
import time

import torch
from transformers import LlamaConfig, LlamaForCausalLM

torch.manual_seed(0)
sizes = {"hidden_size": 128, "intermediate_size": 256, "num_attention_heads": 4}
module = LlamaForCausalLM(LlamaConfig(vocab_size=1000, num_hidden_layers=8, **sizes)).eval()
module.to(os.environ.get("DEVICE", "cpu"))
began, ids = time.perf_counter(), torch.arange(8, device=module.device)[None] + 100
module.generation_config.cache_implementation = "static"
if "eager" not in sys.argv:
    module.forward = torch.compile(module.forward, fullgraph=True)
tokens = module.generate(
    ids, attention_mask=torch.ones_like(ids), max_new_tokens=8, do_sample=False
)
print(json.dumps({"last": time.perf_counter() - began, "answer": tokens.tolist()}))
