"""The role of each weight of a model. What a hyperparameter is for is another matter, in `roles`."""

import contextlib
import warnings
import weakref
from collections.abc import Callable, Iterator, Mapping
from fnmatch import fnmatchcase
from typing import NamedTuple

import torch
from torch import Tensor, nn

from optimizers.errors import OptimizerError, suggestion
from optimizers.weight_graph import (
    CONVOLUTIONS,
    PRODUCT_LAYERS,
    TABLE,
    TABLE_LAYERS,
    matrices_of,
    places_in_graph,
    weights_in,
)

WEIGHT_ROLES = ("embedding", "head", "hidden", "vector")


class Assignment(NamedTuple):
    roles: dict[Tensor, str]  # of all parameters, in the model's order
    tables: set[Tensor]  # the embeddings whose rows are looked up or added, unlike an input layer's
    guessed: set[Tensor]  # the trainable matrices whose role neither a pass nor the model has told


Finder = Callable[[nn.Module], Assignment]
# Kept beside the models, so that no checkpoint, copy or comparison of one sees them.
_finders: "weakref.WeakKeyDictionary[nn.Module, Finder]" = weakref.WeakKeyDictionary()


def weight_roles(model: nn.Module, loss: Callable[[], Tensor] | None = None) -> dict[Tensor, str]:
    """Returns each parameter's role: "embedding", "head", "hidden" or "vector".

    In a run, they come from a pass of the task's loss. Elsewhere, give `loss`, a function that returns the
    loss of a small batch; later calls for this model, as from `create`, remember what it showed.
    """
    if loss:
        found = traced(model, loss)
        find_with(model, lambda _: found)
    else:
        found = _assignment(model)
    names = [name for name, x in model.named_parameters() if x in found.guessed]
    if names and (loss or not _finder_of(model)):  # a run says so itself
        cause = "The loss does not reach them" if loss else "They follow the order of the model's layers"
        fix = "" if loss else "call optimizers.weight_roles(model, loss) first, or "
        warnings.warn(
            f"The roles of {', '.join(names[:3])}{', …' * (len(names) > 3)} are a guess. {cause}: "
            f"{fix}declare them in the model's weight_roles.",
            stacklevel=2,
        )
    return {x: found.roles[x] for x in model.parameters()}


def lookup_tables(model: nn.Module) -> set[Tensor]:
    """Returns the embeddings that have a row for each token or position."""
    return _assignment(model).tables & set(model.parameters())


def find_with(model: nn.Module, finder: Finder) -> None:
    """Has `finder(model)` answer whenever the roles of this model, or of a part of it, are asked for."""
    _finders[model] = finder


def _finder_of(model: nn.Module) -> tuple[nn.Module, Finder] | None:
    owners = [model] if model in _finders else [each for each in _finders if model in each.modules()]
    return (owners[0], _finders[owners[0]]) if owners else None


def _assignment(model: nn.Module) -> Assignment:
    if known := _finder_of(model):
        owner, finder = known
        if (found := finder(owner)).roles.keys() >= set(model.parameters()):  # it may have gained a layer
            return found
        del _finders[owner]
    places = _places_by_order(model)
    is_sure = len(places) < 2 or _is_chain(model)
    return _completed(model, places, set() if is_sure else places.keys() - weights_in(model, TABLE_LAYERS))


def traced(model: nn.Module, loss: Callable[[], Tensor]) -> Assignment:
    """Returns the roles that the graph of `loss()` shows, under those that the model declares."""
    declared = declared_roles(model)
    places: dict[Tensor, str] = {}
    if any(x.dim() > 1 and x not in declared for x in model.parameters()):
        # Frozen matrices are in no graph, but those next to them are neither first nor last.
        frozen = [x for x in matrices_of(model) if not x.requires_grad and x.is_floating_point()]
        try:
            places = _places_by_pass(model, loss, frozen)
        except RuntimeError:  # the loss may write to them
            if not frozen:
                raise
            places = _places_by_pass(model, loss, [])
    tables = weights_in(model, TABLE_LAYERS)
    unreached = {x: TABLE if x in tables else "hidden" for x in matrices_of(model) - places.keys()}
    return _completed(model, places | unreached, unreached.keys() - tables)


def _places_by_pass(model: nn.Module, loss: Callable[[], Tensor], thawed: list[Tensor]) -> dict[Tensor, str]:
    with _restored(model), torch.enable_grad(), torch.compiler.set_stance("force_eager"):
        for x in thawed:
            x.requires_grad_(True)
        if not isinstance(value := loss(), Tensor) or not value.requires_grad:
            raise OptimizerError("the loss for weight_roles must be a tensor that depends on the weights")
        return places_in_graph(model, value)


@contextlib.contextmanager
def _restored(model: nn.Module) -> Iterator[None]:
    """Puts back torch's generators, the buffers, and the weights, which a pass may renormalize."""
    saved = [(x, x.detach().clone(), x.requires_grad) for x in (*model.parameters(), *model.buffers())]
    try:
        with torch.random.fork_rng(devices=list({x.device for x, _, _ in saved if x.is_cuda})):
            yield
    finally:
        for x, entries, was_trainable in saved:
            if x.shape == entries.shape:
                x.data.copy_(entries)
            if x.is_leaf:
                x.requires_grad_(was_trainable)


def _places_by_order(model: nn.Module) -> dict[Tensor, str]:
    """Returns the matrices' places, if the layers run in the order in which they were declared."""
    matrices, tables = matrices_of(model), weights_in(model, TABLE_LAYERS)
    multiplied, recurrent = weights_in(model, PRODUCT_LAYERS), weights_in(model, (nn.RNNBase,))
    places: dict[Tensor, str] = {
        x: TABLE if x in tables else "hidden" for x in model.parameters() if x in matrices
    }
    if layers := [x for x in places if x in multiplied and x not in tables]:
        if not tables or layers[0] in weights_in(model, CONVOLUTIONS):
            places[layers[0]] = "embedding"
        if not tables & multiplied and layers[-1] not in recurrent:
            places[layers[-1]] = "head"
    return places


def _is_chain(model: nn.Module) -> bool:
    """Whether its matrices are sure to be applied in the order of their declaration."""
    if type(model) is nn.Sequential:
        return all(map(_is_chain, model))
    return not matrices_of(model) or type(model) in (nn.Linear, *CONVOLUTIONS, *TABLE_LAYERS)


def _completed(model: nn.Module, places: dict[Tensor, str], guessed: set[Tensor]) -> Assignment:
    declared, multiplied = declared_roles(model), weights_in(model, PRODUCT_LAYERS)
    roles = {x: places.get(x, "vector").replace(TABLE, "embedding") for x in model.parameters()} | declared
    tables = {
        x
        for x, role in roles.items()
        if role == "embedding"
        and (places.get(x) == TABLE or (places.get(x) != "embedding" and x not in multiplied))
    }
    return Assignment(roles, tables, {x for x in guessed if x.requires_grad and x not in declared})


def declared_roles(model: nn.Module) -> dict[Tensor, str]:
    """Returns the roles that the model's `weight_roles` gives by patterns. A later pattern wins."""
    patterns, owner = getattr(model, "weight_roles", {}), f"{type(model).__name__}.weight_roles"
    if not isinstance(patterns, Mapping) or not all(isinstance(pattern, str) for pattern in patterns):
        raise OptimizerError(f'{owner} must be a dict of patterns, as in {{"decoder.*.weight": "head"}}')
    named = dict(model.named_parameters(remove_duplicate=False))
    declared: dict[Tensor, str] = {}
    for pattern, role in patterns.items():
        if role not in WEIGHT_ROLES:
            raise OptimizerError(f"{owner} calls '{pattern}' {role!r}; use one of {', '.join(WEIGHT_ROLES)}")
        matched: list[Tensor] = [x for name, x in named.items() if fnmatchcase(name, pattern)]
        if not matched:
            raise OptimizerError(
                f"{owner} has '{pattern}', which matches no parameter; {suggestion(pattern, named)}"
            )
        declared.update(dict.fromkeys(matched, str(role)))
    return declared
