import pytest
import torch
import torch.nn.functional as F

DRAWS = {
    "randn": lambda device: torch.randn(64, device=device),
    "randint": lambda device: torch.randint(1000, (64,), device=device),
    "randperm": lambda device: torch.randperm(64, device=device),
    "multinomial": lambda device: torch.ones(99, device=device).multinomial(64),
    "dropout": lambda device: F.dropout(torch.ones(64, device=device)),
}


@pytest.mark.parametrize("draw", DRAWS.values(), ids=DRAWS)
def test_draws_follow_their_own_generator_only(draw):
    cpu_state, other_state = torch.get_rng_state(), torch.npu.get_rng_state(0)
    start = torch.npu.get_rng_state(1)
    first, second = draw("npu:1"), draw("npu:1")
    assert not torch.equal(first, second)
    assert torch.equal(torch.get_rng_state(), cpu_state)
    assert torch.equal(torch.npu.get_rng_state(0), other_state)
    torch.npu.set_rng_state(start, 1)
    assert torch.equal(draw("npu:1"), first)


def test_one_seed_gives_the_cpu_and_the_npu_different_numbers():
    assert not torch.equal(torch.rand(8), torch.rand(8, device="npu").cpu())


def test_all_64_bits_of_a_seed_count():
    def draw(seed):
        return torch.rand(4, device="npu", generator=torch.Generator("npu").manual_seed(seed))

    assert torch.equal(draw(5), draw(5))
    assert not torch.equal(draw(5), draw(5 + 2**32))


def test_a_cpu_generator_is_refused():
    with pytest.raises(RuntimeError, match="Expected a 'npu' device type for generator"):
        torch.rand(1, device="npu", generator=torch.Generator())


def test_the_stored_state_is_the_seed_and_the_offset():
    torch.npu.manual_seed(7)
    torch.rand(1, device="npu")
    assert torch.npu.get_rng_state().view(torch.int64).tolist() == [7, 4]
