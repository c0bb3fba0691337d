"""Every kernel against plain torch, in value and in gradient."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional

from lightning_amnesic import Eraser
from lightning_amnesic.edits.projection import Projection
from lightning_amnesic.models.engines import kernels

# Each takes inputs [n, 6], a weight [4, 6] and a bias [4]: ours, then plain torch.
PAIRS = {
    "product": (kernels.product, functional.linear),
    "linear": (lambda x, w, b: kernels.FrozenLinear(w, b)(x), functional.linear),
    "plus": (
        lambda x, w, b: kernels.FrozenLinear(w, b).plus(x, x[:, :4].square()),
        lambda x, w, b: functional.linear(x, w, b) + x[:, :4].square(),
    ),
    "cross-entropy": (
        lambda x, w, b: kernels.FrozenCrossEntropy(w, b, torch.float32)(x, torch.arange(len(x)) % 4),
        lambda x, w, b: functional.cross_entropy(x @ w.T + b, torch.arange(len(x)) % 4, reduction="sum"),
    ),
    "projection": (
        lambda x, w, b: Projection(Eraser(w.T.double(), w.double() / 9, w[0].double()))(x),
        lambda x, w, b: x - (x - w[0]) @ w.T @ w / 9,
    ),
}


@pytest.mark.parametrize("name", PAIRS)
@given(seed=st.integers(0, 10**6), rows=st.integers(0, 40))
def test_a_kernel_has_plain_torchs_value_and_gradient(name, seed, rows):
    generator = torch.Generator().manual_seed(seed)
    x, weight, bias = (torch.randn(*shape, generator=generator) for shape in ((rows, 6), (4, 6), (4,)))
    close = {"atol": 1e-3, "rtol": 1e-4}
    torch.testing.assert_close(*(each(x, weight, bias) for each in PAIRS[name]), **close)
    x.requires_grad_()
    ours, plain = (torch.autograd.grad(each(x, weight, bias).square().sum(), x)[0] for each in PAIRS[name])
    torch.testing.assert_close(ours, plain, atol=1e-2, rtol=1e-3)


def test_a_product_has_a_gradient_for_its_weight_too():
    x, weight = torch.ones(3, 2), torch.ones(4, 2, requires_grad=True)
    kernels.product(x, weight).sum().backward()
    assert torch.equal(weight.grad, torch.full((4, 2), 3.0))
