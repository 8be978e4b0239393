"""Real PyTorch models, as transformers loads them. Importing this needs torch."""

import torch

REAL = {
    "MiniLM": ("sentence-transformers/all-MiniLM-L6-v2", "AutoModel"),
    "ResNet-50": ("microsoft/resnet-50", "AutoModelForImageClassification"),
    "distilgpt2": ("distilbert/distilgpt2", "AutoModelForCausalLM"),
}


def real_module(name):
    """The module and its keyword arguments. Its first output is the one to compare."""
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    repository, loader = REAL[name]
    module = getattr(transformers, loader).from_pretrained(repository).eval()
    if name == "ResNet-50":
        pixels = torch.rand(1, 3, 224, 224, generator=torch.Generator().manual_seed(0))
        return module, {"pixel_values": pixels}
    tokens = torch.arange(32)[None] + 1000
    inputs = {"input_ids": tokens, "attention_mask": torch.ones_like(tokens)}
    return module, inputs | ({"use_cache": False} if name == "distilgpt2" else {})


def fine_tune(module):
    with torch.no_grad():
        for parameter in module.parameters():
            parameter.mul_(1.01)
    return module
