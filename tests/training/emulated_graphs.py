"""CUDA graphs emulated on a CPU: torch's operations are recorded once, and replayed on the same tensors.

As with a real graph, Python does not run again, recording changes nothing, and reading a value raises.
"""

import contextlib

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only


class Graph(TorchDispatchMode):
    replays = 0

    def __init__(self):
        super().__init__()
        self.calls, self.overwritten, self.generators = [], [], [torch.default_generator]

    def __torch_dispatch__(self, operation, types, arguments=(), options=None):
        assert operation is not torch.ops.aten._local_scalar_dense.default, "a graph cannot read a value"
        options, schema = options or {}, operation._schema.arguments
        given = dict(zip((each.name for each in schema), arguments, strict=False)) | options
        # BatchNorm's schema does not say that it changes the statistics.
        written = [each.name for each in schema if each.alias_info and each.alias_info.is_write]
        for tensor in tree_leaves([given.get(name) for name in (*written, "running_mean", "running_var")]):
            if isinstance(tensor, torch.Tensor):
                self.overwritten.append((tensor, tensor.detach().clone()))
        result = operation(*arguments, **options)
        if not operation.is_view and operation.namespace in ("aten", "mkldnn"):
            fixed = tree_map_only(torch.Tensor, lambda tensor: tensor.data, (arguments, options, result))
            self.calls.append((operation, torch.is_grad_enabled(), *fixed))
        return result

    def register_generator_state(self, generator):
        self.generators.append(generator)

    def replay(self):
        Graph.replays += 1
        for operation, has_grad, arguments, options, recorded in self.calls:
            with torch.set_grad_enabled(has_grad), torch.autocast("cpu", enabled=False):
                result = operation(*arguments, **options)
            for old, new in zip(tree_leaves(recorded), tree_leaves(result), strict=True):
                if isinstance(old, torch.Tensor) and new is not None:
                    old.copy_(new)

    def reset(self):
        self.calls = None


@contextlib.contextmanager
def recording(graph, *_, **__):
    states = [generator.get_state() for generator in graph.generators]
    with graph:
        yield
    for tensor, before in reversed(graph.overwritten):
        tensor.data.copy_(before)
    for generator, state in zip(graph.generators, states, strict=True):
        generator.set_state(state)


def emulate(monkeypatch):
    monkeypatch.setattr("bench.training.plan.GRAPH_DEVICES", ("cpu",))
    monkeypatch.setattr(torch.cuda, "CUDAGraph", Graph)
    monkeypatch.setattr(torch.cuda, "graph", recording)
    monkeypatch.setattr(torch.cuda, "graph_pool_handle", lambda: None)
    monkeypatch.setattr(Graph, "replays", 0)
