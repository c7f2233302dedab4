"""The training loop that the baselines share."""

import copy
import math
from collections.abc import Callable

import torch
from torch import Tensor


def descend(
    module: torch.nn.Module,
    loss_of_step: Callable[[], Tensor],
    lr: float,
    epochs: int,
    patience: int,
) -> int:
    """Adam, until `patience` epochs bring no lower loss. Leaves the weights of the lowest.

    Returns the number of epochs that ran.
    """
    optimizer = torch.optim.Adam(module.parameters(), lr, fused=True)
    lowest, best, best_epoch, epoch = math.inf, module.state_dict(), 0, 0
    while epoch < min(epochs, best_epoch + patience):
        epoch += 1
        optimizer.zero_grad()
        loss = loss_of_step()
        if loss.item() < lowest:
            lowest, best, best_epoch = loss.item(), copy.deepcopy(module.state_dict()), epoch
        loss.backward()
        optimizer.step()
    module.load_state_dict(best)
    return epoch
