"""What to compute: a preset with the user's arguments applied."""

import math
from dataclasses import dataclass
from numbers import Integral, Real


@dataclass(frozen=True)
class Recipe:
    """The defaults are the paper's plain method."""

    dim: int
    epochs: int
    lr: float
    layers: int = 1
    reg_weight: float = 1.0
    patience: int | None = None
    components: int = 0  # If above 0, the encoder reads up to this many principal components.
    unit_features: bool = False  # Scale what it reads of each node to length 1.
    smoothing: tuple[float, ...] = (1,)  # Output Σ smoothing[k] Â^k z.
    own_features: int = 0  # Up to this many of the `dim` outputs are principal components,
    own_smoothing: tuple[float, ...] = (1,)  # smoothed likewise,
    own_weight: float = 1.0  # and at most this long.
    unit_output: bool = False  # Scale each output vector to length 1.
    bfloat16: bool = False  # Of the matrices in a step. Weights, sums and outputs are float32.
    mean: bool = False  # A layer takes the mean over a node and its neighbours, in place of Â.
    # Weigh the encoder, the own part and the next three by the graph's evidence. These are their
    # lengths where that is strongest.
    blended: bool = False
    hop_weight: float = 0.0  # The neighbours' components, hop by hop.
    position_weight: float = 0.0
    role_weight: float = 0.0  # The degrees of a node and its neighbours.
    bins: int | None = None  # Rescale measurements, and give a few this many bins each.
    # Train free vectors and the weights of the parts on hidden edges, in place of a GCN.
    hidden_edges: bool = False
    balance: float = 1.0  # Then this multiplies the weight of the edges beside the columns.

    def __post_init__(self) -> None:
        check_counts(self, dim=1, layers=1, epochs=0, patience=1)
        for name in ("lr", "reg_weight", "balance"):
            value = getattr(self, name)
            if not isinstance(value, Real) or not 0 <= float(value) < math.inf:
                raise ValueError(f"{name} must be finite and not negative, not {value!r}")
            object.__setattr__(self, name, float(value))
        if not self.balance:
            raise ValueError("balance must be above 0: at 0.01 the edges count for very little")
        if not self.smoothing or not self.own_smoothing:
            raise ValueError("smoothing and own_smoothing need a weight each")

    @property
    def encoder_dim(self) -> int:
        return self.dim - self.own_features


def check_counts(frozen: object, **least_values: int) -> None:
    """Also turns each of these fields that is not None into a plain int."""
    for name, least in least_values.items():
        if (value := getattr(frozen, name)) is None:
            continue
        if not isinstance(value, Integral) or value < least:
            raise ValueError(f"{name} must be an integer of at least {least}, not {value!r}")
        object.__setattr__(frozen, name, int(value))
