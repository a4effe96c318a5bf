"""The bytes of an optimizer's state."""

import gc
import inspect
from typing import Any

import numpy as np
from torch import Tensor, nn
from torch.optim import Optimizer


def state_bytes(optimizer: Optimizer, model: nn.Module) -> int:
    """Returns the bytes of the tensors and arrays that the optimizer holds, less the model's own.

    They may be in `state`, in any attribute, in an inner optimizer or in an attribute of a weight. Memory
    that several tensors share counts once.
    """
    sizes: dict[int, int] = {}
    seen = {id(module) for module in model.modules()}
    waiting: list[Any] = [optimizer, *map(vars, model.parameters())]
    while waiting:
        value = waiting.pop()
        is_code = inspect.isroutine(value) or inspect.isclass(value) or inspect.ismodule(value)
        if id(value) in seen or is_code:
            continue
        seen.add(id(value))
        if isinstance(value, Tensor):
            sizes |= _blocks(value)
        elif isinstance(value, np.ndarray):
            whole = value.base if isinstance(value.base, np.ndarray) else value
            sizes.setdefault(whole.ctypes.data, whole.nbytes)
        else:
            waiting += gc.get_referents(value)
    of_model = {address for x in (*model.parameters(), *model.buffers()) for address in _blocks(x)}
    return sum(size for address, size in sizes.items() if address not in of_model)


def _blocks(tensor: Tensor) -> dict[int, int]:
    """Returns the size of each block of memory behind a tensor, by its address."""
    if tensor.is_sparse:
        merged = tensor.detach().coalesce()
        return {id(tensor): merged.indices().nbytes + merged.values().nbytes}
    try:
        return {tensor.untyped_storage().data_ptr(): tensor.untyped_storage().nbytes()}
    except RuntimeError:  # a subclass that wraps other tensors, as quantized states do
        inner = [each for each in vars(tensor).values() if isinstance(each, Tensor)]
        return {address: size for each in inner for address, size in _blocks(each).items()}
