"""Threads, other processes, exit and long runs."""

import gc
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch

from tests.support import cpu_backing_only, run_python


def test_threads_share_a_device():
    def work(seed):
        generator = torch.Generator("npu").manual_seed(seed)
        weight = torch.ones(128, 128, device="npu", requires_grad=True)
        with torch.npu.stream(torch.npu.Stream()):
            for _ in range(20):
                x = torch.randn(128, 128, device="npu", generator=generator)
                (x @ weight).sum().backward()
                torch.nn.functional.dropout(x).cpu().pin_memory()
                torch.npu.empty_cache()
            return weight.grad.cpu()

    gc.collect()
    start = torch.npu.memory_allocated()
    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(work, range(4)))
    assert torch.npu.memory_allocated() == start
    torch.testing.assert_close(together, [work(seed) for seed in range(4)])


def test_a_long_training_loop_holds_its_memory_flat():
    def train(steps):
        for _ in range(steps):
            with torch.autocast("npu", dtype=torch.bfloat16):
                loss = model(torch.randn(4, 8, device="npu")).sum()
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
        gc.collect()
        resident_pages = int(Path("/proc/self/statm").read_text().split()[1])
        return torch.npu.memory_allocated(), resident_pages * os.sysconf("SC_PAGE_SIZE")

    model = torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.Dropout()).npu()
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-3, momentum=0.9)
    (counted, resident), (counted_later, resident_later) = train(500), train(10_000)
    assert counted_later == counted
    assert resident_later - resident < 2**20  # about 100 bytes a step


def test_dataloader_workers_feed_pinned_batches():
    torch.ones(1, device="npu")
    loader = torch.utils.data.DataLoader(range(8), batch_size=4, num_workers=1, pin_memory=True)
    batches = list(loader)
    assert all(batch.is_pinned() for batch in batches)
    assert sum(batch.npu(non_blocking=True).sum() for batch in batches).item() == 28


@cpu_backing_only
def test_fork_before_and_after_use_then_exit_with_everything_alive():
    done = run_python("""
        import os, threading, torch, torch_npu

        def in_child():
            if not os.fork():
                try:
                    print(torch.ones(2, device="npu").sum().item(), flush=True)
                except RuntimeError as error:
                    print(error, flush=True)
                os._exit(0)
            assert os.wait()[1] == 0

        in_child()
        x = torch.ones(256, 256, device="npu", requires_grad=True)
        in_child()
        alive = [x @ x, torch.ones(2).pin_memory(), torch.npu.Stream().record_event()]
        graph = torch.npu.NPUGraph()
        with torch.npu.graph(graph):
            alive += [x + 1, alive]
        threading.Thread(target=lambda held=x * 2: threading.Event().wait(), daemon=True).start()
    """)
    before, after = done.stdout.splitlines()
    assert before == "2.0"
    assert "Cannot re-initialize NPU in forked subprocess" in after


def test_a_spawned_process_shares_the_tensors_that_it_gets():
    base = torch.zeros(4, device="npu:1")
    weight = torch.nn.Parameter(torch.ones(2, device="npu"))
    child = """
assert str(view.device) == "npu:1" and view.untyped_storage().data_ptr() == base.data_ptr()
assert type(weight).__name__ == "Parameter" and weight.requires_grad and empty.shape == (0,)
view += weight.detach().to(view.device)
view.cpu()
"""
    sent = {"base": base, "view": base[2:], "weight": weight, "empty": base.new_empty(0)}
    process = torch.multiprocessing.get_context("spawn").Process(target=exec, args=(child, sent))
    process.start()
    process.join(300)
    assert process.exitcode == 0
    assert base.tolist() == [0, 0, 1, 1]


@cpu_backing_only
def test_a_handle_can_be_pointed_at_another_device():
    x = torch.zeros(2, device="npu")
    rebuild, arguments = torch.multiprocessing.reductions.reduce_tensor(x)
    moved = rebuild(*arguments[:6], 1, *arguments[7:]).add_(1)
    assert (str(moved.device), x.tolist()) == ("npu:1", [1, 1])


def test_a_tensor_with_history_is_not_sent():
    with pytest.raises(RuntimeError, match="non-leaf"):
        torch.multiprocessing.reductions.reduce_tensor(torch.ones(2).requires_grad_().npu())
