"""What the user asked of a fit, before anything is planned or fitted."""

import copy
import inspect
import os
from dataclasses import dataclass, field, replace
from functools import cached_property
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
import torch

from crgnn import presets
from crgnn.nn import CO, LC, ML, ContrastModel
from crgnn.objectives import Objective
from crgnn.objectives.objective import PairObjective
from crgnn.recipe import Recipe
from crgnn.runtime.generators import draw_seed
from crgnn.runtime.plan import Plan

RULES: dict[str, type[ContrastModel]] = {"lc": LC, "ml": ML, "co": CO}

Given = str | ContrastModel | Objective  # An objective, or a rule or its name, which makes one.


@dataclass(frozen=True)
class Arguments:
    """As `Embedder`'s. `overrides` are fields of the preset's recipe and plan, or None."""

    objective: Given = presets.AUTO
    preset: str | None = "default"
    overrides: dict[str, Any] = field(default_factory=dict)
    encoder: torch.nn.Module | None = None
    random_state: int | np.random.RandomState | None = None
    checkpoint: str | os.PathLike[str] | None = None

    def __post_init__(self) -> None:
        objective = self.objective
        if not isinstance(objective, ContrastModel | Objective):
            if not isinstance(objective, str) or objective.lower() not in (presets.AUTO, *RULES):
                raise ValueError(
                    "model must be 'auto', 'ml', 'lc', 'co', a ContrastModel or an Objective, "
                    f"not {objective!r}"
                )
            object.__setattr__(self, "objective", objective.lower())
        if self.encoder is not None and not isinstance(self.encoder, torch.nn.Module):
            raise TypeError(f"encoder must be a torch module, not {type(self.encoder).__name__}")
        if self.encoder is not None and self.overrides.get("layers") is not None:
            raise ValueError("layers is the depth of the built-in GCN: leave it out with encoder")

    @cached_property
    def rule(self) -> ContrastModel | Objective:
        """What trains a GCN, or another encoder."""
        given = self.objective
        return RULES.get(given, ML)() if isinstance(given, str) else given

    @property
    def family(self) -> str | None:
        """The name of the built-in rule that `rule` is, or derives from."""
        return next((n for n, kind in RULES.items() if isinstance(self.rule, kind)), None)

    @property
    def all_built_in(self) -> bool:
        """A user's code may rely on the nodes' numbers, on values or on torch's generators."""
        return self.encoder is None and type(self.rule) in RULES.values()

    @property
    def can_leave_edges_on_disk(self) -> bool:
        """LC compares all the embeddings and CO lists all the edges, so both load the graph."""
        return self.all_built_in and self.family == "ml" and self.resolve(False)[0].blended

    def new_objective(self) -> Objective:
        objective: Any = copy.deepcopy(self.rule)
        return objective if isinstance(objective, Objective) else PairObjective(objective)

    def resolve(self, batched: bool) -> tuple[Recipe, Plan]:
        is_open = self.objective == presets.AUTO and self.encoder is None
        name = presets.AUTO if is_open else self.family
        return presets.resolve(self.preset, name, batched, **self.overrides)

    def with_defaults(self, defaults: dict[str, Any]) -> Self:
        given = {name: value for name, value in self.overrides.items() if value is not None}
        return replace(self, overrides=defaults | given)

    def in_batches_of(self, size: int) -> tuple[Recipe, Plan]:
        return replace(self, overrides=self.overrides | {"batch_size": size}).resolve(True)

    def identify(self) -> dict[str, Any]:
        """What a checkpoint, and every worker, must agree on."""
        seed, dtype = self.random_state, self.overrides.get("dtype")
        if seed is not None and not isinstance(seed, Integral):
            seed = draw_seed(copy.deepcopy(seed))
        own = self.encoder is not None and [tuple(w.shape) for w in self.encoder.parameters()]
        return {
            "model": presets.AUTO if self.resolve(False)[0].hidden_edges else name_of(self.rule),
            "model_options": {  # What tells two objects of one class apart, be it a user's.
                name: value
                for name, value in vars(self.rule).items()
                if isinstance(value, str | Real) and not name.startswith("_") and name != "training"
            },
            "preset": str(self.preset or "default").lower(),
            **self.overrides,
            "dtype": dtype and str(dtype),
            "seed": seed,
            "encoder": f"a {type(self.encoder).__name__} of shapes {own}" if own else None,
        }


def name_of(objective: Given) -> str:
    return (objective if isinstance(objective, str) else type(objective).__name__).lower()


def options_of(objective: Given) -> dict[str, Any] | None:
    """The arguments that an object of a built-in rule was made with."""
    if type(objective) not in RULES.values():
        return None
    return {
        name: getattr(objective, name) for name in inspect.signature(type(objective)).parameters
    }
