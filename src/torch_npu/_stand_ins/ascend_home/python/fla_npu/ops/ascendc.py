"""A stand-in from torch-npu-anywhere. vllm-ascend imports these kernels for every model."""

from torch_npu._stand_ins import no_other_names, refusing

__getattr__ = no_other_names(__name__)

causal_conv1d_fn = refusing(f"{__name__}.causal_conv1d_fn")
causal_conv1d_update = refusing(f"{__name__}.causal_conv1d_update")
chunk_kda_fwd = refusing(f"{__name__}.chunk_kda_fwd")
recurrent_gated_delta_rule = refusing(f"{__name__}.recurrent_gated_delta_rule")
recurrent_kda = refusing(f"{__name__}.recurrent_kda")
