"""Small PyTorch modules. Importing this skips the test if torch is absent."""

import pytest

torch = pytest.importorskip("torch")

X = torch.linspace(-1, 1, 12).reshape(3, 4)


class Tiny(torch.nn.Module):
    """Has every kind of weight that AOTInductor would rather bake into its code."""

    def __init__(self, seed=0):
        super().__init__()
        torch.manual_seed(seed)
        self.layer = torch.nn.Linear(4, 3)
        self.scalar = torch.nn.Parameter(torch.rand(()))
        self.register_buffer("shift", torch.rand(3), persistent=False)
        self.register_buffer("order", torch.randperm(3))
        self.plain = torch.rand(1)

    def forward(self, x, scale=2):
        y = (self.layer(x) * self.scalar + self.shift)[:, self.order] + self.plain
        return {"y": y * scale, "more": (y.sum(), None)}


class Function(torch.nn.Module):
    def __init__(self, function, **tensors):
        super().__init__()
        self.function = function
        for name, tensor in tensors.items():
            self.register_buffer(name, tensor)

    def forward(self, x):
        return self.function(self, x)


def exported(function, x=X, dynamic_shapes=None, **tensors):
    module = Function(function, **tensors)
    return torch.export.export(module, (x.clone(),), dynamic_shapes=dynamic_shapes)


def saved(program, path):
    torch.export.save(program, path)
    return path


def assert_as_eager(actual, module, *args, **kwargs):
    with torch.no_grad():
        torch.testing.assert_close(actual, module(*args, **kwargs), rtol=1e-4, atol=1e-4)
