"""Where the chips are known to part from a CPU or a GPU, each rule with its source.

None of this was observed on a chip by this project.
"""

from typing import Literal, NamedTuple

Kind = Literal["refused", "differs", "unverified"]

FIRST_GENERATION = ("910A", "310P")
BEFORE_950 = (*FIRST_GENERATION, "910B", "910_93")
ALL = (*BEFORE_950, "950")


class Rule(NamedTuple):
    kind: Kind
    what: str
    fix: str
    source: str
    families: tuple[str, ...] = ALL


class DtypeRule(NamedTuple):
    """Refuses some dtypes in one argument of some operators."""

    operators: tuple[str, ...]
    argument: str
    dtypes: tuple[str, ...]
    fix: str
    source: str
    families: tuple[str, ...] = BEFORE_950


_COMPLEX = ("complex32", "complex64", "complex128")
_WIDE_UNSIGNED = ("uint16", "uint32", "uint64")

# Each report quotes the kernel's whole list of dtypes, so it settles more than the case it hit.
DTYPE_RULES = (
    DtypeRule(
        ("aten::repeat_interleave",),
        "self",
        ("float64", *_COMPLEX, *_WIDE_UNSIGNED),
        "Repeat in float32 or int64.",
        "huggingface/diffusers#10428",
    ),
    DtypeRule(
        ("aten::index",),
        "self",
        ("complex64",),
        "Index torch.view_as_real(x), then use torch.view_as_complex.",
        "vllm-project/vllm-omni#4911",
    ),
    DtypeRule(
        ("aten::normal_",),
        "self",
        ("complex32",),
        "Draw complex64 numbers.",
        "flagos-ai/FlagGems#3267",
    ),
    DtypeRule(
        ("aten::add", "aten::add_"),
        "self",
        _WIDE_UNSIGNED,
        "Compute in int64.",
        "Ascend/pytorch#158",
    ),
    DtypeRule(
        ("aten::random_",), "self", ("uint64",), "Draw int64 numbers.", "Ascend/pytorch#158", ALL
    ),
    DtypeRule(
        ("npu::npu_quant_matmul",),
        "scale",
        ("float16", "float64"),
        "Pass a float32 or bfloat16 scale.",
        "vllm-project/vllm-ascend#6636",
    ),
    DtypeRule(
        ("npu::npu_chunk_gated_delta_rule",),
        "query",
        ("float16",),
        "Run the model in bfloat16.",
        "vllm-project/vllm-ascend#16359",
    ),
)

FLOAT64_CAST = Rule(
    "differs",
    "a cast to float64 gives float32",
    "Compute on the CPU where float64 matters.",
    "Ascend/pytorch, csrc/aten/common/ToKernelNpu.cpp",
)
CHANNELS_LAST = Rule(
    "refused",
    "a conversion to a channels-last memory format",
    "Leave the tensor contiguous: the chip chooses its own layout.",
    "Ascend/pytorch, csrc/aten/common/TensorProperties.cpp and ToKernelNpu.cpp",
)
BFLOAT16 = Rule(
    "refused",
    "casting to or computing in bfloat16",
    "Use float16.",
    "Ascend/pytorch, csrc/core/npu/NpuVariables.cpp; hiyouga/LlamaFactory#4165 and #7522",
    FIRST_GENERATION,
)
FLOAT8_CAST = Rule(
    "refused",
    "a cast to or from float8",
    "Convert the weights to bfloat16 or int8 on the CPU.",
    "xLLM-AI/xllm#1427; deepseek-ai/DeepSeek-V3#903",
    BEFORE_950,
)
MANY_DIMENSIONS_COPY = Rule(
    "refused",
    "rearranging a tensor of more than 8 dimensions",
    "Merge the dimensions that stay together before you permute.",
    "sgl-project/sglang#14159",
)
MANY_DIMENSIONS = Rule(
    "unverified",
    "computing on a tensor of more than 8 dimensions",
    "Reshape it to 8 or fewer.",
    "sgl-project/sglang#14159, which shows the limit for copies",
)
RMS_NORM_WITHOUT_GAMMA = Rule(
    "refused",
    "npu_rms_norm without a gamma",
    "Pass a tensor of ones.",
    "huggingface/diffusers#14380",
)
SATURATION = Rule(
    "differs",
    "a float16 result overflows, and the chip gives 65504 where this gives infinity",
    "Detect overflow with torch.npu.get_npu_overflow_flag(), not with isinf().",
    "Ascend/pytorch, csrc/core/npu/NpuVariables.cpp",
    FIRST_GENERATION,
)
CPU_FALLBACK = Rule(
    "differs",
    "{operator} has no NPU kernel, so it runs on the CPU after a copy",
    "Keep it out of hot loops.",
    "Ascend/pytorch, csrc/aten/VariableFallbackKernel.cpp; opendatalab/MinerU#1695",
)
SHORT_DECODE_MASK = Rule(
    "differs",
    "npu_fused_infer_attention_score ignores a [1, 1, 1, S] mask past position 512",
    "Give the lengths in actual_seq_lengths_kv.",
    "vllm-project/vllm-ascend#15503",
    BEFORE_950,
)
ROTARY_UNALIGNED = Rule(
    "unverified",
    "npu_rotary_mul in BNSD layout with a row not a multiple of 32 bytes",
    "Transpose to BSND first.",
    "the npu_rotary_mul manual; modelscope/ms-swift#9329",
    BEFORE_950,
)
