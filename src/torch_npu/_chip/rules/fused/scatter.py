"""Limits of the fused operators that scatter, gather, sort and pack."""

from torch import Tensor

from torch_npu._chip.examples import Call
from torch_npu._chip.limits import Limits
from torch_npu._chip.profiles import ALL, FROM_910B

_nd = Limits.of(
    "npu_scatter_nd_update",
    call=Call(
        "torch_npu.npu_scatter_nd_update",
        self="ones(4, 8)",
        indices="ones(1, 1, dtype='int64')",
        updates="ones(1, 8)",
    ),
    chips=ALL,
)
_nd.ranks("self", 1, 8)
_nd.ranks("indices", 2, 8, fix="Add a last dimension for the coordinates.")
_nd.same_dtype("self", "updates")


@_nd.rule("shape", "Give it one slice of the input for each index.", {"updates": "ones(1, 4)"})
def _(self: Tensor, indices: Tensor, updates: Tensor) -> bool:
    """npu_scatter_nd_update with updates that are not the shape of what the indices select"""
    *outer, depth = indices.shape
    return depth > self.dim() or updates.shape != (*outer, *self.shape[depth:])


_update = Limits.of(
    "scatter_update",
    call=Call(
        "torch_npu.scatter_update",
        self="ones(2, 2, 4, 16)",
        indices="ones(2, dtype='int64')",
        updates="ones(2, 2, 1, 16)",
        axis=2,
    ),
)
_update.ranks("self", 2, 8)
_update.ranks("indices", 1, 2)


@_update.rule("updates", "Keep the updated axis, with a size of 1.", {"updates": "ones(2, 2, 16)"})
def _(self: Tensor, updates: Tensor) -> bool:
    """scatter_update with updates that are empty, or of another rank than the data"""
    return updates.dim() != self.dim() or not updates.numel()


_gather = Limits.of(
    "npu_gather_sparse_index",
    call=Call("torch_npu.npu_gather_sparse_index", input="ones(4, 8)", index="ones(2).long()"),
    chips=ALL,
)
_gather.only_on(FROM_910B)


@_gather.rule("rank", "Flatten the index.", {"index": "ones(*[1] * 8, dtype='int64')"})
def _(input: Tensor, index: Tensor) -> bool:
    """npu_gather_sparse_index with a result of more than 8 dimensions"""
    return input.dim() + index.dim() - 1 > 8


_sort = Limits.of("npu_sort_v2", call=Call("torch_npu.npu_sort_v2", self="ones(4, 8)"))


@_sort.rule("dim", "Transpose, or use torch.sort.", {"dim": 0}, kind="unverified")
def _(self: Tensor, dim: int) -> bool:
    """npu_sort_v2 along a dimension other than the last"""
    return dim not in (-1, self.dim() - 1)


_pack = Limits.of(
    "npu_sign_bits_pack",
    call=Call("torch_npu.npu_sign_bits_pack", self="ones(16)", size=2),
    source="op-plugin, aclops/SignBitsPackKernelNpu.cpp",
)
_pack.ranks("self", 1)
_pack.dtypes("self", "float16 float32")

_unpack = Limits.of(
    "npu_sign_bits_unpack",
    call=Call(
        "torch_npu.npu_sign_bits_unpack", input="ones(2, dtype='uint8')", size=2, dtype="torch.half"
    ),
    source="op-plugin, aclops/SignBitsUnpackKernelNpu.cpp",
)
_unpack.ranks("input", 1)
_unpack.dtypes("input", "uint8")
