"""Starts the npu device. Everything that importing torch_npu does to torch begins here."""

import warnings

import torch

from torch_npu import _aten, _compile, _ops, _patches, distributed, npu
from torch_npu._aten import autocast, policy
from torch_npu._backing import GPU_RULE, Off, backing
from torch_npu._chip import chosen_chip, formats, verdicts
from torch_npu._runtime.native import core
from torch_npu._runtime.settings import settings
from torch_npu._tuning import bank


def start() -> None:
    chosen = backing()
    if isinstance(chosen, Off):
        if chosen.unasked:
            warnings.warn(GPU_RULE, stacklevel=3)
        return
    chosen.start()

    overrides = _aten.overrides_for(chosen.type)
    core().start(
        backing=torch.device(chosen.type),
        backing_count=chosen.device_count,
        device_count=chosen.npu_count,
        capacity=chosen_chip().memory,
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
    bank.activate()
    verdicts.arm()
    if folder := settings().check_folder:
        from torch_npu._check.recorder import record_this_process

        record_this_process(folder)
    elif settings().sanitizer:
        from torch_npu.npu._sanitizer import enable_npu_sanitizer

        enable_npu_sanitizer()
