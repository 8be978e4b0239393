"""Three steps of `Trainer` with LoRA and bf16, on a random Llama of four layers."""

import contextlib
import json
import sys
import tempfile
import time

import peft
import torch
from transformers import LlamaConfig, LlamaForCausalLM, Trainer, TrainingArguments

torch.manual_seed(0)
sizes = {"hidden_size": 128, "intermediate_size": 256, "num_attention_heads": 4}
module = LlamaForCausalLM(LlamaConfig(vocab_size=1000, num_hidden_layers=4, **sizes))
module = peft.get_peft_model(module, peft.LoraConfig(r=4, task_type="CAUSAL_LM"))
rows = [{"input_ids": ids, "labels": ids} for ids in torch.randint(1000, (6, 16))]
began = time.perf_counter()
with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(sys.stderr):
    arguments = TrainingArguments(
        folder, per_device_train_batch_size=2, max_steps=3, bf16=True, use_cpu=True, report_to=[],
        torch_compile="eager" not in sys.argv, save_strategy="no", disable_tqdm=True,
    )  # fmt: skip
    loss = Trainer(module, arguments, train_dataset=rows).train().training_loss
print(json.dumps({"last": time.perf_counter() - began, "answer": round(loss, 4)}))
