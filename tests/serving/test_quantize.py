import pytest


@pytest.mark.parametrize("width", [64, 65])
def test_no_pair_of_weights_can_saturate_a_16_bit_sum(width):
    import torch

    from reflexq.local_model.quantize import quantize

    weight = torch.randn(500, width, generator=torch.Generator().manual_seed(0))
    weight[0], weight[1] = 0, 1
    integers, scale = quantize(weight)

    pairs = integers[:, :64].int().view(500, 32, 2)
    assert 255 * pairs.clamp(min=0).sum(dim=2).max() < 2**15
    assert 255 * pairs.clamp(max=0).sum(dim=2).min() >= -(2**15)
    assert (integers - weight * scale[:, None]).abs().max() <= 0.5
    assert integers[1:].abs().amax(dim=1).min() >= 63
