"""RMS norm with Gemma's gain, with a second result in float32, and in place."""

from torch import Tensor

from torch_npu._ops._core import Make, Sample, Samples, operator
from torch_npu._ops._lib.numerics import widen
from torch_npu._ops.normalization.rms_norm import npu_add_rms_norm, npu_rms_norm


@operator("npu_gemma_rms_norm(Tensor self, Tensor gamma, float epsilon=1e-06) -> (Tensor, Tensor)")
def npu_gemma_rms_norm(self: Tensor, gamma: Tensor, epsilon: float) -> tuple[Tensor, Tensor]:
    """`npu_rms_norm` with the gain 1 + gamma, added in float32."""
    return npu_rms_norm.reference(self, 1 + widen(gamma), epsilon)


npu_gemma_rms_norm.checks += npu_rms_norm.checks


@npu_gemma_rms_norm.samples
def _(make: Make) -> Samples:
    yield Sample(make(3, 7), make(7))
    yield Sample(make(2, 3, 4), make(3, 4), epsilon=0.1)


@operator(
    "npu_add_rms_norm_cast(Tensor x1, Tensor x2, Tensor gamma, float epsilon=1e-06)"
    " -> (Tensor, Tensor, Tensor, Tensor)"
)
def npu_add_rms_norm_cast(
    x1: Tensor, x2: Tensor, gamma: Tensor, epsilon: float
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Return (y as float32, y, rstd, x), where `npu_add_rms_norm` gives (y, rstd, x)."""
    y, rstd, x = npu_add_rms_norm.reference(x1, x2, gamma, epsilon)
    return y.to(rstd.dtype, copy=True), y, rstd, x


@operator(
    "npu_add_rms_norm_v2_functional(Tensor x1, Tensor x2, Tensor gamma, float epsilon=1e-06)"
    " -> (Tensor, Tensor, Tensor)"
)
def npu_add_rms_norm_v2_functional(
    x1: Tensor, x2: Tensor, gamma: Tensor, epsilon: float
) -> tuple[Tensor, Tensor, Tensor]:
    """Return (rstd, y, x), where `npu_add_rms_norm` gives (y, rstd, x)."""
    y, rstd, x = npu_add_rms_norm.reference(x1, x2, gamma, epsilon)
    return rstd, y, x


@operator(
    "npu_add_rms_norm_v2(Tensor(a!) x1, Tensor(b!) x2, Tensor gamma, float epsilon=1e-06) -> Tensor"
)
def npu_add_rms_norm_v2(x1: Tensor, x2: Tensor, gamma: Tensor, epsilon: float) -> Tensor:
    """`npu_add_rms_norm` in place: write the norm to `x1` and the sum to `x2`, and return rstd."""
    y, rstd, x = npu_add_rms_norm.reference(x1, x2, gamma, epsilon)
    x1.copy_(y)
    x2.copy_(x)
    return rstd


for _op in (npu_add_rms_norm_cast, npu_add_rms_norm_v2_functional, npu_add_rms_norm_v2):
    _op.checks += npu_add_rms_norm.checks


@npu_add_rms_norm_cast.samples
@npu_add_rms_norm_v2_functional.samples
@npu_add_rms_norm_v2.samples
def _(make: Make) -> Samples:
    yield Sample(make(3, 7), make(3, 7), make(7))
