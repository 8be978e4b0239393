"""What `graphkey selftest` runs. It takes a program's name and a device, and prints numbers."""

import json
import sys
from typing import Any

import torch


def scaled_product(factor: float) -> Any:
    """A weight is an input here, so only the factor changes the code."""

    def sample_function(x: Any, w: Any) -> Any:
        return torch.relu(x @ w) * factor

    return sample_function


def layers(device: str) -> tuple[Any, Any]:
    linear = torch.nn.Linear
    model = torch.nn.Sequential(
        linear(64, 128), torch.nn.GELU(), torch.nn.LayerNorm(128), linear(128, 8)
    )
    return model.to(device), torch.randn(256, 64).to(device)


@torch.no_grad()  # type: ignore[untyped-decorator]
def inference(device: str, mode: str | None = None) -> list[Any]:
    model, x = layers(device)
    compiled = torch.compile(model, mode=mode)
    return [compiled(x + step).clone() for step in range(3)]  # CUDA graphs replay from the third


def training(device: str) -> list[Any]:
    model, x = layers(device)
    compiled, optimizer, losses = torch.compile(model), torch.optim.SGD(model.parameters(), 0.1), []
    for _ in range(3):
        optimizer.zero_grad()
        losses.append(compiled(x).square().mean())
        losses[-1].backward()
        optimizer.step()
    return losses


@torch.no_grad()  # type: ignore[untyped-decorator]
def attention(device: str) -> list[Any]:
    from torch.nn.attention.flex_attention import create_block_mask, flex_attention

    def near(score: Any, batch: Any, head: Any, query: Any, key: Any) -> Any:
        return score - (query - key).abs() / 8

    def causal(batch: Any, head: Any, query: Any, key: Any) -> Any:
        return query >= key

    mask = create_block_mask(causal, None, None, 128, 128, device)
    given = torch.randn(3, 1, 2, 128, 64).to(device)
    return [torch.compile(flex_attention)(*given, score_mod=near, block_mask=mask)]


def own_kernel(device: str) -> list[Any]:
    from graphkey._runtimes.torch.sample_kernel import tripled

    def around(x: Any) -> Any:
        tripled[lambda chosen: (1024 // chosen["BLOCK"],)](y := x.sin())
        return y + 1

    return [torch.compile(around)(torch.randn(1024).to(device))]


PROGRAMS = {
    "inference": inference,
    "training": training,
    "max-autotune": lambda device: inference(device, "max-autotune-no-cudagraphs"),
    "CUDA graphs": lambda device: inference(device, "reduce-overhead"),
    "FlexAttention": attention,
    "own kernel": own_kernel,
}

if __name__ == "__main__":
    torch.manual_seed(0)
    results = PROGRAMS[sys.argv[1]](sys.argv[2])
    print(json.dumps([n for each in results for n in each.flatten()[:64].tolist()]))
