"""What HCCL refuses, and what a chip's runtime does not survive."""

from collections.abc import Sequence

import torch
from torch import Tensor

from torch_npu._chip import chosen_chip
from torch_npu._chip.declaration import Rule, declare
from torch_npu._chip.examples import Call
from torch_npu._chip.formats import format_of
from torch_npu._chip.limits import Limits
from torch_npu._chip.profiles import ALL

_SOURCE = "Ascend/pytorch, csrc/distributed/ProcessGroupHCCL.cpp"
_REDUCED = {
    *(torch.int8, torch.int16, torch.int32, torch.int64),
    *(torch.float16, torch.bfloat16, torch.float32),
}
_REDUCED_FROM_950 = {torch.uint64, torch.float64}
# Upstream converts these to int32 for all_reduce and reduce, but not for reduce_scatter.
_CONVERTED = {torch.bool, torch.uint8}

_ALL_REDUCE = Call("hccl().all_reduce(x, op)", x="ones(4, dtype='int32')", op="dist.ReduceOp.SUM")
_tensors = Limits("hccl", _ALL_REDUCE, operators=["hccl::tensors"], source=_SOURCE, chips=ALL)
_reductions = Limits("hccl", _ALL_REDUCE, operators=["hccl::reduction"], source=_SOURCE, chips=ALL)


@_tensors.rule(
    "strided", "Tensors must be contiguous: call .contiguous().", {"x": "ones(4)[::2]"}, always=True
)
def _(call: str, tensors: Sequence[Tensor], any_order: Sequence[Tensor]) -> object:
    """a collective of a strided tensor"""
    is_packed = all(map(_is_contiguous, tensors)) and all(map(_is_dense, any_order))
    return not is_packed and f"{call} of a strided tensor"


@_tensors.rule(
    "format-offset",
    "For a tensor of internal format, it's storage_offset must be 0: clone it first.",
    {},
    example=Call(
        "torch.npu.config.allow_internal_format = True\n"
        "hccl().all_reduce(torch_npu.npu_format_cast(ones(32, 32), 29)[start:])",
        start=0,
    ).but(start=16),
    always=True,
)
def _(call: str, tensors: Sequence[Tensor], any_order: Sequence[Tensor]) -> object:
    """a collective of part of a tensor that has an internal format"""
    for tensor in (*tensors, *any_order):
        if tensor.storage_offset() and tensor.numel() and format_of(tensor).is_internal:
            return f"{call} of part of a {format_of(tensor)} tensor"
    return False


@_reductions.rule(
    "bitwise", "Gather, then combine locally.", {"op": "dist.ReduceOp.BOR"}, always=True
)
def _(call: str, kind: str) -> object:
    """a reduction with BAND, BOR or BXOR"""
    return kind in ("BAND", "BOR", "BXOR") and f"{call} with ReduceOp.{kind}"


@_reductions.rule(
    "dtype",
    "Convert the tensor to float32, int32 or int64.",
    {},
    example=Call("hccl().reduce_scatter_tensor(x, x.clone())", x="ones(4)").but(
        x="ones(4, dtype='uint8')"
    ),
    always=True,
)
def _(call: str, tensor: Tensor) -> object:
    """a reduction of a dtype that HCCL lacks, such as float64 before the 950"""
    return not (
        tensor.dtype in _REDUCED
        or (tensor.dtype in _CONVERTED and call != "reduce_scatter")
        or (tensor.dtype in _REDUCED_FROM_950 and chosen_chip().family == "950")
    ) and (f"{call} of {tensor.dtype}")


def _is_contiguous(tensor: Tensor) -> bool:
    layouts = torch.contiguous_format, torch.channels_last, torch.channels_last_3d
    return any(tensor.is_contiguous(memory_format=layout) for layout in layouts)


def _is_dense(tensor: Tensor) -> bool:
    by_stride = sorted(range(tensor.dim()), key=tensor.stride, reverse=True)
    return tensor.is_contiguous() or tensor.permute(by_stride).is_contiguous()


declare(
    Rule(
        "forked-use",
        "refused",
        "work in a process that was forked after the npu had been used",
        source="Ascend/pytorch, torch_npu/npu/__init__.py",
        fix="Cannot re-initialize NPU in forked subprocess: use the 'spawn' start method.",
        example=Call(
            "ones(1)\n"
            "work = lambda: torch.ones(1, device=device)\n"
            "child = torch.multiprocessing.get_context('fork').Process(target=work)\n"
            "child.start(), child.join()\n"
            "if child.exitcode: raise RuntimeError('the child failed')",
            device="'cpu'",
        ).but(device="'npu'"),
        always=True,
    )
)
