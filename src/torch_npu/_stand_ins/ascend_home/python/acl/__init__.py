"""A stand-in from torch-npu-anywhere for CANN's `acl`. It has `acl.rt.memcpy` only."""

from acl import rt as rt
from torch_npu._stand_ins import no_other_names

__getattr__ = no_other_names(__name__)
