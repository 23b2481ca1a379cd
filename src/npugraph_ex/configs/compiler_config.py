"""The options of `npugraph_ex.get_npu_backend`."""

from torch_npu._compile.air.config import NpuGraphExConfig, apply_options

CompilerConfig = NpuGraphExConfig
_process_kwargs_options = apply_options
