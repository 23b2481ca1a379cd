"""Other paths to the profiler's schedule."""

from torch.profiler import ProfilerAction

from torch_npu.profiler.profiler import schedule as Schedule

__all__ = ["ProfilerAction", "Schedule"]
