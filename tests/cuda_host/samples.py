"""The operators' samples, on npu."""

import torch

from tests.support import move, tensors_in
from torch_npu._ops import OPERATORS
from torch_npu._ops._core.samples import Make

#: Their loops or shapes follow values that the GPU computes, which the stub does not.
NEED_VALUES = {
    "npu_batch_nms",
    "npu_fused_causal_conv1d",
    "npu_nms_rotated",
    "npu_nms_v4",
    "npu_nms_with_mask",
    "npu_paged_cache_load",
    "npu_random_choice_with_mask",
    "npu_roi_align",
}
RUNNABLE = [op for op in OPERATORS.values() if op.sample_source and op.name not in NEED_VALUES]


def calls_of(op):
    """The arguments of each sample, by name."""
    for sample in op.sample_source(Make(torch.bfloat16, requires_grad=bool(op.differentiable))):
        given = dict(zip(op.argument_names, sample.args, strict=False), **sample.kwargs)
        yield {name: v if name in op.any_device else move(v, "npu") for name, v in given.items()}


def backward(results):
    if wanted := [result for result in tensors_in(results) if result.requires_grad]:
        torch.autograd.backward(wanted, [torch.empty_like(result) for result in wanted])


def empty(*shape, dtype=torch.bfloat16, grad=False):
    return torch.empty(shape, dtype=dtype, device="npu", requires_grad=grad)
