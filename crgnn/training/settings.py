"""What a run does: the presets, and the arguments that override them."""

import math
from dataclasses import dataclass, replace
from numbers import Integral, Real
from typing import Any


@dataclass(frozen=True)
class Settings:
    """The defaults are the plain method, so a saved model that lacks a field behaves as before."""

    dim: int
    epochs: int
    lr: float
    layers: int = 1
    reg_weight: float = 1.0
    patience: int | None = None
    unit_features: bool = False  # Scale each node's features to length 1.
    smoothing: int = 0  # If above 0, output z + Â^smoothing z.
    unit_output: bool = False  # Scale each output vector to length 1.
    own_features: int = (
        0  # The last of the `dim` outputs are this many of the node's first features.
    )

    @property
    def encoder_dim(self) -> int:
        return self.dim - self.own_features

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


_DEFAULT = Settings(512, epochs=100, lr=1e-3, unit_features=True, smoothing=5, unit_output=True)
# The authors' settings for Cora.
_PAPER = Settings(512, epochs=1000, lr=3e-3, patience=40)
# They publish none for CO; these were chosen on Cora's validation nodes.
_PAPER_BY_MODEL: dict[str | None, Settings] = {
    "lc": replace(_PAPER, epochs=300),
    "co": replace(_PAPER, epochs=400, lr=2e-3),
}


def resolve_settings(preset: str | None, model: str | None, **arguments: Any) -> Settings:
    """The preset's settings for a model, overridden by the arguments that are not None."""
    if preset is None or str(preset).lower() == "default":
        settings = _DEFAULT
    elif str(preset).lower() == "paper":
        settings = _PAPER_BY_MODEL.get(model, _PAPER)
    else:
        raise ValueError(f"preset must be 'default' or 'paper', not {preset!r}")
    given = {name: value for name, value in arguments.items() if value is not None}
    if "epochs" in given:
        given.setdefault("patience", None)  # epochs=N alone means exactly N.
    return replace(settings, **given)
