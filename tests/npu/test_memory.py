import gc

import pytest
import torch

import torch_npu
from tests.support import needs_torch

MIB = 2**20


def block(size, device="npu"):
    return torch.empty(size, dtype=torch.uint8, device=device)


@pytest.fixture(autouse=True)
def _no_garbage():
    gc.disable()  # a collection in the middle of a test would change the figures
    yield
    gc.enable()


def test_figures_follow_live_tensors_on_their_own_device():
    start, other = torch.npu.memory_allocated(1), torch.npu.memory_allocated(0)
    free, total = torch.npu.mem_get_info(1)
    torch.npu.reset_peak_memory_stats(1)
    x = block(MIB, "npu:1")
    view, result = x[1:], x + 1
    assert torch.npu.memory_allocated("npu:1") == start + 2 * MIB
    assert torch.npu.mem_get_info(1) == (free - 2 * MIB, total)
    assert torch.npu.memory_allocated(0) == other
    del x, result
    assert torch.npu.memory_reserved(1) == start + MIB
    del view
    assert torch.npu.memory_stats(1)["allocated_bytes.all.current"] == start
    assert torch.npu.max_memory_allocated(1) == start + 2 * MIB
    assert f"{start + 2 * MIB:,}" in torch.npu.memory_summary(1)
    torch.npu.reset_max_memory_allocated(1)
    assert torch.npu.max_memory_reserved(1) == start


def test_the_fraction_limits_factories_and_results():
    x = block(MIB)
    refusals = torch.npu.memory_stats()["num_ooms"]
    fraction = (torch.npu.memory_allocated() + 2 * MIB) / torch.npu.mem_get_info()[1]
    torch.npu.set_per_process_memory_fraction(fraction)
    try:
        assert torch.npu.get_per_process_memory_fraction() == fraction
        for too_much in (lambda: block(3 * MIB), lambda: torch.cat([x] * 3)):
            with pytest.raises(torch.OutOfMemoryError, match=r"3\.00 MiB"):
                too_much()
        assert (x + 1).shape == x.shape
        swapped = torch_npu.empty_with_swapped_memory([MIB], dtype=torch.float32).fill_(2)
        assert swapped[-1].item() == 2
    finally:
        torch.npu.set_per_process_memory_fraction(1.0)
    assert torch.npu.memory_stats()["num_ooms"] == refusals + 2
    with pytest.raises(ValueError, match="between 0 and 1"):
        torch.npu.set_per_process_memory_fraction(float("nan"))


def test_a_result_beyond_the_chip_is_refused_before_it_is_computed():
    column = torch.ones(2**20, 1, device="npu")
    with pytest.raises(torch.OutOfMemoryError):
        column + column.T


def test_raw_blocks():
    start = torch.npu.memory_allocated()
    address = torch.npu.caching_allocator_alloc(100)
    assert torch.npu.memory_allocated() == start + 100
    torch.npu.caching_allocator_delete(address)
    assert torch.npu.memory_allocated() == start
    with pytest.raises(RuntimeError, match="did not come from"):
        torch.npu.caching_allocator_delete(address)


def test_pinned_memory_is_known_and_counted():
    start = torch.npu.host_memory_stats()["active_bytes.current"]
    pinned = torch.arange(256.0).pin_memory()
    assert pinned.is_pinned() and pinned[3:].is_pinned() and not pinned.clone().is_pinned()
    assert torch.npu.host_memory_stats()["active_bytes.current"] == start + 1024
    assert torch.equal(pinned.to("npu", non_blocking=True).cpu(), pinned)


def test_what_needs_a_chip_says_why():
    with pytest.raises(NotImplementedError, match="cannot be replaced"):
        torch.npu.memory.NPUPluggableAllocator("alloc.so", "alloc", "free")
    with pytest.raises(NotImplementedError, match="no chip"):
        torch.npu.utilization()


@needs_torch("2.9", "torch.accelerator knows nothing of memory")
def test_torch_accelerator_has_the_same_figures():
    x = block(MIB, "npu:1")
    assert torch.accelerator.memory_allocated(1) == torch.npu.memory_allocated(1) >= x.nbytes
