"""The presets, and how arguments override them."""

import sys
from dataclasses import fields, replace
from numbers import Integral
from typing import Any

import numpy as np

from crgnn.ops.blocks import ALL
from crgnn.recipe import Recipe
from crgnn.runtime.plan import Plan
from crgnn.wording import option

AUTO = "auto"  # As a model: the one that suits the preset and the other arguments.

# Chosen on validation nodes and edges. The first is for a GCN.
_DEFAULT = Recipe(
    512,
    epochs=50,
    lr=3e-3,
    components=128,
    unit_features=True,
    smoothing=(1,) * 13,
    own_features=192,
    own_smoothing=(1,) * 4,
    own_weight=0.85,
    unit_output=True,
    blended=True,
    hop_weight=2.5,
    position_weight=0.6,
    role_weight=4.0,
    bins=6,
)
_NARROWEST_SHARED = 8  # Below it, two parts of length 1 would leave few directions.
# The authors' settings for Cora.
_PAPER = Recipe(512, epochs=1000, lr=3e-3, patience=40)
# They publish none for CO; these were chosen on Cora's validation nodes.
_PAPER_BY_RULE: dict[str | None, Recipe] = {
    "lc": replace(_PAPER, epochs=300),
    "co": replace(_PAPER, epochs=400, lr=2e-3),
}
# The weights are few, so they need a budget of samples, and not passes over the graph.
_DEFAULT_IN_BATCHES = replace(_DEFAULT, epochs=30)
_DEFAULT_BATCHES = Plan(batch_size=512, fanouts=(10,), steps_per_epoch=1)
_HIDDEN_EDGES = replace(
    _DEFAULT, epochs=20, lr=1.5e-3, reg_weight=0, unit_features=False, hidden_edges=True
)
_HIDDEN_EDGE_BATCHES = Plan(batch_size=4096, fanouts=(64,), steps_per_epoch=1)
# Where the free vectors stay as they start, few weights are left, and they need few samples.
FEW_HIDDEN_EDGES = {"batch_size": 512, "fanouts": 32}
# GraphSAGE-GCN, as the paper has it for Reddit and ogbn-products. It gives no length of training.
_GRAPHSAGE = Recipe(512, epochs=50, lr=1e-3, layers=3, mean=True)
_GRAPHSAGE_BATCHES = Plan(batch_size=512, fanouts=(10, 10, 15), steps_per_epoch=20)
_LARGEST_FANOUT = 1024  # A draw is compared with each earlier one.


def resolve(
    preset: str | None, rule: str | None, batched: bool = False, **overrides: Any
) -> tuple[Recipe, Plan]:
    """The preset for the rule of this name, with the overrides that are not None.

    It is for mini-batches if `batched` is set, or if an override is about those.
    """
    given = {name: value for name, value in overrides.items() if value is not None}
    dtype = str(given.pop("dtype", "float32")).lower().removeprefix("torch.")
    if dtype not in ("float32", "bfloat16"):
        raise ValueError(f"dtype must be float32 or bfloat16, not {dtype!r}")
    of_batches = [name for name in ("fanouts", "steps_per_epoch") if name in given]
    if given.get("batch_size") == 0 and (of_batches or batched):
        other = option(of_batches[0]) if of_batches else "a run on several workers"
        raise ValueError(f"{other} needs mini-batches, and {option('batch_size', 0)} has none")
    batched = batched or bool(of_batches) or given.get("batch_size", 0) != 0
    is_default = preset is None or str(preset).lower() == "default"
    if is_default and rule == AUTO and _suits_hidden_edges(given):
        return _on_hidden_edges(given | {"bfloat16": dtype == "bfloat16"})
    if "balance" in given:
        raise ValueError(f"{option('balance')} is for the default model, and not for a GCN")
    if is_default:
        recipe, plan = _DEFAULT_IN_BATCHES if batched else _DEFAULT, _DEFAULT_BATCHES
    elif str(preset).lower() == "paper":
        recipe = _GRAPHSAGE if batched else _PAPER_BY_RULE.get(rule, _PAPER)
        plan = _GRAPHSAGE_BATCHES
    else:
        step = f": use {option('preset', 'default')}, which also resumes a checkpoint of v1"
        is_v1 = str(preset).lower() == "v1"
        raise ValueError(f"preset must be 'default' or 'paper', not {preset!r}{step * is_v1}")
    changes = dict(given)
    if "epochs" in given:  # epochs=N alone means exactly N, and whole ones.
        changes = {"patience": None, "steps_per_epoch": None} | given
    planned = {f.name: changes.pop(f.name) for f in fields(Plan) if f.name in changes}
    recipe = replace(recipe, **changes, bfloat16=dtype == "bfloat16")
    plan = replace(plan if batched else Plan(), **planned)
    if batched:
        plan = replace(plan, fanouts=_one_a_layer(plan.fanouts, recipe, given))
        recipe = replace(recipe, layers=len(plan.fanouts))
    room = recipe.dim // 2 if recipe.dim >= _NARROWEST_SHARED else 0
    return replace(recipe, own_features=min(recipe.own_features, room)), plan


def _suits_hidden_edges(given: dict[str, Any]) -> bool:
    """That encoder has one layer, and several parts."""
    deep = given.get("layers", 1) != 1 or np.size(given.get("fanouts", 1)) > 1
    dim = given.get("dim", _NARROWEST_SHARED)
    return not deep and isinstance(dim, Integral) and int(dim) >= _NARROWEST_SHARED


def _on_hidden_edges(given: dict[str, Any]) -> tuple[Recipe, Plan]:
    """Some edges must be hidden, so even the whole graph is trained on in steps."""
    changes, plan = dict(given), _HIDDEN_EDGE_BATCHES
    if changes.get("batch_size") == 0:
        changes |= {"batch_size": sys.maxsize, "fanouts": ALL}
    plan = replace(plan, **{f.name: changes.pop(f.name) for f in fields(Plan) if f.name in changes})
    recipe = replace(_HIDDEN_EDGES, **changes)
    return recipe, replace(plan, fanouts=_one_a_layer(plan.fanouts, recipe, given))


def _one_a_layer(asked: Any, recipe: Recipe, given: dict[str, Any]) -> tuple[int, ...]:
    fanouts = np.atleast_1d(asked)
    valid = fanouts.ndim == 1 and fanouts.dtype.kind in "iu"
    if not valid or not all(k == ALL or 1 <= k <= _LARGEST_FANOUT for k in fanouts):
        raise ValueError(
            f"fanouts must be integers from 1 to {_LARGEST_FANOUT}, or {ALL} for every neighbour, "
            f"not {asked!r}"
        )
    layers = recipe.layers if "layers" in given else len(fanouts)
    if "fanouts" in given and len(fanouts) not in (1, layers):
        raise ValueError(
            f"{layers} layers need as many fanouts, or one for all, not {len(fanouts)}"
        )
    return tuple(np.pad(fanouts, (0, layers), mode="edge")[:layers].tolist())
