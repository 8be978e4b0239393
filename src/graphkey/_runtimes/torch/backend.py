"""The Dynamo backend named `graphkey`. Dynamo imports this when a program first names it."""

from graphkey._runtimes.torch.hook import compile_graph, install_for_the_backend

__all__ = ["compile_graph"]

install_for_the_backend()
