"""Starts the npu device. Everything that importing torch_npu does to torch begins here."""

import warnings
from typing import Any

import torch

from torch_npu import _aten, _compile, _ops, _patches, distributed, npu
from torch_npu._aten import autocast, policy
from torch_npu._backing import GPU_RULE, Backing, Off, backing, count_gpus, give_up
from torch_npu._chip import capacity, formats, verdicts
from torch_npu._runtime.native import core
from torch_npu._runtime.observers import set_observer
from torch_npu._runtime.settings import settings
from torch_npu._tuning import bank
from torch_npu.npu.devices import first_use


def start() -> None:
    chosen = backing()
    if isinstance(chosen, Off):
        if chosen.unasked:
            warnings.warn(GPU_RULE, stacklevel=3)
        return
    try:
        _load_core()
    except (RuntimeError, ImportError) as failure:
        # Libraries import torch_npu wherever it is installed, and must work without the device.
        _go_without(failure)
        return
    if chosen.is_synchronous and not count_gpus():
        _keep_autograd_from_starting_threads()
    _register(chosen)
    _prepare_first_use(chosen)
    if folder := settings().check_folder:
        from torch_npu._check.recorder import Recorder, record_this_process

        recorder = Recorder(folder)
        if settings().dry_run:
            from torch_npu._check.dry_run.session import make_dry

            make_dry(recorder, settings().dry_run_ranks)
        record_this_process(recorder)
    elif settings().sanitizer:
        from torch_npu.npu._sanitizer import enable_npu_sanitizer

        enable_npu_sanitizer()


def _load_core() -> None:
    if (holder := torch._C._get_privateuse1_backend_name()) not in ("privateuseone", "npu"):
        raise RuntimeError(f"PyTorch has room for one outside device, and {holder} has taken it.")
    core()


def _go_without(failure: Exception) -> None:
    """Leave PyTorch without an accelerator, and have the ways to ask for an npu give the cause."""
    give_up(failure)
    warnings.warn(f"torch_npu could not start, so there is no npu device: {failure}", stacklevel=4)

    def refuse(*args: Any, **kwargs: Any) -> None:
        npu.init()

    for owner, value in ((torch, npu), (torch.Tensor, refuse), (torch.nn.Module, refuse)):
        owner.npu = value  # type: ignore[union-attr]


def _keep_autograd_from_starting_threads() -> None:
    """The first backward pass starts a thread for each device that exists by then, and from then on
    refuses backward passes in forked children. So have it happen while there is no device."""
    with torch.inference_mode(False):
        leaf = torch.zeros((), dtype=torch.float32, device="cpu", requires_grad=True)
        torch.autograd.grad(leaf, leaf)


def _register(chosen: Backing) -> None:
    overrides = _aten.overrides_for(chosen.type)
    core().start(
        backing=torch.device(chosen.type),
        device_count=chosen.npu_count,
        capacity=capacity(),
        slow_half=chosen.is_slow_in(torch.float16),
        slow_bfloat16=chosen.is_slow_in(torch.bfloat16),
        overridden=[override.name for override in overrides if override.key == "PrivateUse1"],
        traits=policy.traits(chosen.type),
        any_device=policy.any_device(),
    )
    torch.utils.rename_privateuse1_backend("npu")
    torch._register_device_module("npu", npu)
    torch.utils.generate_methods_for_privateuse1_backend(for_storage=True)
    _aten.register(overrides)
    _ops.connect(chosen.type)
    autocast.register()
    core().register_formats(formats.describe, formats.restore)
    distributed.register()
    _patches.apply()  # first, since one clears a table of Dynamo's that the next line adds to
    _compile.register()


def _prepare_first_use(chosen: Backing) -> None:
    # PyTorch initializes the device for Python's callers only, and not for TorchScript or C++.
    set_observer("start", lambda *_: first_use.finish())
    first_use.steps += [
        chosen.start,
        bank.activate,
        verdicts.arm_when_needed(),
        lambda: set_observer("start", None),
    ]
