"""The regulariser as a module."""

import torch
from torch import Tensor

from crgnn import ops
from crgnn.ops.checks import check_at_least, check_matrix
from crgnn.ops.random import Seed


class ContrastReg(torch.nn.Module):
    """Contrast-Reg, which keeps the norms of embeddings small and alike.

    It fits into any training loop:

    ```python
    reg = ContrastReg(dim)
    optimizer.add_param_group({"params": reg.parameters()})
    loss = loss + reg(z, encoder(crgnn.ops.shuffle_rows(x), edge_index))
    ```

    Args:
        dim: the width of the embeddings.
        generator: draws the first weights, in place of torch's global one.

    Attributes:
        weight: the learned dim × dim matrix W.
    """

    def __init__(self, dim: int, *, generator: torch.Generator | None = None) -> None:
        super().__init__()
        check_at_least("dim", dim, 1)
        weight, bound = torch.empty(dim, dim), dim**-0.5
        weight.uniform_(-bound, bound, generator=generator)
        self.weight = torch.nn.Parameter(weight)

    def direction(self, seed: Seed = None) -> Tensor:
        """Draws the direction that one step's loss uses.

        Args:
            seed: an integer, an int64 tensor, or None to draw one from torch's generator.

        Returns:
            W r for a new vector r, uniform on (0, 1].
        """
        r = ops.random_uniform(self.weight.shape[1], seed, device=self.weight.device)
        return self.weight @ r.to(self.weight.dtype)

    def forward(self, z: Tensor, z_corrupted: Tensor, seed: Seed = None) -> Tensor:
        """Computes the loss along a new random direction.

        Args:
            z: the embeddings, N × dim.
            z_corrupted: the embeddings of the same nodes with shuffled features.
            seed: the random seed of the direction, as in `direction`.

        Returns:
            The loss, as a scalar tensor.
        """
        check_matrix("z", z, width=self.weight.shape[0])
        return ops.contrast_reg_loss(z, z_corrupted, self.direction(seed))
