"""An ordinary PyTorch program, which knows nothing of graphkey."""

import torch

torch.manual_seed(0)
layer = torch.nn.TransformerEncoderLayer(128, 4, batch_first=True, activation=torch.nn.SiLU())
model = torch.nn.Sequential(torch.nn.Embedding(1000, 128), layer).eval()
with torch.no_grad():
    vectors = torch.compile(model)(torch.arange(32)[None])
print(f"{vectors[0, 0, 0]:.4f}")
