import math

import pytest
import torch

from crgnn import ops

pytestmark = pytest.mark.usefixtures("backend")


def softplus(x):
    return math.log1p(math.exp(x))


def test_nce_by_hand():
    z = torch.tensor([[1.0, 0], [2, 1], [-1, 3]])
    loss = ops.nce_loss(
        z, torch.tensor([0, 1]), torch.tensor([1, 2]), torch.tensor([[2, 0], [0, 0]])
    )
    first, second = softplus(-2) + softplus(-1) + softplus(1), softplus(-1) + 2 * softplus(2)
    assert loss.item() == pytest.approx((first + second) / 2)


def test_contrast_reg_by_hand():
    z, corrupted = torch.tensor([[1.0, 0], [0, 1]]), torch.tensor([[1.0, 1]])
    loss = ops.contrast_reg_loss(z, corrupted, torch.tensor([2.0, -1]))
    assert loss.item() == pytest.approx((softplus(-2) + softplus(1)) / 2 + softplus(1))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_logits_of_ten_thousand_give_finite_losses_and_gradients(dtype):
    z = torch.tensor([[100.0], [-100.0]], dtype=dtype, requires_grad=True)
    direction = torch.tensor([100.0], requires_grad=True)
    both, identity = torch.arange(2), ops.SparseMatrix.from_torch(torch.eye(2))
    layer = (identity, z, torch.zeros(1), torch.ones(1), direction)
    losses = [
        ops.nce_loss(z, 0 * both, both, both),
        ops.contrast_reg_loss(z, z, direction),
        ops.spmm_contrast_reg(*layer, permutation=1 - both)[1],
    ]
    assert [loss.item() for loss in losses] == [1e4] * 3
    sum(losses).backward()
    assert z.grad.isfinite().all()
    assert direction.grad.item() == 200


def test_a_nan_reaches_the_loss():
    z, both = torch.tensor([[1.0], [math.nan]]), torch.arange(2)
    assert ops.nce_loss(z, both, both, both).isnan()
    assert ops.contrast_reg_loss(z, z[:1], torch.ones(1)).isnan()


@pytest.mark.parametrize(("dtype", "reach"), [(torch.float32, 70), (torch.float64, 680)])
def test_softplus_and_its_derivative_keep_their_precision_at_any_logit(dtype, reach):
    logits = torch.cat([torch.linspace(-reach, reach, 97), torch.linspace(-2, 2, 31)]).to(dtype)
    nothing, one = torch.empty(0, 1, dtype=dtype), torch.ones(1, dtype=dtype)
    close = {"rtol": 8 * torch.finfo(dtype).eps, "atol": 0, "check_dtype": False}
    values = torch.stack([ops.contrast_reg_loss(nothing, x.view(1, 1), one) for x in logits])
    torch.testing.assert_close(values, logits.double().exp().log1p(), **close)
    z = logits[:, None].clone().requires_grad_()
    ops.contrast_reg_loss(nothing, z, one).backward()
    torch.testing.assert_close(z.grad[:, 0] * len(z), logits.double().sigmoid(), **close)


def test_infinite_logits():
    z, one = torch.tensor([[math.inf]]), torch.ones(1)
    assert ops.contrast_reg_loss(z, -z, one).item() == 0
    assert ops.contrast_reg_loss(-z, z, one).item() == math.inf
