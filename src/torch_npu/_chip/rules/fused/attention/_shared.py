"""Facts and questions that several attention operators have in common."""

import itertools
from collections.abc import Sequence

from torch import Tensor

from torch_npu._chip.declaration import Renamed

POWERS_OF_TWO = (1, 2, 4, 8, 16, 32, 64, 128)
#: In these sparse modes the mask is a fixed triangle of this many rows and columns.
COMPRESSED_MODES, TRIANGLE = (2, 3, 4), 2048

TRAINING = ("npu_fusion_attention", "npu_fusion_attention_v2", "npu_fusion_attention_v3")
INFERENCE = (
    "npu_fused_infer_attention_score",
    Renamed(
        "npu_fused_infer_attention_score_v2",
        {
            "num_heads": "num_query_heads",
            "actual_seq_lengths": "actual_seq_qlen",
            "actual_seq_lengths_kv": "actual_seq_kvlen",
            "key_antiquant_scale": "dequant_scale_key",
            "value_antiquant_scale": "dequant_scale_value",
            "key_antiquant_offset": "dequant_offset_key",
            "value_antiquant_offset": "dequant_offset_value",
            "quant_scale2": "quant_scale_out",
            "quant_offset2": "quant_offset_out",
            "key_antiquant_mode": "key_quant_mode",
            "value_antiquant_mode": "value_quant_mode",
        },
    ),
)
PROMPT = "npu_prompt_flash_attention"
INCREMENTAL = Renamed("npu_incre_flash_attention", {"actual_seq_lengths_kv": "actual_seq_lengths"})


def input_axes(layout: str) -> str:
    """What follows an underscore is the result's layout."""
    return layout.upper().partition("_")[0]


def is_packed(layout: str) -> bool:
    return "T" in input_axes(layout)


def along(tensor: Tensor, layout: str, axis: str) -> int:
    """The size of axis B, N or S. A packed layout is one batch of all its tokens."""
    axes = input_axes(layout).replace("T", "S")
    return tensor.shape[axes.index(axis)] if axis in axes else 1


def as_list(lengths: Tensor | Sequence[int] | None) -> list[int]:
    return lengths.flatten().tolist() if isinstance(lengths, Tensor) else list(lengths or ())


def falls(totals: Sequence[int]) -> bool:
    """Whether these cannot be running totals. Zeros at the end stand for unused sequences."""
    used = [*itertools.dropwhile(lambda total: total == 0, reversed(totals)), 0]
    return any(later < earlier for later, earlier in itertools.pairwise(used))
