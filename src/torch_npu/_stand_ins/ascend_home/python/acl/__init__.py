"""A stand-in from torch-npu-anywhere for CANN's `acl`. It has `acl.rt.memcpy` only."""

from torch_npu._stand_ins import no_other_names

from . import rt as rt

__getattr__ = no_other_names(__name__)
