import gc
import inspect
import pickle

import pytest
import torch
from torch.cuda import _memory_viz

from torch_npu.npu import memory

ODD = 1_234_567  # a size that no other test leaves behind


@pytest.fixture(autouse=True)
def _not_recording_afterwards():
    yield
    memory._record_memory_history(None)


def allocate(size, device="npu"):
    return torch.ones(size, dtype=torch.uint8, device=device), inspect.currentframe().f_lineno


def test_segments_add_up_to_what_is_allocated():
    gc.collect()
    kept, _ = allocate(ODD, "npu:1")
    # Only autograd holds the result of `exp`.
    loss = torch.ones(1000, device="npu:1", requires_grad=True).exp().sum()
    sizes = [s["total_size"] for s in torch.npu.memory_snapshot() if s["device"] == 1]
    assert sizes.count(kept.nbytes) == 1
    assert sum(sizes) == torch.npu.memory_allocated(loss.device)


def test_the_history_has_each_allocation_with_its_line_and_pytorchs_tools_read_it(tmp_path):
    memory._record_memory_history()
    first, line = allocate(ODD)
    first[1:].add_(1)
    del first
    second, _ = allocate(ODD + 1)
    memory._dump_snapshot(tmp_path / "snapshot.pickle")
    snapshot = pickle.loads((tmp_path / "snapshot.pickle").read_bytes())

    entries = [e for e in snapshot["device_traces"][0] if e["size"] >= ODD]
    changes = [
        (e["action"], e["size"]) for e in entries if e["action"] in ("alloc", "free_completed")
    ]
    assert changes == [("alloc", ODD), ("free_completed", ODD), ("alloc", len(second))]
    assert entries[1]["frames"][0] == {"filename": __file__, "line": line, "name": "allocate"}
    assert "total_allocated" in _memory_viz.segsum(snapshot)
    assert "1.2MiB" in _memory_viz.trace(snapshot)
    assert "MemoryViz" in _memory_viz.trace_plot(snapshot)


@pytest.mark.parametrize(
    ("options", "entries", "has_frames"),
    [({"enabled": "state"}, 0, True), ({"context": None, "max_entries": 1}, 1, False)],
)
def test_less_can_be_recorded(options, entries, has_frames):
    memory._record_memory_history(**options)
    kept, _ = allocate(ODD)
    snapshot = memory._snapshot()
    [segment] = [s for s in snapshot["segments"] if s["total_size"] == len(kept)]
    assert len(snapshot["device_traces"][0]) == entries
    assert bool(segment["blocks"][0]["frames"]) == has_frames


def test_a_wrong_setting():
    with pytest.raises(ValueError, match="enabled must be one of"):
        memory._record_memory_history("everything")
