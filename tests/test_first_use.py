"""The device is initialized, and its rules armed, by the first use of any kind and no sooner."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from tests.support import cpu_backing_only, printed, run_python
from torch_npu._runtime.deferred import Deferred

# Runs each of `cases` in a child of a process that has not used the device.
IN_FRESH_CHILDREN = """
import os, threading, torch, torch_npu
from concurrent.futures import ThreadPoolExecutor
from torch_npu._chip import verdicts
deep, image = torch.ones([2] * 9), torch.ones(1, 2, 3, 3)
for case in {cases!r}:
    if not os.fork():
        try:
            exec(case)
            print(torch.npu.is_initialized(), flush=True)
        except Exception as error:
            print(type(error).__name__, flush=True)
        os._exit(0)
    os.wait()
"""


def outcomes(cases):
    lines = printed(run_python(IN_FRESH_CHILDREN.format(cases=list(cases))))
    return dict(zip(cases, lines, strict=True))


def test_what_initializes_the_device_and_what_is_judged_as_its_first_use(tmp_path):
    deep, tensor, module = torch.ones([2] * 9).npu(), tmp_path / "tensor", tmp_path / "module"
    torch.save(deep, tensor)
    holder = torch.nn.Identity()
    holder.register_buffer("deep", deep)
    torch.jit.save(torch.jit.script(holder), module)
    group = "d = torch.distributed; d.init_process_group(store=d.HashStore(), rank=0, world_size=1)"
    idle = [
        "torch.manual_seed(0); torch.npu.manual_seed(0); torch.npu.seed()",
        "torch.npu.is_available(); torch.npu.device_count(); torch.npu.get_device_name()",
        "torch.ones(1, requires_grad=True).sum().backward()",
        "with torch.random.fork_rng(): pass",
    ]
    uses = [
        "torch.npu.init()",
        "torch.npu.set_device(0)",
        "torch.npu.current_stream()",
        "torch.npu.synchronize(0)",
        "torch.npu.get_device_properties(0)",
        "torch.empty(1, device='npu')",
        f"torch.jit.load('{module}')",
    ]
    refused = [
        "torch.ones([2] * 9, device='npu').mT.contiguous()",
        "image.to('npu', memory_format=torch.channels_last)",
        f"torch.load('{tensor}').mT.contiguous()",
        f"torch.jit.load('{module}').deep.mT.contiguous()",
        "torch.ops.aten._to_copy(deep, device=torch.device('npu')).mT.contiguous()",
        "ThreadPoolExecutor().submit(lambda: deep.npu().mT.contiguous()).result()",
        f"{group}; d.reduce_scatter_tensor(x := torch.ones(4).byte().npu(), x.clone())",
        "verdicts.report('forked-use')",
        "verdicts.judge('aten::contiguous', dict(self=image, memory_format=torch.channels_last))",
    ]
    expected = dict.fromkeys(idle, "False") | dict.fromkeys(uses, "True")
    expected |= dict.fromkeys(refused, "ChipLimitError")
    assert outcomes(expected) == expected


@cpu_backing_only
def test_every_thread_runs_its_own_backward_pass():
    def same_thread():
        x, seen = torch.ones(1, device="npu", requires_grad=True), []
        x.register_hook(lambda _: seen.append(threading.get_ident()))
        with torch.autograd.set_multithreading_enabled(True):
            (x * 2).backward()
        return seen == [threading.get_ident()]

    with ThreadPoolExecutor() as pool:
        assert same_thread() and pool.submit(same_thread).result()


def test_torchscript_differentiates_in_another_thread():
    run_python("""
        import torch
        from concurrent.futures import ThreadPoolExecutor
        source = "def f(x):\\n    return torch.autograd.grad([x * x], [x])[0]\\n"
        unit = torch.jit.CompilationUnit(source)
        x = torch.full((), 3.0, device="npu", requires_grad=True)
        assert ThreadPoolExecutor().submit(unit.f, x).result().item() == 6
    """)


def test_a_thread_waits_for_the_steps_that_another_is_running():
    deferred, done = Deferred(), []
    deferred.steps += [deferred.finish, lambda: time.sleep(0.05), lambda: done.append("last")]
    with ThreadPoolExecutor(4) as pool:
        seen = pool.map(lambda _: deferred.finish() or list(done), range(4))
    assert list(seen) == [["last"]] * 4


def test_a_step_that_fails_is_tried_again():
    deferred, values = Deferred(), []
    deferred.steps.append(values.pop)
    with pytest.raises(IndexError):
        deferred.finish()
    values.append(1)
    deferred.finish()
    assert values == deferred.steps == []
