"""The names of upstream's interface that have no meaning here, each with the reason.

Projects import functions and classes that they may never call, so those exist, and raise when
called. A module raises when imported, which is what projects guard against.
"""

import functools
import importlib.abc
import sys
from types import ModuleType
from typing import Any, NoReturn

import wrapt

_ALLOCATOR = "the backing device's allocator owns the memory, and it cannot be replaced"
_CANN = "it calls into CANN, which is not installed"
_CHIP = "there is no chip to examine or to control"
_SUITE = "it serves upstream's own test suite and its records of chips"
_UNUSED = "it is a step of upstream's version of the layer, which this one does without"

#: Modules under `torch_npu`.
MODULES = {
    "asd.asd": "it looks for silent faults of a chip",
    "distributed.rpc": "PyTorch's RPC has no channel for npu tensors. Send CPU tensors",
    "distributed.tensor": "its rules are for a chip's kernels. Use torch.distributed.tensor",
    "testing.common_methods_invocations": _SUITE,
    "testing.npu_opinfo_dtypes": _SUITE,
    "utils.cpp_extension": "extensions link against CANN and Huawei's libtorch_npu",
    "utils.profiler": "it drives CANN's profiler. Use torch_npu.profiler",
}

#: Modules under `torch_npu`, the names that each of them has, and the reason.
NAMES = [
    ("npu npu.memory", "MemPool NPUPluggableAllocator", _ALLOCATOR),
    ("npu npu.memory", "change_current_allocator use_mem_pool", _ALLOCATOR),
    ("npu", "npurt", _CANN),
    ("npu npu.streams", "ExternalStream", _CANN),
    ("npu npu.npu_config npu.utils", "init_dump set_dump finalize_dump", _CANN),
    ("npu npu.utils", "obfuscation_initialize obfuscation_calculate obfuscation_finalize", _CANN),
    ("npu", "restart_device stop_device utilization _get_uce_addr", _CHIP),
    ("npu npu.utils", "check_uce_in_memory stress_detect", _CHIP),
    ("npu._recovery", "update_npu_storage_to_safe", _CHIP),
    ("distributed distributed.distributed_c10d", "reinit_process_group", _CHIP),
    ("utils", "register_asd_hook", "it looks for silent faults of a chip. Unset NPU_ASD_ENABLE"),
    ("multiprocessing.reductions", "rebuild_npu_event", "events cannot cross processes"),
    (
        "npu.graphs",
        "NpuGraphOpHandler.get_update_specs NpuGraphOpHandler.postprocess_result"
        " NpuGraphOpHandler.prepare_capture NpuGraphOpHandler.record_wrap_kwarg"
        " NpuGraphOpHandler.update_args",
        "a graph is updated by the names of its arguments, with no help from a handler",
    ),
    ("npu.npugraph_ex", "inference.readable_cache", "the cache holds no code for a chip"),
    (
        "npu.npugraph_ex",
        "scope.deterministic",
        "a part of a graph has no setting of its own. Use torch.use_deterministic_algorithms",
    ),
    (
        "profiler.profiler",
        "profile.enable_profiler_in_child_thread profile.disable_profiler_in_child_thread",
        "a thread cannot join PyTorch's profiler once it has started",
    ),
    ("testing.common_utils", "Baseline dump_baseline SkipIfNotRegistered", _SUITE),
    ("testing.common_utils", "get_cycles_per_ms", _CHIP),
    ("testing.decorator", "gen_op_input gen_ops_testcase instantiate_ops_tests", _SUITE),
    (
        "testing.testcase",
        "TestCase.assertExpectedRaises TestCase.assertExpectedStripMangled",
        _SUITE,
    ),
    ("contrib.function.anchor_generator", "box_dtype_check", _UNUSED),
    ("contrib.module.deform_conv", "ModulatedDeformConv2dFunction", _UNUSED),
    (
        "contrib.module.channel_shuffle",
        "ChannelShuffle.check_self IndexSelectFullImplementation IndexSelectHalfImplementation"
        " indexselect_full_implementation_forward indexselect_half_implementation_forward",
        _UNUSED,
    ),
    (
        "contrib.module.multihead_attention",
        "MultiheadAttention.apply_sparse_mask MultiheadAttention.transpose_for_scores"
        " MultiheadAttention.prepare_for_onnx_export_ MultiheadAttention.prepare_for_tpu_",
        _UNUSED,
    ),
]


def declare() -> None:
    sys.meta_path.append(_AbsentModules())
    for modules, names, reason in NAMES:
        paths = [f"torch_npu.{module}" for module in modules.split()]
        refusals = {name: unavailable(f"{paths[0]}.{name}", reason) for name in names.split()}
        for path in paths:
            wrapt.register_post_import_hook(functools.partial(_add, refusals), path)


def unavailable(path: str, reason: str) -> Any:
    """A function, or for a capitalized name a class, that raises with its `path` when called."""

    def refuse(*args: object, **kwargs: object) -> NoReturn:
        raise NotImplementedError(f"{path} is not available: {reason}.")

    # Classes appear in annotations and in isinstance().
    name = path.rpartition(".")[2]
    return type(name, (), {"__new__": refuse}) if name[0].isupper() else refuse


def _add(refusals: dict[str, Any], module: ModuleType) -> None:
    module = sys.modules[module.__name__]  # it may have put another in its place
    for path, refusal in refusals.items():
        *owners, name = path.split(".")
        setattr(functools.reduce(getattr, owners, module), name, refusal)


class _AbsentModules(importlib.abc.MetaPathFinder):
    def find_spec(self, fullname: str, path: Any = None, target: Any = None) -> None:
        package, _, module = fullname.partition(".")
        if package == "torch_npu" and module in MODULES:
            # With a `name`, `from package import module` would swallow the reason.
            raise ModuleNotFoundError(f"{fullname} is not available: {MODULES[module]}.")
