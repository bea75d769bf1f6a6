import pytest
import torch

from reflexq.local_model.linear import Linear, quantize

pytestmark = pytest.mark.slow


def drawn(*shape):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(sum(shape)))


@pytest.mark.parametrize("width", [64, 65])
def test_no_pair_of_weights_can_saturate_a_16_bit_sum(width):
    weight = drawn(500, width)
    weight[0], weight[1] = 0, 1
    integers = quantize(weight, torch.ones(width))["integers"].T

    pairs = integers[:, :64].int().view(500, 32, 2)
    assert 255 * pairs.clamp(min=0).sum(dim=2).max() < 2**15
    assert 255 * pairs.clamp(max=0).sum(dim=2).min() >= -(2**15)
    assert integers[1:].abs().amax(dim=1).min() >= 63


def test_a_loud_channel_does_not_drown_the_others():
    weight, bias, x = drawn(32, 256), drawn(32), drawn(1, 20, 256)
    x[..., 7] *= 1000
    weight[:, 7] /= 1000
    exact = torch.nn.functional.linear(x, weight, bias)
    layer = Linear(quantize(weight, x[0].abs().amax(dim=0)), bias)
    assert (layer(x) - exact).norm() < 0.03 * exact.norm()


def test_a_tokens_company_does_not_change_its_result():
    layer, x = Linear(quantize(drawn(8, 64), torch.ones(64)), None), drawn(1, 3, 64)
    x[0, 1], x[0, 2] = 0, 1000
    assert torch.equal(layer(x)[:, :1], layer(x[:, :1]))
    assert not layer(x)[0, 1].any()
