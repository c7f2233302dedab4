"""What a run does: the presets, and the arguments that override them."""

import math
from dataclasses import dataclass, replace
from numbers import Integral, Real
from typing import Any, Self

import numpy as np

from crgnn._options import option
from crgnn.ops.blocks import ALL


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
    bfloat16: bool = False  # Of the matrices in a step. Weights, sums and outputs are float32.
    mean: bool = False  # A layer takes the mean over a node and its neighbours, in place of Â.
    batch_size: int = 0  # The seeds of a step, on each worker. 0 is the whole graph.
    fanouts: tuple[int, ...] = ()  # Neighbours drawn for a node at each hop, the nearest first.
    steps_per_epoch: int | None = None  # An epoch ends here, if its seeds have not run out.

    @classmethod
    def from_description(cls, saved: dict[str, Any]) -> Self:
        fields = {name: tuple(v) if isinstance(v, list) else v for name, v in saved.items()}
        if isinstance(hops := saved["smoothing"], int):  # It stood for z + Â^hops z.
            fields["smoothing"] = (1, *[0] * (hops - 1), 1) if hops else (1,)
        return cls(**fields)  # type: ignore[arg-type]

    @property
    def encoder_dim(self) -> int:
        return self.dim - self.own_features

    def describe_batches(self, workers: int) -> str:
        if not self.batch_size:
            return "on the whole graph"
        fanouts = ",".join("all" if k == ALL else str(k) for k in self.fanouts)
        steps = f"up to {self.steps_per_epoch:,} steps" if self.steps_per_epoch else "every seed"
        return (
            f"{'GraphSAGE-GCN ' * self.mean}in mini-batches of {self.batch_size:,} seeds"
            + f" on each of {workers} workers" * (workers > 1)
            + f", with fan-outs {fanouts} and {steps} an epoch"
        )

    def __post_init__(self) -> None:
        least_values = {"dim": 1, "layers": 1, "epochs": 0, "patience": 1}
        least_values |= {"batch_size": 0, "steps_per_epoch": 1}
        for name, least in least_values.items():
            value = getattr(self, name)
            if name in ("patience", "steps_per_epoch") and value is None:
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
_DEFAULT_BATCHES = replace(_DEFAULT, batch_size=1024, fanouts=(10,), steps_per_epoch=2)
# GraphSAGE-GCN, as the paper has it for Reddit and ogbn-products. It gives no length of training.
_PAPER_BATCHES = Settings(
    512, 50, 1e-3, layers=3, mean=True, batch_size=512, fanouts=(10, 10, 15), steps_per_epoch=20
)
_EDGES_A_STEP, _MOST_STEPS = 1_000_000, 20
_LARGEST_FANOUT = 1024  # A draw is compared with each earlier one.


def resolve_settings(
    preset: str | None, model: str | None, batched: bool = False, **arguments: Any
) -> Settings:
    """The preset's settings for a model, overridden by the arguments that are not None.

    They are for mini-batches if `batched` is set, or if an argument is about those.
    """
    given = {name: value for name, value in arguments.items() if value is not None}
    dtype = str(given.pop("dtype", "float32")).lower().removeprefix("torch.")
    if dtype not in ("float32", "bfloat16"):
        raise ValueError(f"dtype must be float32 or bfloat16, not {dtype!r}")
    of_batches = [name for name in ("fanouts", "steps_per_epoch") if name in given]
    if given.get("batch_size") == 0 and (of_batches or batched):
        other = option(of_batches[0]) if of_batches else "a run on several workers"
        raise ValueError(f"{other} needs mini-batches, and {option('batch_size', 0)} has none")
    batched = batched or bool(of_batches) or given.get("batch_size", 0) != 0
    if preset is None or str(preset).lower() == "default":
        settings = _DEFAULT_BATCHES if batched else _DEFAULT
    elif str(preset).lower() == "paper":
        settings = _PAPER_BATCHES if batched else _PAPER_BY_MODEL.get(model, _PAPER)
    else:
        raise ValueError(f"preset must be 'default' or 'paper', not {preset!r}")
    if "epochs" in given:  # epochs=N alone means exactly N, and whole ones.
        given = {"patience": None, "steps_per_epoch": None} | given
    settings = replace(settings, **given, bfloat16=dtype == "bfloat16")
    if batched:
        settings = _with_a_fanout_a_layer(settings, given)
    room = settings.dim // 2 if settings.dim >= _NARROWEST_SHARED else 0
    return replace(settings, own_features=min(settings.own_features, room))


def with_steps_for(settings: Settings, edges: int) -> Settings:
    """A sample says less of a large neighbourhood, so more edges need more steps."""
    if settings.steps_per_epoch is None:
        return settings
    steps = min(settings.steps_per_epoch + edges // _EDGES_A_STEP, _MOST_STEPS)
    return replace(settings, steps_per_epoch=steps)


def _with_a_fanout_a_layer(settings: Settings, given: dict[str, Any]) -> Settings:
    fanouts = np.atleast_1d(settings.fanouts)
    valid = fanouts.ndim == 1 and fanouts.dtype.kind in "iu"
    if not valid or not all(k == ALL or 1 <= k <= _LARGEST_FANOUT for k in fanouts):
        raise ValueError(
            f"fanouts must be integers from 1 to {_LARGEST_FANOUT}, or {ALL} for every neighbour, "
            f"not {settings.fanouts!r}"
        )
    layers = settings.layers if "layers" in given else len(fanouts)
    if "fanouts" in given and len(fanouts) not in (1, layers):
        raise ValueError(
            f"{layers} layers need as many fanouts, or one for all, not {len(fanouts)}"
        )
    padded = np.pad(fanouts, (0, layers), mode="edge")
    return replace(settings, layers=layers, fanouts=tuple(padded[:layers].tolist()))
