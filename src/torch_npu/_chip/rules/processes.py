"""What HCCL refuses, and what a chip's runtime does not survive."""

from collections.abc import Sequence

import torch
from torch import Tensor

from torch_npu._chip import chosen_chip
from torch_npu._chip.declaration import Rule, declare
from torch_npu._chip.examples import Call, Example
from torch_npu._chip.formats import format_of
from torch_npu._chip.limits import Limits
from torch_npu._chip.profiles import ALL, BEFORE_950

_SOURCE = "Ascend/pytorch, csrc/distributed/ProcessGroupHCCL.cpp"
_REDUCED = {
    *(torch.int8, torch.int16, torch.int32, torch.int64),
    *(torch.float16, torch.bfloat16, torch.float32),
}
_REDUCED_FROM_950 = {torch.uint64, torch.float64}
# Upstream converts these to int32 for all_reduce and reduce, but not for reduce_scatter.
_CONVERTED = {torch.bool, torch.uint8}
_MOVED = {
    *(_REDUCED | _REDUCED_FROM_950 | _CONVERTED),
    *(torch.uint16, torch.uint32, torch.float8_e4m3fn, torch.float8_e5m2),
}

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


@_reductions.rule(
    "integer-average",
    "Sum, and then divide.",
    {"op": "dist.ReduceOp.AVG"},
    chips=BEFORE_950,
)
def _(call: str, tensor: Tensor, kind: str) -> object:
    """ReduceOp.AVG of integers, whose sum upstream divides in place"""
    is_whole = not (tensor.is_floating_point() or tensor.is_complex())
    return kind == "AVG" and is_whole and f"{call} of {tensor.dtype} with ReduceOp.AVG"


@_reductions.rule(
    "int64",
    "Reduce int32, or gather and sum.",
    {"x": "ones(4, dtype='int64')"},
    kind="unverified",
    source="vllm-ascend, patch/platform/patch_distributed.py",
    chips=["310P"],
)
def _(tensor: Tensor) -> bool:
    """a reduction of int64"""
    return tensor.dtype == torch.int64


@_tensors.rule(
    "unknown-dtype",
    "Send its bytes: tensor.view(torch.uint8).",
    example=Call(
        "x = torch.ones(4).to(dtype).npu()\nhccl().broadcast(x, 0)", dtype="torch.uint8"
    ).but(dtype="torch.float8_e8m0fnu"),
    source="Ascend/pytorch, csrc/distributed/HCCLUtils.cpp; vllm-project/vllm-ascend#9879",
)
def _(call: str, tensors: Sequence[Tensor], any_order: Sequence[Tensor]) -> object:
    """any transfer of a dtype that HCCL has no name for, such as complex64 or float8_e8m0fnu"""
    dtype = (*tensors, *any_order)[0].dtype
    return dtype not in _MOVED and f"{call} of {dtype}"


@_tensors.rule(
    "scatter-shapes",
    "Pad the parts to one shape, or use all_to_all.",
    example=Call("hccl().scatter(ones(4), [ones(*shape)])", shape=[4]).but(shape=[2, 2]),
)
def _(call: str, tensors: Sequence[Tensor], any_order: Sequence[Tensor]) -> bool:
    """scatter of parts that have another shape than the output"""
    return call == "scatter" and any(part.shape != tensors[0].shape for part in any_order)


@_tensors.rule(
    "broadcast",
    "Use all_gather, and keep the source's part.",
    example=Example("hccl().broadcast(ones(4), 0)", "hccl().all_gather([ones(4)], ones(4))"),
    kind="differs",
    source="InternLM/lmdeploy#3118; vllm-ascend, patch/platform/patch_distributed.py",
    chips=["310P"],
)
def _(call: str) -> bool:
    """broadcast may leave wrong values on the other ranks"""
    return call == "broadcast"


declare(
    Rule(
        "hccl-arguments",
        "refused",
        "a collective whose tensors or split sizes do not fit together",
        source=_SOURCE,
        fix="Give the tensors one dtype and device, and sizes that add up over the group.",
        example=Call("hccl().all_gather_into_tensor(ones(size), ones(4))", size=4).but(size=5),
    )
)


declare(
    Rule(
        "hccl-disagreement",
        "refused",
        "ranks that disagree about a call, its dtype or its sizes",
        source=f"vllm-project/speculators#1116; {_SOURCE}",
        fix="Make the same call on every rank, with an explicit dtype and matching sizes.",
        example=Call("hccl().all_to_all_single(ones(size), ones(4))", size=4).but(size=5),
    )
)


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
