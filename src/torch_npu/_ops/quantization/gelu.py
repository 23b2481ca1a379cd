"""GELU followed by quantization."""

import torch.nn.functional as F
from torch import Tensor

from torch_npu._ops._core import Make, Sample, Samples, operator
from torch_npu._ops._core.checks import check_choice, check_float, check_rank, fail
from torch_npu._ops._lib.affine import along
from torch_npu._ops._lib.elements import FLOAT8, INT8, check_round_mode, element_for, encode
from torch_npu._ops._lib.scales import dynamic_quantize


@operator(
    "npu_gelu_quant(Tensor self, *, Tensor? input_scale=None, Tensor? input_offset=None,"
    " str approximate='none', str quant_mode='dynamic', int? dst_type=None, str round_mode='rint')"
    " -> (Tensor, Tensor)"
)
def npu_gelu_quant(
    self: Tensor,
    input_scale: Tensor | None,
    input_offset: Tensor | None,
    approximate: str,
    quant_mode: str,
    dst_type: int | None,
    round_mode: str,
) -> tuple[Tensor, Tensor | None]:
    """Quantize z = gelu(x) * input_scale to int8 or `dst_type`.

    The `dynamic` mode is `npu_dynamic_quant` of z. The `static` mode returns z + input_offset,
    rounded, and None; only that mode uses the offset.
    """
    element = element_for("dst_type", dst_type, (INT8, *FLOAT8))
    check_round_mode(round_mode, element)
    z = F.gelu(self.float(), approximate=approximate)
    if input_scale is not None:
        z = z * along("input_scale", input_scale, z)
    if quant_mode == "dynamic":
        return dynamic_quantize(z, element)
    return encode(
        z if input_offset is None else z + along("input_offset", input_offset, z), element
    ), None


@npu_gelu_quant.check
def _(self: Tensor, input_scale: Tensor | None, approximate: str, quant_mode: str) -> None:
    check_float(self=self, input_scale=input_scale)
    check_rank("self", self, 1, 8)
    check_choice("approximate", approximate, ("none", "tanh"))
    check_choice("quant_mode", quant_mode, ("dynamic", "static"))
    if quant_mode == "static" and input_scale is None:
        fail("the static mode needs an input_scale")


@npu_gelu_quant.samples
def _(make: Make) -> Samples:
    yield Sample(make(3, 7), approximate="tanh")
    yield Sample(make(3, 7), input_scale=make(7, std=9), input_offset=make(1), quant_mode="static")
