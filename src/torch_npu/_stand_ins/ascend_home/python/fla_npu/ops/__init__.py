"""A stand-in from torch-npu-anywhere for `fla_npu`, which is built with CANN."""
