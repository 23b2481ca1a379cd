"""The operators that take no tensor in an internal format, such as FRACTAL_NZ."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import torch
from torch import Tensor

from torch_npu._chip import chosen_chip
from torch_npu._chip.binding import overloads_of
from torch_npu._chip.declaration import When, rule
from torch_npu._chip.examples import Call, with_formats
from torch_npu._chip.formats import Format, format_of, has_aclnn_product
from torch_npu._chip.profiles import FROM_910B
from torch_npu._chip.tables import table
from torch_npu._chip.tensors import tensors_in

_FIX = "Cast it with npu_format_cast(x, 2), or leave torch.npu.config.allow_internal_format off."
_CAST = (
    "torch.npu.config.allow_internal_format = True\n"
    "x = torch_npu.npu_format_cast(ones(32, 32), format)\n"
)
_PRODUCTS = ["aten::mm", "aten::bmm"]
_INTERNAL = When(formats=[format for format in Format if format.is_internal])


class _BaseFormatsOnly:
    """Those of upstream's table that exist here. It is read when the rule is first needed."""

    def __iter__(self) -> Iterator[str]:
        names = (row["operator"] for row in table("base_formats_only"))
        return (name for name in names if any(overloads_of(name)))


def _internal_format(tensors: Iterable[Tensor]) -> Format | None:
    for tensor in tensors:
        if tensor.layout != torch.strided or not (format := format_of(tensor)).is_internal:
            continue
        # A chip turns a view of an image format that has another rank into a plain copy.
        if format.base == Format.ND or not tensor._is_view() or tensor.dim() >= 4:
            return format
    return None


@rule(
    "internal-format",
    operators=_BaseFormatsOnly(),
    kind="refused",
    source="Ascend/op-plugin, config/op_plugin_functions.yaml; ultralytics/ultralytics#22270",
    fix=_FIX,
    example=Call(_CAST + "torch._foreach_norm([x])", format=2).but(format=29),
    when=_INTERNAL,
)
def _(operator: str, arguments: Mapping[str, Any]) -> object:
    """an internal format in an operator that has only an aclnn kernel, such as the foreach ones"""
    # There, upstream keeps optimizers and clipping from choosing these operators.
    if "_foreach_" in operator and chosen_chip().is_first_generation:
        return False
    format = _internal_format(tensors_in(arguments.values()))
    return format is not None and f"a {format} tensor in {operator}"


@rule(
    "internal-format-copy",
    operators=["aten::copy_"],
    chips=["950"],
    kind="refused",
    source="Ascend/pytorch, csrc/aten/ops/op_api/CopyKernelOpApi.cpp",
    fix="Copy in the ND format, and cast the result.",
    example=Call(_CAST + "x.copy_(ones(32, 32))", format=2).but(format=29),
    when=_INTERNAL,
)
def _(self: Tensor, src: Tensor) -> bool:
    """copy_ to an npu from or into a tensor that has an internal format"""
    return self.device.type == "npu" and _internal_format([self, src]) is not None


@rule(
    "internal-format-product",
    operators=_PRODUCTS,
    chips=["950"],
    kind="refused",
    source="Ascend/op-plugin, DO_MATMUL_COMPATIBILITY in utils/op_api_common.h",
    fix="Cast only the weight to FRACTAL_NZ.",
    example=Call(_CAST + "x @ ones(32, 32)", format=2).but(format=29),
    when=_INTERNAL,
)
def _(self: Tensor, mat2: Tensor) -> bool:
    """a matrix product with an internal format, other than FRACTAL_NZ on the right"""
    return _internal_format([self, mat2]) is not None and not has_aclnn_product(self, mat2)


@rule(
    "internal-format-vector",
    operators=_PRODUCTS,
    chips=FROM_910B,
    kind="refused",
    source="vllm-project/vllm-ascend#10014",
    fix="Leave a weight of one row or one column in the ND format.",
    example=Call(
        with_formats("F.linear(ones(2, 32), torch_npu.npu_format_cast(ones(rows, 32), 29))"),
        rows=2,
    ).but(rows=1),
    when=_INTERNAL,
)
def _(self: Tensor, mat2: Tensor) -> bool:
    """a matrix product with a FRACTAL_NZ weight of one row or one column"""
    is_nz_vector = 1 in mat2.shape[-2:] and _internal_format([mat2]) == Format.FRACTAL_NZ
    return is_nz_vector and has_aclnn_product(self, mat2)
