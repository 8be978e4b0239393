"""PyTorch's modules and `torch.compile` through the cache."""
