"""What CUDA refuses, where it makes the host wait, and where it sums in no fixed order."""

from typing import Any

import torch
from torch import Tensor

from benchmarks.pretended.card import Card, PlacementError, caller, is_on_card

_INDEXING = {"index", "index_put", "_index_put_impl", "_unsafe_index", "_unsafe_index_put"}
_PRODUCTS = {"mm", "bmm", "mv", "dot", "addmm", "addmv", "baddbmm", "matmul", "linear"}
_ONLY_ON_CPU = {"histogram", "histogramdd", "_histogramdd_bin_edges"}
# They return a number, or a tensor whose size follows the values, or check a solver's status.
_WAITING = {
    *("_local_scalar_dense", "item", "is_nonzero", "equal", "allclose", "nonzero", "nonzero_numpy"),
    *("argwhere", "masked_select", "bincount", "_unique2", "unique_dim", "unique_consecutive"),
    *("_linalg_check_errors", "_linalg_eigh", "linalg_eigh", "_linalg_svd", "linalg_svd"),
    *("linalg_cholesky", "linalg_solve", "linalg_inv", "linalg_pinv", "linalg_lstsq"),
}
_SCATTERED_SUMS = {"index_add", "scatter_add", "scatter_reduce", "index_reduce"}


def check(card: Card, name: str, args: Any, kwargs: Any, on_host: list[Tensor]) -> None:
    """Of an op that has a tensor on the card. `name` lacks the mark of an op in place."""
    if name in _INDEXING and is_on_card(args[0]):
        on_host = _without_indices(card, name, args, on_host)
    if strays := [x for x in on_host if x.ndim or (name in _INDEXING and x is args[0])]:
        raise PlacementError(
            f"Expected all tensors to be on the same device, but {name} got {card.device} and a "
            f"{strays[0].dtype} tensor of shape {tuple(strays[0].shape)} on the cpu"
        )
    if (name in _PRODUCTS and not args[0].is_floating_point()) or name in _ONLY_ON_CPU:
        raise PlacementError(f"{name} is not implemented on CUDA for {args[0].dtype}")
    if name == "linalg_lstsq" and kwargs.get("driver") not in (None, "gels"):
        raise PlacementError("torch.linalg.lstsq: `driver` other than `gels` is not on CUDA")
    if name in _WAITING or _repeats_by_tensor(name, args, kwargs):
        card.wait()
    if _has_no_fixed_order(name, args, kwargs):
        card.unrepeatable[f"{caller()}: {name}"] += 1


def _without_indices(card: Card, name: str, args: Any, on_host: list[Tensor]) -> list[Tensor]:
    """Indexing uploads the host's indices, and finds the size of a mask on the card."""
    indices = [index for index in args[1] if index is not None]
    fills = "put" in name and len(indices) == 1 and args[2].numel() == 1
    for index in indices:
        if not is_on_card(index):
            card.transfer(index.nbytes, up=True)
        elif index.dtype == torch.bool and not fills:
            card.wait()
    return [x for x in on_host if not any(x is index for index in indices)]


def _repeats_by_tensor(name: str, args: Any, kwargs: Any) -> bool:
    by_tensor = name == "repeat_interleave" and isinstance(args[:2][-1], Tensor)
    return by_tensor and kwargs.get("output_size") is None


def _has_no_fixed_order(name: str, args: Any, kwargs: Any) -> bool:
    """Whole numbers have the same sum in any order, and so has a term that is alone."""
    if name == "cumsum":  # CUB's scan of a single row is the one that varies.
        return args[0].numel() in args[0].shape and _has_fractions(args[0])
    if name == "bincount":
        return len(args) > 1 and args[1] is not None and _has_fractions(args[1])
    if name in _SCATTERED_SUMS and not {"amax", "amin"} & {a for a in args if isinstance(a, str)}:
        dim, index, terms = args[1:4]
        ordered = index.sort(dim if index.ndim > 1 else 0).values
        return _has_fractions(terms) and not ordered.diff(dim=dim if index.ndim > 1 else 0).all()
    return False


def _has_fractions(x: Tensor) -> bool:
    return x.is_floating_point() and bool(x.frac().any())
