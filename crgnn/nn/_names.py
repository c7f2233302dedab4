"""The built-in models by name, as arguments and saved files give them."""

import copy
import inspect
from numbers import Real
from typing import Any

from crgnn.nn.models import CO, LC, ML, ContrastModel

MODELS: dict[str, type[ContrastModel]] = {"lc": LC, "ml": ML, "co": CO}


def new_model(model: str | ContrastModel) -> ContrastModel:
    if isinstance(model, ContrastModel):
        return copy.deepcopy(model)
    if not isinstance(model, str) or model.lower() not in MODELS:
        raise ValueError(f"model must be 'ml', 'lc', 'co' or a ContrastModel object, not {model!r}")
    return MODELS[model.lower()]()


def model_name(model: str | ContrastModel) -> str:
    return (model if isinstance(model, str) else type(model).__name__).lower()


def family(model: ContrastModel) -> str | None:
    """The name of the built-in model that this is, or derives from."""
    return next((name for name, kind in MODELS.items() if isinstance(model, kind)), None)


def model_options(model: str | ContrastModel) -> dict[str, Any] | None:
    """The arguments that an object of a built-in model was made with."""
    if type(model) not in MODELS.values():
        return None
    return {name: getattr(model, name) for name in inspect.signature(type(model)).parameters}


def plain_attributes(model: ContrastModel) -> dict[str, Any]:
    """What tells two objects of one class apart, be it a user's."""
    return {
        name: value
        for name, value in vars(model).items()
        if isinstance(value, str | Real) and not name.startswith("_") and name != "training"
    }
