"""Every private API of torch that the suite uses. On a version that lacks one, importing this fails."""

import contextlib
import functools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from optimizers.errors import require_private

_require = functools.partial(require_private, f"torch {torch.__version__}")

foreach_add_ = _require(torch, "_foreach_add_")
foreach_addcmul_ = _require(torch, "_foreach_addcmul_")
foreach_copy_ = _require(torch, "_foreach_copy_")
foreach_div_ = _require(torch, "_foreach_div_")
foreach_mul = _require(torch, "_foreach_mul")
foreach_mul_ = _require(torch, "_foreach_mul_")
foreach_norm = _require(torch, "_foreach_norm")
softmax_backward = _require(torch, "_softmax_backward_data")
BatchNorm = _require(nn.modules.batchnorm, "_BatchNorm")
LAYER_HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")
WEIGHT_HOOKS = ("_backward_hooks", "_post_accumulate_grad_hooks")
DERIVED_ATTRIBUTES = ("_flat_weights", "_flat_weight_refs")  # which a recurrent layer renews by itself
STEP_HOOKS = ("_optimizer_step_pre_hooks", "_optimizer_step_post_hooks")


def hook_tables(model: nn.Module) -> list[dict[int, Any]]:
    """Returns the tables of all hooks on passes through the model, and on its weights' gradients."""
    of_all = [_require(nn.modules.module, f"_global{name}") for name in LAYER_HOOKS]
    of_layers = [_require(layer, name) for layer in model.modules() for name in LAYER_HOOKS]
    of_weights = [_require(x, name) for x in model.parameters() for name in WEIGHT_HOOKS]
    return [table for table in of_all + of_layers + of_weights if table]


def has_layer_hooks(layers: Iterable[nn.Module]) -> bool:
    """Whether a pass through one of these layers would call a hook."""
    of_all = any(getattr(nn.modules.module, f"_global{name}") for name in LAYER_HOOKS)
    return of_all or any(getattr(layer, name) for layer in layers for name in LAYER_HOOKS)


def onednn_linear(x: Tensor, weight: Tensor, bias: Tensor | None = None, then: str = "none") -> Tensor:
    """Returns x Wᵀ + b by oneDNN, with no gradient. `then` names an activation, such as "relu"."""
    return _onednn_operator()(x, weight, bias, then, [], "")


@functools.cache
def _onednn_operator() -> Any:
    """Looks it up at its first use, since only some builds of torch have it."""
    return _require(torch.ops.mkldnn, "_linear_pointwise.default")


def has_step_hooks(optimizer: Optimizer) -> bool:
    return any(_require(optimizer, name) for name in STEP_HOOKS)


def complete_wrapper(optimizer: Optimizer) -> None:
    """Gives a wrapper that skipped `Optimizer.__init__` the attributes that torch's methods need."""
    if not hasattr(optimizer, STEP_HOOKS[0]):
        lacking: dict[str, Any] = {key: {} for key in ("defaults", "state") if not hasattr(optimizer, key)}
        Optimizer.__setstate__(optimizer, lacking)


@contextlib.contextmanager
def before_default_group(prepare: Callable[[], None]) -> Iterator[None]:
    """Calls `prepare` each time that a function of `torch.distributed` looks up the default group."""
    module = _require(torch, "distributed.distributed_c10d")
    look_up = _require(module, "_get_default_group")

    def prepared() -> Any:
        prepare()
        return look_up()

    module._get_default_group = prepared
    try:
        yield
    finally:
        module._get_default_group = look_up


def unscales_gradients_itself(optimizer: Optimizer) -> bool:
    """Whether a loss scaler hands it the scaled gradients, as it does a fused optimizer."""
    return bool(getattr(optimizer, "_step_supports_amp_scaling", False))


def compile_specialized(function: Callable[..., Any], **options: Any) -> Callable[..., Any]:
    """Returns `torch.compile(function)` with Python's floats compiled in, and room for 256 variants.

    All rules share one compiled function, and torch would stop compiling at its ninth variant.
    """
    settings = {"recompile_limit": 256, "specialize_float": True, "specialize_int": options["dynamic"]}
    return _require(torch, "_dynamo.config.patch")(**settings)(torch.compile(function, **options))


def is_compiler_failure(error: Exception) -> bool:
    return isinstance(error, _require(torch, "_dynamo.exc.BackendCompilerFailed"))


def seconds_spent_compiling() -> float:
    return _require(torch, "_dynamo.utils.calculate_time_spent")()["total_wall_time"]


_require(torch.empty(0), "_version")


def changes_in_place(tensor: Tensor) -> int:
    """Returns how often a tensor, or a view of it, has been changed in place."""
    return 0 if tensor.is_inference() else tensor._version
