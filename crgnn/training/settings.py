"""What a run does: the presets, and the arguments that override them."""

import math
from dataclasses import dataclass, replace
from numbers import Integral, Real
from typing import Any, Self


@dataclass(frozen=True)
class Settings:
    """The defaults are the plain method, so a saved model that lacks a field behaves as before."""

    dim: int
    epochs: int
    lr: float
    layers: int = 1
    reg_weight: float = 1.0
    patience: int | None = None
    components: int = 0  # If above 0, the encoder reads this many principal components.
    unit_features: bool = False  # Scale what it reads of each node to length 1.
    smoothing: tuple[float, ...] = (1,)  # Output Σ smoothing[k] Â^k z.
    own_features: int = 0  # The last of the `dim` outputs are this many principal components,
    own_smoothing: tuple[float, ...] = (1,)  # smoothed likewise,
    own_trust: tuple[float, ...] = (1,)  # with Â scaled by this in each column,
    own_weight: float = 1.0  # and this many times as long as the encoder's part.
    unit_output: bool = False  # Scale each output vector to length 1.

    @classmethod
    def from_description(cls, saved: dict[str, Any]) -> Self:
        fields = {name: tuple(v) if isinstance(v, list) else v for name, v in saved.items()}
        if isinstance(hops := saved["smoothing"], int):  # It stood for z + Â^hops z.
            fields["smoothing"] = (1, *[0] * (hops - 1), 1) if hops else (1,)
        return cls(**fields)  # type: ignore[arg-type]

    @property
    def encoder_dim(self) -> int:
        return self.dim - self.own_features

    def __post_init__(self) -> None:
        least_values = {"dim": 1, "layers": 1, "epochs": 0, "patience": 1}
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


# Chosen on validation nodes and edges. `adaptation.py` fits it to a graph.
_DEFAULT = Settings(
    512,
    epochs=50,
    lr=3e-3,
    reg_weight=2.0,
    components=128,
    unit_features=True,
    smoothing=(1,) * 9,
    own_features=192,
    own_smoothing=(1, 1, 1),
    own_weight=0.75,
    unit_output=True,
)
_NARROWEST_SHARED = 8  # Below it, two parts of length 1 would leave few directions.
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
    settings = replace(settings, **given)
    room = settings.dim // 2 if settings.dim >= _NARROWEST_SHARED else 0
    return replace(settings, own_features=min(settings.own_features, room))
