"""Limits of the fused activations, and of the hyper-connections' mixing."""

from torch import Tensor

from torch_npu._chip.declaration import Renamed
from torch_npu._chip.examples import Call, float32
from torch_npu._chip.limits import Limits
from torch_npu._chip.profiles import ALL, FROM_910B

_ROWS = "ones(2, 32)"

_swiglu = Limits.of("npu_swiglu", call=Call("torch_npu.npu_swiglu", self=_ROWS))
_swiglu.only_on(ALL[1:], source="vllm-project/vllm-ascend#573")
_swiglu.size("self", 0, least=1, id="empty", fix="Skip the call when there are no rows.")
_swiglu.size(
    "self",
    -1,
    step=32,
    kind="unverified",
    chips=["310P"],
    source="vllm-ascend, _310p/ops/activation.py",
    example=_swiglu.call.but(self="ones(2, 16)"),
)


@_swiglu.rule(
    "odd",
    "Join two halves of one size.",
    {"self": "ones(2, 31)"},
    operators=["npu_swiglu", "npu_geglu", Renamed("npu_clipped_swiglu", {"self": "x"})],
    chips=ALL,
)
def _(self: Tensor, dim: int) -> bool:
    """a gated activation over a dimension of odd size"""
    return self.shape[dim] % 2 > 0


_clipped = Limits.of(
    "npu_clipped_swiglu",
    call=Call("torch_npu.npu_clipped_swiglu", x=_ROWS, group_index="ones(2, dtype='int64')"),
)
_clipped.only_on(FROM_910B)
_clipped.ranks("group_index", 1)

_gelu = Limits.of("npu_gelu", call=Call("torch_npu.npu_gelu", self=_ROWS), chips=ALL)
_gelu.ranks("self", 0, 8, operators=["npu_gelu", "npu_fast_gelu"])

_gelu_mul = Limits.of("npu_gelu_mul", call=Call("torch_npu.npu_gelu_mul", input=_ROWS), chips=ALL)
_gelu_mul.size("input", -1, most=1024, step=2)


@_gelu_mul.rule("rows", "Split the rows.", {"input": "ones(200001, 2)"})
def _(input: Tensor) -> bool:
    """npu_gelu_mul of more than 200000 rows"""
    return input.shape[:-1].numel() > 200_000


_sinkhorn = Limits.of(
    "npu_mhc_sinkhorn",
    call=Call("torch_npu.npu_mhc_sinkhorn", x="ones(2, 4, 4).float()"),
    chips=["950"],
)
_sinkhorn.only_on(FROM_910B, operators=["npu_mhc_sinkhorn", "npu_mhc_pre", "npu_mhc_post"])
_sinkhorn.ranks("x", 3, 4)
_sinkhorn.size("x", -1, 4, 8, step=2)
_sinkhorn.number("num_iters", 1, 100)

_pre = Limits.of(
    "npu_mhc_pre",
    call=Call(
        "torch_npu.npu_mhc_pre",
        x="ones(2, 4, 16)",
        phi="ones(24, 64).float()",
        alpha="ones(3).float()",
        bias="ones(24).float()",
    ),
    chips=["950"],
)
_pre.ranks("x", 3, 4)
_pre.size("x", -2, 4, 8, step=2, id="streams")
_pre.size("x", -1, 16, 16384, step=16)


_post = Limits.of(
    "npu_mhc_post",
    call=Call(
        "torch_npu.npu_mhc_post",
        x="ones(2, 4, 32)",
        h_res=float32(2, 4, 4),
        h_out="ones(2, 32)",
        h_post=float32(2, 4),
    ),
    chips=FROM_910B,
)
_post.same_dtype("x", "h_out")
