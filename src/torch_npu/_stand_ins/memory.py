"""How much memory an npu on the CPU may offer to a program that takes all there is."""

import functools
from pathlib import Path

import psutil

from torch_npu._backing import backing

#: A container's limit, under cgroup 2 and 1. The host's free memory does not show it.
_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")
#: vllm fills what it is offered with a cache, and each graph capture then copies that cache.
_AT_MOST = 3 * 2**30


@functools.cache
def share_of_host() -> int:
    """A quarter of what was available when first asked, divided among the devices."""
    texts = [file.read_text().strip() for file in map(Path, _LIMITS) if file.exists()]
    limits = [int(text) for text in texts if text.isdecimal()]
    available = min([psutil.virtual_memory().available, *limits])
    return min(available // 4, _AT_MOST) // backing().npu_count
