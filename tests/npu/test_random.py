import pytest
import torch
from torch.utils.checkpoint import checkpoint


def draw(device="npu", **options):
    return torch.rand(8, device=device, **options).cpu()


def test_a_seed_repeats_and_leaves_other_generators_alone():
    cpu, other = torch.get_rng_state(), torch.npu.get_rng_state(1)
    torch.npu.manual_seed(5)
    first, second = draw(), draw()
    torch.npu.manual_seed(5)
    assert torch.equal(draw(), first) and not torch.equal(first, second)
    assert torch.npu.initial_seed() == 5
    assert torch.equal(torch.get_rng_state(), cpu)
    assert torch.equal(torch.npu.get_rng_state(1), other)


def test_states_and_offsets_rewind():
    states = torch.npu.get_rng_state_all()
    first, offset, second = draw("npu:1"), torch.npu.default_generators[1].get_offset(), draw(1)
    torch.npu._set_rng_state_offset(offset, 1)
    assert torch.equal(draw("npu:1"), second)
    torch.npu.set_rng_state_all(states)
    assert torch.equal(draw("npu:1"), first)
    with pytest.raises(RuntimeError, match="wrong size"):
        torch.npu.set_rng_state(torch.get_rng_state())


def test_own_generators():
    generator = torch.Generator("npu").manual_seed(0)
    assert torch.equal(draw(generator=generator), draw())
    with pytest.raises(RuntimeError, match="'npu' device type for generator"):
        draw(generator=torch.Generator())


def test_fork_rng():
    with torch.random.fork_rng(device_type="npu", devices=[0]):
        inside = draw()
    assert torch.equal(draw(), inside)


@pytest.mark.parametrize("reentrant", [True, False])
def test_checkpointing_repeats_the_dropout_mask(reentrant):
    x = torch.ones(64, device="npu", requires_grad=True)
    y = checkpoint(torch.nn.functional.dropout, x, use_reentrant=reentrant)
    y.sum().backward()
    assert torch.equal(x.grad, y)


def test_a_deterministic_stretch_covers_its_backward():
    seen = []
    x = torch.ones(2, device="npu", requires_grad=True)
    inside = torch.npu.enable_deterministic_with_backward(x * 2) * 3
    seen.append(torch.empty(1, device="npu").isnan().item())
    inside.register_hook(lambda _: seen.append(torch.are_deterministic_algorithms_enabled()))
    torch.npu.disable_deterministic_with_backward(inside).sum().backward()
    assert seen == [True, True]
    assert not torch.are_deterministic_algorithms_enabled()
