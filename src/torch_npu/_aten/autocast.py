"""Which operators `torch.autocast("npu")` casts. These are a chip's lists, not CUDA's."""

from typing import NoReturn

from torch_npu._aten import override
from torch_npu._runtime.native import core

LOWER_PRECISION = """
    addbmm addmm addmv addr baddbmm bmm chain_matmul einsum linalg_multi_dot linear matmul mm mv
    _convolution _convolution.deprecated conv1d conv2d conv3d conv_tbc conv_transpose1d
    conv_transpose2d.input conv_transpose3d.input convolution prelu
    _thnn_fused_gru_cell _thnn_fused_lstm_cell gru_cell lstm_cell rnn_relu_cell rnn_tanh_cell
    _scaled_dot_product_flash_attention scaled_dot_product_attention
"""
FLOAT32 = """
    acos asin cosh erfinv exp expm1 log log10 log1p log2 logsumexp pow.Scalar pow.Tensor_Scalar
    pow.Tensor_Tensor reciprocal rsqrt sinh softplus tan
    cdist cosine_similarity dist frobenius_norm.dim group_norm layer_norm native_layer_norm
    norm.Scalar norm.ScalarOpt_dim nuclear_norm nuclear_norm.dim pdist renorm
    binary_cross_entropy_with_logits cosine_embedding_loss hinge_embedding_loss huber_loss kl_div
    l1_loss margin_ranking_loss mse_loss multi_margin_loss multilabel_margin_loss nll_loss
    nll_loss2d poisson_nll_loss smooth_l1_loss soft_margin_loss triplet_margin_loss
"""
#: These take a `dtype`, which becomes float32 unless the caller has given one.
FLOAT32_RESULT = """
    cumprod cumsum linalg_matrix_norm linalg_matrix_norm.str_ord linalg_vector_norm
    log_softmax.int prod prod.dim_int softmax.int sum sum.dim_IntList
"""
WIDEST = "addcdiv addcmul atan2 bilinear cross dot grid_sampler index_put scatter_add tensordot"


def register() -> None:
    core().register_autocast(
        lower_precision=LOWER_PRECISION.split(),
        float32=FLOAT32.split(),
        float32_result=FLOAT32_RESULT.split(),
        widest=WIDEST.split(),
    )


@override("binary_cross_entropy", key="AutocastPrivateUse1")
def _refuse_binary_cross_entropy(*_: object) -> NoReturn:
    raise RuntimeError(
        "binary_cross_entropy and BCELoss are unsafe to autocast: their gradients do not fit in "
        "float16. Use binary_cross_entropy_with_logits or BCEWithLogitsLoss."
    )
