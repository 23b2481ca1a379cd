"""Decoding copies only the keys in use, however ragged, unused or shared the cache is."""

import pytest
import torch

from benchmarks.attention import DECODING
from tests.support import cpu_backing_only

pytestmark = cpu_backing_only


def largest_allocation(run):
    with torch.autograd.profiler.profile(profile_memory=True) as profile:
        run()
    return max(event.self_cpu_memory_usage for event in profile.function_events)


@pytest.mark.parametrize("prepare", DECODING.values(), ids=DECODING)
def test_no_copy_is_much_larger_than_the_tokens_in_use(prepare):
    run, tokens = prepare(4096)
    assert 0 < largest_allocation(run) < 2 * tokens * 128 * torch.float32.itemsize
