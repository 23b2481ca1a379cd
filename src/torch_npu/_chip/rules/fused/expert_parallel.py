"""Limits of the operators that send tokens to other ranks' experts, and bring them back."""

import os
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from torch_npu._chip import chosen_chip
from torch_npu._chip.declaration import Renamed
from torch_npu._chip.examples import HCOM, OnSeveralRanks, ones
from torch_npu._chip.limits import Limits
from torch_npu._chip.profiles import A2_A3, ALL, MIB
from torch_npu._chip.rules.fused._shared import CPP, needs_new_kernel

_DISPATCH, _COMBINE = "npu_moe_distribute_dispatch", "npu_moe_distribute_combine"
_FIRST: list[str | Renamed] = [_DISPATCH, Renamed(_COMBINE, {"x": "expand_x"})]
_SECOND: list[str | Renamed] = [f"{_DISPATCH}_v2", Renamed(f"{_COMBINE}_v2", {"x": "expand_x"})]
_DEFAULT_BUFFER = 200  # MiB


def _choices(tokens: int, k: int) -> str:
    return f"torch.arange({k}).int().repeat({tokens}, 1).npu()"


_ARGUMENTS = {
    "x": "ones(4, 7168)",
    "expert_ids": _choices(4, 8),
    "group_ep": HCOM,
    "ep_world_size": 16,
    "ep_rank_id": 0,
    "moe_expert_num": 32,
}
_any = Limits(
    "moe-distribute",
    OnSeveralRanks(f"torch_npu.{_DISPATCH}_v2", **_ARGUMENTS),
    operators=[*_SECOND, *_FIRST, Renamed(f"{_COMBINE}_add_rms_norm", {"x": "expand_x"})],
    source=f"the {_DISPATCH}_v2 manual",
    chips=A2_A3,
)
needs_new_kernel(_any)
_any.ranks("x expert_ids", 2, source=CPP, chips=ALL)
_any.dtypes("x", "float16 bfloat16 int32", source=CPP)
_any.dtypes("expert_ids", "int32", source=CPP, chips=ALL)
_any.size("expert_ids", -1, 1, 16, fix="Choose at most 16 experts for each token.")
_any.number("moe_expert_num", 1, 1024)
_any.choices("shared_expert_rank_num", [0], 1, chips=["910B"])
_any.choices("expert_token_nums_type", [0, 1], 2, operators=[_SECOND[0], _DISPATCH], source=CPP)
_any.choices("quant_mode", [0, 2], 1, operators=[_SECOND[0], _DISPATCH], kind="unverified")
_any.choices(
    "comm_alg",
    ["", "fullmesh_v1", "fullmesh_v2", "hierarchy"],
    "fullmesh",
    operators=_SECOND,
    source="sgl-project/sgl-kernel-npu#239",
    chips=["910_93"],
)


def _is_a2() -> bool:
    return chosen_chip().family == "910B"


def _is_layered(comm_alg: str) -> bool:
    """Whether tokens cross between servers first, and spread within each one afterwards."""
    links = os.environ.get("HCCL_INTRA_PCIE_ENABLE"), os.environ.get("HCCL_INTRA_ROCE_ENABLE")
    return comm_alg == "hierarchy" or (not comm_alg and _is_a2() and links == ("1", "0"))


@_any.rule("world-size", "Use all_to_all_single, or another number of ranks.", {"ep_world_size": 1})
def _(ep_world_size: int, comm_alg: str = "") -> object:
    """expert parallelism among a number of ranks that the algorithm does not take"""
    if _is_layered(comm_alg):
        fits = ep_world_size in ((16, 32, 64) if _is_a2() else range(16, 257, 16))
    elif _is_a2():
        fits = 2 <= ep_world_size <= 8 or ep_world_size in (16, 32, 64, 128, 256)
    else:
        fits = 2 <= ep_world_size <= 768
    return not fits and f"expert parallelism with ep_world_size={ep_world_size}"


@_any.rule("uneven", "Pad the experts, or use other ranks.", {"moe_expert_num": 40}, chips=ALL)
def _(ep_world_size: int, moe_expert_num: int, shared_expert_rank_num: int) -> bool:
    """experts that do not divide evenly among the ranks"""
    return moe_expert_num % (ep_world_size - shared_expert_rank_num) > 0


@_any.rule(
    "batch",
    "Send the tokens in smaller batches, or with all_to_all_single.",
    {"x": "ones(513, 7168)", "expert_ids": _choices(513, 8)},
)
def _(expert_ids: Tensor, comm_alg: str = "") -> object:
    """expert parallelism with no tokens on a rank, or more than the algorithm's 256 or 512"""
    is_roomy = _is_layered(comm_alg) if _is_a2() else comm_alg in ("", "fullmesh_v1")
    tokens, most = len(expert_ids), 512 if is_roomy else 256
    return not 0 < tokens <= most and f"dispatching {tokens} tokens, where 1 to {most} fit"


@_any.rule("hidden-size", "Use all_to_all_single.", {"x": "ones(4, 12288)"})
def _(x: Tensor, comm_alg: str = "") -> object:
    """expert parallelism with a hidden size that the algorithm does not take"""
    size = x.shape[-1]
    if _is_a2():
        most = 5120 if x.dtype == torch.int32 else 10240 if _is_layered(comm_alg) else 7168
        fits = size in range(32, most + 1, 32)
    else:
        fits = 1024 <= size <= 8192
    return not fits and f"dispatching tokens of hidden size {size}"


@_any.rule(
    "global-batch",
    "Pass the largest rank's number of tokens times ep_world_size, or 0 if all have the same.",
    {"global_bs": 4},
)
def _(expert_ids: Tensor, ep_world_size: int, global_bs: int) -> object:
    """a global_bs that is not a multiple of ep_world_size, or leaves no room for this rank"""
    return global_bs and (global_bs % ep_world_size or global_bs < len(expert_ids) * ep_world_size)


@_any.rule(
    "expert-ids",
    "Choose different experts for each token, below moe_expert_num.",
    {"expert_ids": ones("int32", 4, 8)},
    operators=[_SECOND[0], _DISPATCH],
)
def _(
    expert_ids: Tensor,
    moe_expert_num: int,
    x_active_mask: Tensor | None,
    zero_expert_num: int = 0,
    copy_expert_num: int = 0,
    const_expert_num: int = 0,
) -> bool:
    """a token that chooses one expert twice, or an expert that does not exist"""
    if x_active_mask is not None or expert_ids.dim() != 2:
        return False
    count = moe_expert_num + zero_expert_num + copy_expert_num + const_expert_num
    ids = expert_ids.cpu().sort().values
    return bool(((ids < 0) | (ids >= count)).any() or (ids.diff() == 0).any())


@_any.rule(
    "mask",
    "Use comm_alg='fullmesh', or leave the mask out.",
    {"x_active_mask": ones("bool", 4), "comm_alg": "'hierarchy'"},
    operators=_SECOND,
    chips=["910B"],
)
def _(x_active_mask: Tensor | None, comm_alg: str) -> bool:
    """an x_active_mask with the hierarchy algorithm"""
    return x_active_mask is not None and _is_layered(comm_alg)


@_any.rule(
    "local-experts",
    "Use more ranks, or the hierarchy algorithm.",
    example=OnSeveralRanks(f"torch_npu.{_DISPATCH}", **_ARGUMENTS).but(moe_expert_num=512),
    operators=_FIRST,
    source=f"the {_DISPATCH} manual",
    chips=["910B"],
)
def _(ep_world_size: int, moe_expert_num: int) -> bool:
    """more than 24 experts on a rank"""
    return moe_expert_num > 24 * ep_world_size and not _is_layered("")


def _buffer_of(group_name: str) -> int:
    """In MiB. On the 910_93, a group's options come before the environment."""
    for group in () if _is_a2() else dist.distributed_c10d._world.pg_map:
        if "hccl" in dist.get_backend(group):
            backend: Any = group._get_backend(torch.device("npu"))
            size = backend.options.hccl_config.get("hccl_buffer_size")
            if size and backend.get_hccl_comm_name(0) == group_name:
                return int(size)
    return int(os.environ.get("HCCL_BUFFSIZE", _DEFAULT_BUFFER))


def _padded(size: int, step: int) -> int:
    return -(-size // step) * step


@_any.rule(
    "buffer",
    "Set HCCL_BUFFSIZE to at least that, or send fewer tokens.",
    {"x": "ones(256, 7168)", "expert_ids": _choices(256, 8), "moe_expert_num": 256},
    operators=[_SECOND[0], _DISPATCH],
    source=f"the {_DISPATCH}_v2 manual; vllm-project/vllm-ascend#16835",
)
def _(
    x: Tensor,
    expert_ids: Tensor,
    group_ep: str,
    ep_world_size: int,
    moe_expert_num: int,
    shared_expert_num: int,
    shared_expert_rank_num: int,
    global_bs: int,
    comm_alg: str = "",
) -> object:
    """a dispatch that does not fit in the buffer that HCCL_BUFFSIZE gives"""
    tokens, k = global_bs // ep_world_size or len(x), expert_ids.shape[1]
    local = moe_expert_num // (ep_world_size - shared_expert_rank_num)
    row = x.shape[1] * x.itemsize
    if _is_layered(comm_alg):
        batch = tokens * (row + 16 * _padded(k, 8))
        if _is_a2():
            needed = (moe_expert_num + ep_world_size // 4) * _padded(batch, 512) + 8 * MIB
        else:
            needed = moe_expert_num * batch + 404 * MIB
    elif _is_a2():
        needed = 2 * (len(x) * ep_world_size * min(local, k) * row + 2 * MIB)
    else:
        payload = 480 if comm_alg == "fullmesh_v2" else 512  # of each block of 512 bytes
        arriving = (
            local * ep_world_size * (_padded(_padded(row, 32) + 64, payload) // payload * 512)
        )
        needed = 2 * tokens * (arriving + (k + shared_expert_num) * _padded(row, 512))
    size, given = _padded(needed, MIB) // MIB, _buffer_of(group_ep)
    return size > given and f"a dispatch that needs {size} MiB of buffer, and has {given}"


_normalized = Limits.of(
    f"{_COMBINE}_add_rms_norm",
    call=OnSeveralRanks(
        f"torch_npu.{_COMBINE}_add_rms_norm",
        **{name: value for name, value in _ARGUMENTS.items() if name != "x"},
        expand_x=ones("bfloat16", 128, 7168),
        expand_idx=ones("int32", 128 * 128),
        ep_send_counts=ones("int32", 32),
        expert_scales=ones("float32", 4, 8),
        residual_x=ones("bfloat16", 4, 1, 7168),
        gamma=ones("bfloat16", 7168),
    ),
    chips=["910_93"],
)
_normalized.size("expert_ids", -1, 1, 8, fix="Use the combine, then npu_add_rms_norm.")
_normalized.ranks("gamma", 1)
_normalized.same_tail("expand_x", "gamma")
