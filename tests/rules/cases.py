"""Small programs that meet a chip's rules, with the chip families that they meet them on.

Only upstream's public interface is used, so `test_on_this_chip.py` can run them on a real chip.
"""

from typing import NamedTuple

import torch

import torch_npu

FIRST_GENERATION = {"910A", "310P"}
BEFORE_950 = FIRST_GENERATION | {"910B", "910_93"}
ALL = BEFORE_950 | {"950"}


class Case(NamedTuple):
    run: object
    kind: str
    words: str
    families: set


CASES = {}


def case(kind, words, families=ALL):
    def add(function):
        CASES[function.__name__] = Case(function, kind, words, families)

    return add


def ones(*shape, dtype=torch.float16):
    return torch.ones(shape).to(dtype).npu()


@case("differs", "float64 gives float32")
def double():
    assert ones(2).double().dtype == torch.float32


@case("differs", "float64 gives float32")
def module_to_float64():
    assert torch.nn.Linear(1, 1).npu().to(torch.float64).weight.dtype == torch.float32


@case("refused", "channels-last")
def contiguous_channels_last():
    ones(2, 3, 4, 4).contiguous(memory_format=torch.channels_last)


@case("refused", "channels-last")
def module_to_channels_last_3d():
    torch.nn.Conv3d(2, 2, 2).npu().to(memory_format=torch.channels_last_3d)


@case("refused", "bfloat16", FIRST_GENERATION)
def cast_to_bfloat16():
    ones(2).bfloat16()


@case("refused", "more than 8 dimensions")
def nine_dimensions():
    torch.zeros([2] * 9).npu().transpose(0, 8).contiguous()


@case("refused", "float64 for `self` of repeat_interleave", BEFORE_950)
def repeat_interleave_float64():
    ones(4, dtype=torch.float64).repeat_interleave(2)


@case("refused", "atten_mask of shape [2, 1, 1, 16]")
def mask_broadcast_over_queries():
    q, mask = ones(2, 2, 16, 16), ~ones(2, 1, 1, 16, dtype=torch.bool)
    torch_npu.npu_fusion_attention(q, q, q, 2, "BNSD", atten_mask=mask)


@case("refused", "without a gamma")
def rms_norm_without_gamma():
    torch_npu.npu_rms_norm(ones(2, 32), None)


_library = torch.library.Library("cases", "DEF")
_library.define("cpu_only(Tensor x) -> Tensor")
_library.impl("cpu_only", torch.clone, "CPU")
_library.impl("cpu_only", torch.clone, "CUDA")


@case("differs", "cases::cpu_only has no NPU kernel")
def operator_of_another_library():
    torch.ops.cases.cpu_only(ones(2))


@case("differs", "overflows", FIRST_GENERATION)
def float16_overflow():
    ones(2) * 6e4 * 2


# The rest come from public bug reports.


@case("refused", "bfloat16", FIRST_GENERATION)  # hiyouga/LlamaFactory#4165
def rotary_frequencies_in_bfloat16():
    torch.arange(0, 8, 2, device="npu").to(dtype=torch.bfloat16)


@case("refused", "complex64 for `self` of index", BEFORE_950)  # vllm-project/vllm-omni#4911
def index_complex_table():
    ones(4, 2, dtype=torch.complex64)[torch.tensor([2, 0]).npu()]


@case("refused", "complex32 for `self` of normal_", BEFORE_950)  # flagos-ai/FlagGems#3267
def draw_complex32():
    torch.randn(4, dtype=torch.complex32, device="npu")


@case("refused", "uint64 for `self` of add", BEFORE_950)  # Ascend/pytorch#158
def add_uint64():
    ones(2, dtype=torch.uint64) + 1


@case("refused", "uint64 for `self` of random_")  # Ascend/pytorch#158
def draw_uint64():
    torch.randint(9, (2,), dtype=torch.uint64, device="npu")


@case("refused", "float8", BEFORE_950)  # xLLM-AI/xllm#1427
def widen_float8_weights():
    ones(4, dtype=torch.float8_e4m3fn).half()


@case("refused", "float16 for `scale`", BEFORE_950)  # vllm-project/vllm-ascend#6636
def quant_matmul_with_half_scale():
    x = ones(16, 16, dtype=torch.int8)
    torch_npu.npu_quant_matmul(x, x, ones(16), output_dtype=torch.float16)


@case("unverified", "BNSD", BEFORE_950)  # modelscope/ms-swift#9329
def rotary_with_unaligned_rows():
    torch_npu.npu_rotary_mul(ones(1, 2, 4, 72), ones(1, 1, 4, 72), ones(1, 1, 4, 72))


@case("differs", "_transformer_encoder_layer_fwd")  # Ascend/pytorch#51
def encoder_layer_fast_path():
    layer = torch.nn.TransformerEncoderLayer(8, 2, 8, batch_first=True).npu()
    attention, norms = layer.self_attn, (*layer.norm1.parameters(), *layer.norm2.parameters())
    linears = (*layer.linear1.parameters(), *layer.linear2.parameters())
    with torch.no_grad():
        torch._transformer_encoder_layer_fwd(
            ones(1, 3, 8, dtype=torch.float32), 8, 2, *attention.parameters(),
            False, False, 1e-5, *norms, *linears,
        )  # fmt: skip


@case("refused", "float16 for `query`", BEFORE_950)  # vllm-project/vllm-ascend#16359
def gated_delta_rule_in_float16():
    x, lengths = ones(4, 1, 16), torch.tensor([4], dtype=torch.int32).npu()
    torch_npu.npu_chunk_gated_delta_rule(
        x, x, x, beta=ones(4, 1), initial_state=ones(1, 1, 16, 16), actual_seq_lengths=lengths
    )


@case("differs", "past position 512", BEFORE_950)  # vllm-project/vllm-ascend#15503
def long_decode_with_one_row_of_mask():
    cache, mask = ones(1, 1, 528, 16), ~ones(1, 1, 1, 528, dtype=torch.bool)
    torch_npu.npu_fused_infer_attention_score(
        ones(1, 1, 1, 16), cache, cache, atten_mask=mask, num_heads=1, input_layout="BNSD"
    )
