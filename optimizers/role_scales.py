"""Gives the weights of each role their own multiple of any optimizer's step size and weight decay."""

import contextlib
import copy
import random
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from optimizers import hyperparameters
from optimizers.decay import CURVATURE, NOISE, STEP_SIZE, STRENGTH, trained_toy
from optimizers.discovery import Hyper, toy_model, without_trace
from optimizers.errors import OptimizerError
from optimizers.model_roles import WEIGHT_ROLES, weight_roles
from optimizers.registry import create, resolve
from optimizers.roles import SPELLINGS, find_roles
from optimizers.stepping import nested
from optimizers.toy_run import joined, kept_generators
from optimizers.variables import Snapshot

Group = dict[str, Any]
Scales = Mapping[str, Mapping[str, float]]  # {"lr_scale": {"head": 2}}; what is left out is 1

GROUP_KEYS = {"lr_scale": ("lr",), "decay_scale": SPELLINGS["weight_decay"]}  # what each multiplies
APPLIED_SCALE = "lr_scale_of_role"  # in a group. Some optimizers apply a key "lr_scale" themselves
TRIAL_SCALE = 0.5
TOLERANCE = 0.3  # of the scale's whole effect: a norm over all weights couples the roles a little
REGROUPING_TOLERANCE = 0.01  # of the distance travelled


def scale_groups(
    optimizer: Optimizer, roles: Mapping[Tensor, str], scales: Scales, *, splits_all: bool = False
) -> None:
    """Splits each group whose weights differ in their scales, and scales the pieces.

    `splits_all` parts all roles. A wrapper and the optimizer inside it go on sharing their groups.
    """

    def pieces_of(group: Group) -> list[Group]:
        places: dict[tuple[Any, ...], list[int]] = {}
        for place, x in enumerate(group["params"]):
            role = roles.get(x, "")
            own = [scales.get(kind, {}).get(role, 1) if _key(group, kind) else 1 for kind in GROUP_KEYS]
            places.setdefault((*own, role * splits_all), []).append(place)
        pieces = [_piece(group, own) for own in places.values()] if len(places) > 1 else [group]
        for piece, (*factors, _) in zip(pieces, places, strict=False):
            for kind, factor in zip(GROUP_KEYS, factors, strict=True):
                if factor != 1 and (key := _key(piece, kind)):
                    piece[key] = piece[key] * factor
                    piece |= {APPLIED_SCALE: factor} if kind == "lr_scale" else {}
        return pieces

    lists = [(each.param_groups, list(each.param_groups)) for each in nested(optimizer)]
    groups = {id(group): group for _, before in lists for group in before}
    pieces = {key: pieces_of(group) for key, group in groups.items()}
    for present, before in lists:
        present[:] = [piece for group in before for piece in pieces[id(group)]]


def _key(group: Group, kind: str) -> str | None:
    """Returns the key of what a scale multiplies, unless the group has no such number, or it is zero."""
    return next(
        (key for key in GROUP_KEYS[kind] if isinstance(group.get(key), int | float | Tensor) and group[key]),
        None,
    )


def _piece(group: Group, places: list[int]) -> Group:
    """Returns a group of some of its weights, which shares no counter with the other pieces."""
    piece = {key: value.clone() if isinstance(value, Tensor) else value for key, value in group.items()}
    piece |= {key: copy.copy(value) for key, value in group.items() if isinstance(value, list | dict)}
    return piece | {
        key: [group[key][at] for at in places] for key in ("params", "param_names") if key in group
    }


def unscaled_lr(optimizer: Optimizer) -> float | None:
    """Returns the first group's step size, without its role's scale."""
    group = optimizer.param_groups[0]
    return None if group.get("lr") is None else float(group["lr"]) / group.get(APPLIED_SCALE, 1)


def acting_scales(optimizer: Optimizer, roles: Mapping[Tensor, str], scales: Scales, decays: bool) -> Scales:
    """Returns the scales that multiply more than a zero, and refuses those that have nothing to multiply.

    `decays` says whether the optimizer's settings ask for a weight decay.
    """
    acting: dict[str, dict[str, float]] = {}
    for kind, role in ((each, role) for each in scales for role in scales[each]):
        groups = [each for each in optimizer.param_groups if role in map(roles.get, each["params"])]
        if not groups:
            raise OptimizerError(f"trains no weight whose role is {role}, so {kind}.{role} would do nothing")
        is_needed = kind == "lr_scale" or decays
        if is_needed and any(all(each.get(key) is None for key in GROUP_KEYS[kind]) for each in groups):
            raise OptimizerError(f"has no {GROUP_KEYS[kind][0]} in its groups for {kind}.{role} to multiply")
        if any(_key(each, kind) for each in groups):
            acting.setdefault(kind, {})[role] = scales[kind][role]
    return acting


def try_scales(name: str, hyper: Hyper, scales: Scales, needs_graph: bool) -> bool:
    """Refuses an optimizer that does not follow these scales on a toy. Returns whether it could tell."""
    factory = resolve(name)
    spelled = find_roles(
        hyperparameters.as_json(hyperparameters.defaults(factory)) | hyper, getattr(factory, "roles", {})
    )
    # The run's own values may be too small to show anything.
    visible = {"step_size": STEP_SIZE} | ({"weight_decay": STRENGTH} if "decay_scale" in scales else {})
    changed = {spelled[role]: value for role, value in visible.items() if role in spelled}
    variables = Snapshot({"optimizer": factory})
    with without_trace(), kept_generators(), contextlib.ExitStack() as stack:
        stack.callback(variables.restore)
        for own in (hyper | changed, hyper):
            for dtype in (torch.float64, torch.float32):
                trial = _Trial(name, own, needs_graph, dtype, variables)
                try:
                    whole = trial.moves(None)
                except Exception:  # it may dislike the toy, or these values
                    continue
                if all(move.isfinite().all() and move.any() for move in whole.values()):
                    trial.check(whole, scales)
                    return True
    return False


class _Trial(NamedTuple):
    name: str
    hyper: Hyper
    needs_graph: bool
    dtype: torch.dtype
    variables: Snapshot  # the plug-in's, as each trial must find them

    def moves(self, scales: Scales | None, seed: int = 0, *, has_gradient: bool = True) -> dict[str, Tensor]:
        """Returns how far the toy's weights of each role move. With `scales`, each role has a group."""

        def build(model: nn.Module, hyper: Hyper) -> Optimizer:
            self.variables.restore()
            for seed_with in (random.seed, np.random.seed, torch.default_generator.manual_seed):
                seed_with(seed)
            optimizer = create(self.name, model, **hyper)
            if scales is not None:
                scale_groups(optimizer, weight_roles(model), scales, splits_all=True)
            return optimizer

        added, noise = (0.0, NOISE) if has_gradient else (-CURVATURE, 0)
        ends = trained_toy(build, self.hyper, added, self.needs_graph, self.dtype, noise)
        starts = weight_roles(toy_model().to(self.dtype))
        moves = [(role, end - start) for (start, role), end in zip(starts.items(), ends, strict=True)]
        return {role: joined([move for own, move in moves if own == role]) for role in WEIGHT_ROLES}

    def check(self, whole: dict[str, Tensor], scales: Scales) -> None:
        """A scaled role must move as it does when all are scaled, and the others as when none is."""
        plain = self._moves_in_groups({})
        if _are_apart(plain, whole) and not _are_apart(self.moves(None, seed=1), whole):  # nor is it random
            raise OptimizerError("takes other steps once its weights are in a group for each role")
        for kind, roles in scales.items():
            scaled = self._moves_in_groups({kind: dict.fromkeys(WEIGHT_ROLES, TRIAL_SCALE)})
            for role in roles:
                found = self._moves_in_groups({kind: {role: TRIAL_SCALE}})
                effects = {each: (scaled[each] - plain[each]).norm() for each in WEIGHT_ROLES}
                expected = plain | {role: scaled[role]}
                is_followed = effects[role] > 0 and all(
                    (found[each] - expected[each]).norm() <= TOLERANCE * (effects[each] or effects[role])
                    for each in WEIGHT_ROLES
                )
                if not is_followed and not (kind == "decay_scale" and self._spares(role)):
                    key = GROUP_KEYS[kind][0]
                    raise OptimizerError(f"does not follow each group's own {key}, as {kind}.{role} needs")

    def _spares(self, role: str) -> bool:
        """Whether it never decays this role's weights, so that any multiple of their decay is right."""
        with contextlib.suppress(Exception):
            moves = self.moves(None, has_gradient=False)
            return not moves[role].any() and any(move.any() for move in moves.values())
        return False

    def _moves_in_groups(self, scales: Scales) -> dict[str, Tensor]:
        try:
            return self.moves(scales)
        except Exception as error:
            cause = str(error).partition("\n")[0].rstrip(".") or type(error).__name__
            raise OptimizerError(f"fails with a group for each role ({cause})") from None


def _are_apart(found: dict[str, Tensor], expected: dict[str, Tensor]) -> bool:
    return not all(
        (found[role] - move).norm() <= REGROUPING_TOLERANCE * move.norm() for role, move in expected.items()
    )
