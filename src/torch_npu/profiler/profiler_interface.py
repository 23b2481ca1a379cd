"""Another path to `supported_activities`."""

from torch_npu.profiler.profiler import supported_activities

__all__ = ["supported_activities"]
