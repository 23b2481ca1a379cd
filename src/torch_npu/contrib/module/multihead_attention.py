"""fairseq's attention layer, on `npu_multi_head_attention`."""

import functools
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

import torch_npu
from torch_npu.contrib._shared import warn_of_upstream
from torch_npu.contrib.function.matmul_transpose import matmul_transpose

Matmul_transpose = matmul_transpose


class _MHAConfig:
    """Private by name, but upstream's manual has users call `set_fussion` (sic)."""

    use_fussion_mha = False

    @classmethod
    def set_fussion(cls) -> None:
        cls.use_fussion_mha = True


class _NpuLinear(nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        rows = torch_npu.npu_linear(input.flatten(0, -2), self.weight, self.bias)
        return rows.unflatten(0, input.shape[:-1])


def _quant_noise(module: nn.Module, p: float, block_size: int) -> Any:
    """Have each training call of `module` drop blocks of its weight, as Quant-Noise does."""
    if p <= 0:
        return module
    if not isinstance(module, nn.Linear | nn.Embedding | nn.Conv2d):
        raise TypeError(f"expected Linear, Embedding or Conv2d, but got {type(module).__name__}")
    window = module.weight[0, 0].numel()
    run = window if window > 1 else module.weight.shape[1]
    if run % block_size:
        raise ValueError(f"runs of {run} weights do not divide into blocks of {block_size}")
    module.register_forward_pre_hook(functools.partial(_drop_blocks, p, block_size))
    return module


def _drop_blocks(p: float, block_size: int, module: Any, inputs: Any) -> None:
    blocks = module.weight.data.view(-1, block_size)
    blocks *= F.dropout(blocks.new_ones(len(blocks), 1), p, module.training)


class MultiheadAttention(nn.Module):
    """Attention over inputs of [batch * length, embed_dim], with fairseq's parameters.

    The fused operator reads the projections' weights itself. So, as upstream, `add_bias_kv`,
    `add_zero_attn` and `q_noise` do not change what `forward` gives.
    """

    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        kdim: int | None = None,
        vdim: int | None = None,
        dropout: float = 0.0,
        bias: bool = True,
        add_bias_kv: bool = False,
        add_zero_attn: bool = False,
        self_attention: bool = False,
        encoder_decoder_attention: bool = False,
        q_noise: float = 0.0,
        qn_block_size: int = 8,
    ) -> None:
        super().__init__()
        self.embed_dim, self.kdim, self.vdim = embed_dim, kdim or embed_dim, vdim or embed_dim
        self.num_heads, self.head_dim = num_heads, embed_dim // num_heads
        self.qkv_same_dim = self.kdim == self.vdim == embed_dim
        if embed_dim % num_heads:
            raise ValueError(f"embed_dim {embed_dim} does not divide into {num_heads} heads")
        if self_attention and not self.qkv_same_dim:
            raise ValueError(
                f"self-attention needs kdim and vdim to be {embed_dim}, like embed_dim"
            )
        self.dropout_prob, self.add_zero_attn = dropout, add_zero_attn
        self.self_attention = self_attention
        self.encoder_decoder_attention = encoder_decoder_attention
        self.k_proj, self.v_proj, self.q_proj, self.out_proj = (
            _quant_noise(_NpuLinear(width, embed_dim, bias), q_noise, qn_block_size)
            for width in (self.kdim, self.vdim, embed_dim, embed_dim)
        )
        self.bias_k, self.bias_v = (
            nn.Parameter(torch.empty(1, 1, embed_dim)) if add_bias_kv else None for _ in "kv"
        )
        self.reset_parameters()

    def reset_parameters(self) -> None:
        for layer in (self.k_proj, self.v_proj, self.q_proj):
            nn.init.xavier_uniform_(layer.weight, gain=0.5**0.5 if self.qkv_same_dim else 1)
        nn.init.xavier_uniform_(self.out_proj.weight)
        if self.out_proj.bias is not None:
            nn.init.zeros_(self.out_proj.bias)
        for extra in (self.bias_k, self.bias_v):
            if extra is not None:
                nn.init.xavier_normal_(extra)

    def forward(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        bsz: int,
        tgt_len: int,
        s_len: int,
        key_padding_mask: Tensor | None = None,
        incremental_state: dict[str, Any] | None = None,
        need_weights: bool = True,
        static_kv: bool = False,
        attn_mask: Tensor | None = None,
        before_softmax: bool = False,
        need_head_weights: bool = False,
    ) -> tuple[Tensor, None]:
        """Return (result, None). `key_padding_mask` is added to the scores, and is the last
        argument that upstream reads."""
        if not _MHAConfig.use_fussion_mha:
            warn_of_upstream("MultiheadAttention returns None until _MHAConfig.set_fussion()")
        if attn_mask is not None or incremental_state is not None:
            warn_of_upstream("as here, MultiheadAttention ignores attn_mask and incremental_state")
        return self.multi_attn(query, key, value, key_padding_mask, bsz, tgt_len), None

    def multi_attn(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        key_padding_mask: Tensor | None,
        bsz: int,
        tgt_len: int,
    ) -> Tensor:
        src_len = len(key) // bsz
        if key_padding_mask is None:
            key_padding_mask = query.new_zeros(bsz, self.num_heads, tgt_len, src_len)
        layers = {
            "query": self.q_proj,
            "key": self.k_proj,
            "value": self.v_proj,
            "out_proj": self.out_proj,
        }
        parameters: dict[str, Any] = {
            f"{name}_{kind}": None if tensor is None else tensor.to(query.dtype)
            for name, layer in layers.items()
            for kind, tensor in (("weight", layer.weight), ("bias", layer.bias))
        }
        return torch_npu.npu_multi_head_attention(
            query,
            key,
            value,
            attn_mask=key_padding_mask,
            dropout_mask=None,
            attn_head_num=self.num_heads,
            attn_dim_per_head=self.head_dim,
            src_len=src_len,
            tgt_len=tgt_len,
            dropout_prob=self.dropout_prob * self.training,
            softmax_use_float=True,
            **parameters,
        )[0]

    def upgrade_state_dict_named(self, state_dict: dict[str, Tensor], name: str) -> None:
        """Split the one `in_proj` of an old checkpoint into the three projections."""
        prefix = name and f"{name}."
        for kind in ("weight", "bias"):
            if (joined := state_dict.pop(f"{prefix}in_proj_{kind}", None)) is not None:
                for letter, part in zip("qkv", joined.chunk(3), strict=True):
                    state_dict[f"{prefix}{letter}_proj.{kind}"] = part
