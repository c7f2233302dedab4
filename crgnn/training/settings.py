"""What a run does: the presets, and the arguments that override them."""

import math
from dataclasses import dataclass, replace
from numbers import Integral, Real
from typing import Any


@dataclass(frozen=True)
class Settings:
    dim: int = 512
    layers: int = 1
    epochs: int = 100
    lr: float = 1e-3
    reg_weight: float = 1.0
    patience: int | None = None
    unit_features: bool = True  # Scale each node's features to length 1.
    smoothing: int = 5  # If above 0, output z + Â^smoothing z.
    unit_output: bool = True  # Scale each output vector to length 1.

    def __post_init__(self) -> None:
        least_values = {"dim": 1, "layers": 1, "epochs": 0, "patience": 1, "smoothing": 0}
        for name, least in least_values.items():
            value = getattr(self, name)
            if name == "patience" and value is None:
                continue
            if not isinstance(value, Integral) or value < least:
                raise ValueError(f"{name} must be an integer of at least {least}, not {value!r}")
            object.__setattr__(self, name, int(value))
        for name in ("lr", "reg_weight"):
            value = getattr(self, name)
            if not isinstance(value, Real) or not 0 <= float(value) < math.inf:
                raise ValueError(f"{name} must be finite and not negative, not {value!r}")
            object.__setattr__(self, name, float(value))


# The authors' settings for Cora.
_PAPER = Settings(
    epochs=1000, lr=3e-3, patience=40, unit_features=False, smoothing=0, unit_output=False
)
# They publish none for CO; these were chosen on Cora's validation nodes.
_PAPER_BY_MODEL = {"lc": replace(_PAPER, epochs=300), "co": replace(_PAPER, epochs=400, lr=2e-3)}


def resolve_settings(preset: str | None, model: str, **arguments: Any) -> Settings:
    """The preset's settings for a model, overridden by the arguments that are not None."""
    if preset is None or str(preset).lower() == "default":
        settings = Settings()
    elif str(preset).lower() == "paper":
        settings = _PAPER_BY_MODEL.get(model, _PAPER)
    else:
        raise ValueError(f"preset must be 'default' or 'paper', not {preset!r}")
    given = {name: value for name, value in arguments.items() if value is not None}
    if "epochs" in given:
        given.setdefault("patience", None)  # epochs=N alone means exactly N.
    return replace(settings, **given)
