"""The options of `torchair.get_npu_backend`."""

from torch_npu._compile.air.config import TorchairConfig

CompilerConfig = TorchairConfig
