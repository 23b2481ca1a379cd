import torch

from tests.support import cpu_backing_only
from torch_npu._runtime.native import core

pytestmark = cpu_backing_only
MEGABYTE = 2**20


def allocate(megabytes, device="npu"):
    return torch.ones(int(megabytes * MEGABYTE), dtype=torch.uint8, device=device)


def test_freed_memory_is_reused_until_empty_cache():
    torch.npu.empty_cache()
    address = allocate(4).data_ptr()
    assert core().idle_host_bytes() == 4 * MEGABYTE
    assert allocate(4).data_ptr() == address
    torch.npu.empty_cache()
    assert core().idle_host_bytes() == 0


def test_cpu_tensors_do_not_use_it():
    torch.npu.empty_cache()
    allocate(4, "cpu")
    assert core().idle_host_bytes() == 0


def test_growing_shapes_do_not_pile_up():
    torch.npu.empty_cache()
    in_use = torch.npu.memory_allocated(0) + torch.npu.memory_allocated(1)
    for step in range(1, 81):
        allocate(step / 10)
    assert core().idle_host_bytes() <= 1.5 * 8 * MEGABYTE + in_use
