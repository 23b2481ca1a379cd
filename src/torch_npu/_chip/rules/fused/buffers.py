"""Limits of the operators that copy, fill or fetch a tensor's memory."""

from torch import Tensor

from torch_npu._chip.examples import Call, with_formats
from torch_npu._chip.limits import Limits
from torch_npu._chip.profiles import ALL, FIRST_GENERATION
from torch_npu._chip.rules.fused._shared import CPP, is_nz

_prefetch = Limits.of(
    "npu_prefetch",
    call=Call("torch_npu.npu_prefetch", self="ones(8)", dependency=None, max_size=16, offset=0),
    source=CPP,
    chips=ALL,
)
_prefetch.number("max_size", least=1)
_prefetch.number("offset")


@_prefetch.rule("past-end", "Count the offset in bytes, within the tensor.", {"offset": 16})
def _(self: Tensor, offset: int) -> bool:
    """npu_prefetch from an offset past the tensor's end"""
    return offset >= self.nbytes and not is_nz(self)  # whose padding counts too


_exponential = Limits.of(
    "npu_sim_exponential_",
    call=Call("torch_npu.npu_sim_exponential_", self="ones(8)", lambd=1.0),
    chips=ALL,
)
_exponential.contiguous("self")


@_exponential.rule("rate", "Pass a positive rate.", {"lambd": 0.0}, source=CPP)
def _(lambd: float) -> bool:
    """npu_sim_exponential_ with a rate that is not positive"""
    return lambd <= 0


Limits.of(
    "copy_memory_", call=Call("torch_npu.copy_memory_", self="ones(8)", src="ones(8)")
).same_dtype("self", "src")

_cast = Limits.of(
    "npu_format_cast",
    call=Call(
        with_formats("torch_npu.npu_format_cast(ones(16, 16), 29, customize_dtype=dtype)"),
        dtype=None,
    ),
    chips=FIRST_GENERATION,
)


@_cast.rule("dtype", "Leave it out.", {"dtype": "torch.float16"})
def _(customize_dtype: int | None) -> bool:
    """npu_format_cast with a customize_dtype"""
    return customize_dtype is not None
