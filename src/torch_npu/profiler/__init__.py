"""Upstream's profiler, on top of `torch.profiler`. Times are the backing device's, not a chip's."""

from torch.profiler import ProfilerAction as ProfilerAction

from torch_npu.profiler import dynamic_profile as dynamic_profile
from torch_npu.profiler.experimental_config import *  # noqa: F403
from torch_npu.profiler.experimental_config import _ExperimentalConfig as _ExperimentalConfig
from torch_npu.profiler.profiler import *  # noqa: F403
