"""How ATen's operators reach the backing device. The core and the compiler both read this table.

A name stands for all of an operator's overloads, unless it gives one, as in "copy_.default".
"""

import functools
from typing import Literal, NamedTuple

import torch

from torch_npu._runtime.torch_versions import NEED_LONG_INDICES

Trait = Literal[
    "metadata_only",  # reads no element, so the CPU's kernel serves the npu tensor as it is
    "forwarded_whole",  # a composite that runs as one call on the backing device
    "our_kernel",  # the backing kernel is ours, and draws from the npu's generator itself
    "masked_put",  # one value under a mask is stored without counting the mask
    "small_operands",  # the core has a loop of its own for small, contiguous tensors
    "routed_product",  # the core picks our kernel or a library, by the shapes and the CPU
    "halves",  # float16 and bfloat16 run in float32
    "mixed",  # likewise, but only beside float32
    "integers",  # integers and booleans run in float64
    "indices",  # an int32 `index`, `indices` or `target` runs as int64
    "slow_product",  # these three run in float32 where the backing is slow in half precision
    "slow_convolution",
    "slow_attention",
]


class Row(NamedTuple):
    trait: Trait
    operators: str
    backing: str | None = None  #: None holds for all


_OUR_ATTENTION = """_scaled_dot_product_fused_attention_overrideable
    _scaled_dot_product_fused_attention_overrideable_backward"""

TABLE = (
    Row(
        "metadata_only",
        """as_strided view _reshape_alias unfold view_as_real view_as_complex is_set_to
        set_.source_Tensor set_.source_Storage _nnz sparse_dim dense_dim is_coalesced _coalesced_
        _indices _values indices values _nested_tensor_size _nested_tensor_strides
        _nested_tensor_storage_offsets _nested_view_from_buffer""",
    ),
    # They pick a kernel by device name, and would pick none for npu.
    Row("forwarded_whole", "_convolution.default convolution_backward.default copy_.default"),
    Row("forwarded_whole", "binary_cross_entropy_with_logits.default"),  # to widen it as one
    Row("forwarded_whole", _OUR_ATTENTION),
    Row("our_kernel", _OUR_ATTENTION),
    Row("masked_put", "_index_put_impl_.default", backing="cuda"),
    Row("small_operands", "add.Tensor sub.Tensor mul.Tensor div.Tensor copy_.default", "cpu"),
    Row("routed_product", "mm.default addmm.default", backing="cpu"),
    # The kernels round coordinates or running sums. A chip keeps them in float32.
    Row(
        "halves",
        "binary_cross_entropy_with_logits grid_sampler_2d_backward grid_sampler_3d_backward",
    ),
    Row(
        "halves",
        """grid_sampler_2d grid_sampler_3d native_layer_norm_backward slow_conv_transpose2d
        upsample_linear1d upsample_linear1d_backward upsample_trilinear3d
        upsample_trilinear3d_backward""",
        backing="cpu",
    ),
    # There is no kernel for float16, for bfloat16, or for either.
    Row(
        "halves",
        """_cdist_forward _cdist_backward _pdist_forward _pdist_backward _ctc_loss
        _ctc_loss_backward _dirichlet_grad histogram _histogramdd_bin_edges
        _histogramdd_from_bin_cts

        cholesky cholesky_inverse _cholesky_solve_helper geqrf ormqr triangular_solve _linalg_det
        _linalg_eigh _linalg_eigvals _linalg_solve_ex _linalg_svd linalg_cholesky_ex linalg_eig
        linalg_eigvals linalg_householder_product linalg_inv_ex linalg_ldl_factor_ex
        linalg_ldl_solve linalg_lu linalg_lu_factor_ex linalg_lu_solve linalg_polar linalg_qr
        linalg_solve_triangular

        special_airy_ai special_erfcx special_log_ndtr special_ndtri special_zeta special_bessel_j0
        special_bessel_j1 special_bessel_y0 special_bessel_y1 special_spherical_bessel_j0
        special_modified_bessel_i0 special_modified_bessel_i1 special_modified_bessel_k0
        special_modified_bessel_k1 special_scaled_modified_bessel_k0
        special_scaled_modified_bessel_k1 special_hermite_polynomial_h special_hermite_polynomial_he
        special_laguerre_polynomial_l special_legendre_polynomial_p special_chebyshev_polynomial_t
        special_chebyshev_polynomial_u special_chebyshev_polynomial_v special_chebyshev_polynomial_w
        special_shifted_chebyshev_polynomial_t special_shifted_chebyshev_polynomial_u
        special_shifted_chebyshev_polynomial_v special_shifted_chebyshev_polynomial_w""",
    ),
    Row(
        "halves",
        """_add_relu _add_relu_ avg_pool3d avg_pool3d_backward binomial glu_jvp rrelu_with_noise
        rrelu_with_noise_ multi_margin_loss multi_margin_loss_backward
        multilabel_margin_loss_forward multilabel_margin_loss_backward _sample_dirichlet
        _standard_gamma _standard_gamma_grad _upsample_bicubic2d_aa _upsample_bicubic2d_aa_backward
        _upsample_bilinear2d_aa _upsample_bilinear2d_aa_backward _upsample_lanczos2d_aa
        _upsample_lanczos2d_aa_backward""",
        backing="cpu",
    ),
    Row(  # torch 2.14 has kernels for the first and the last
        "halves",
        "angle histc igamma igamma_ igammac igammac_ _embedding_bag_per_sample_weights_backward",
        backing="cuda",
    ),
    # Most operators are right to refuse integers and mixed dtypes. On a chip, these do not.
    Row("mixed", "addmv"),
    Row("integers", "hardsigmoid hardsigmoid_ histc normal_"),
    Row(
        "indices",
        f"""{NEED_LONG_INDICES}
        index_copy index_copy_ index_fill_ put_ take kthvalue median nanmedian sort topk
        _cummax_helper _cummin_helper nll_loss_forward nll_loss_backward nll_loss2d_forward
        nll_loss2d_backward multi_margin_loss multi_margin_loss_backward
        multilabel_margin_loss_forward multilabel_margin_loss_backward max_unpool2d max_unpool3d
        adaptive_max_pool2d adaptive_max_pool2d_backward adaptive_max_pool3d
        adaptive_max_pool3d_backward fractional_max_pool2d fractional_max_pool2d_backward
        fractional_max_pool3d fractional_max_pool3d_backward max_pool2d_with_indices
        max_pool2d_with_indices_backward max_pool3d_with_indices
        max_pool3d_with_indices_backward""",
    ),
    Row("slow_product", "mm bmm addmm addmm_ addbmm addbmm_ baddbmm baddbmm_", backing="cpu"),
    Row("slow_convolution", "convolution _convolution convolution_backward", backing="cpu"),
    Row(
        "slow_attention",
        """_scaled_dot_product_flash_attention_for_cpu
        _scaled_dot_product_flash_attention_for_cpu_backward""",
        backing="cpu",
    ),
)

#: Operators, and those of their arguments that need not be on the same device as the rest.
ANY_DEVICE = {
    "copy_ copy_sparse_to_sparse_ _foreach_copy_": ["self", "src"],
    "_ctc_loss _ctc_loss_backward": ["targets", "input_lengths", "target_lengths"],
    "_foreach_addcdiv _foreach_addcdiv_ _foreach_addcmul _foreach_addcmul_": ["scalars"],
    "_nested_from_padded": ["cpu_nested_shape_example"],
}


def overloads(names: str) -> list[str]:
    """The overloads that `names` stand for in this version of torch, as the dispatcher has them."""
    return [
        f"{schema.name}.{schema.overload_name}".rstrip(".")
        for name, _, overload in (name.partition(".") for name in names.split())
        for schema in torch._C._jit_get_schemas_for_operator(f"aten::{name}")
        if overload in ("", schema.overload_name or "default")
    ]


@functools.cache
def traits(backing: str) -> dict[str, list[Trait]]:
    found: dict[str, list[Trait]] = {}
    for row in TABLE:
        if row.backing in (None, backing):
            for name in overloads(row.operators):
                found.setdefault(name, []).append(row.trait)
    return found


def any_device() -> dict[str, list[str]]:
    return {name: exempt for names, exempt in ANY_DEVICE.items() for name in overloads(names)}
