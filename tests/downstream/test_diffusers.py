"""diffusers' pipelines, unmodified, with each of its two switches for NPU attention."""

import pytest
import torch
from diffusers import (
    AutoencoderKL,
    DDIMScheduler,
    FlowMatchEulerDiscreteScheduler,
    FluxPipeline,
    FluxTransformer2DModel,
    StableDiffusionPipeline,
    UNet2DConditionModel,
)

from tests.downstream.support import npu_calls, relative_error

STEPS = 2


def tiny_vae():
    return AutoencoderKL(block_out_channels=[16], norm_num_groups=4, shift_factor=0.0)


def stable_diffusion():
    unet = UNet2DConditionModel(
        sample_size=8,
        block_out_channels=[32, 32],
        layers_per_block=1,
        down_block_types=["DownBlock2D", "CrossAttnDownBlock2D"],
        up_block_types=["CrossAttnUpBlock2D", "UpBlock2D"],
        cross_attention_dim=16,
        attention_head_dim=2,
        norm_num_groups=4,
    )
    scheduler = DDIMScheduler(steps_offset=1, clip_sample=False)
    pipeline = StableDiffusionPipeline(
        tiny_vae(), None, None, unet, scheduler, None, None, requires_safety_checker=False
    )
    return pipeline, {
        "prompt_embeds": torch.randn(1, 5, 16),
        "negative_prompt_embeds": torch.randn(1, 5, 16),
        "latents": torch.randn(1, 4, 8, 8),
    }


def flux():
    transformer = FluxTransformer2DModel(
        in_channels=16,
        num_layers=1,
        num_single_layers=1,
        attention_head_dim=16,
        num_attention_heads=2,
        joint_attention_dim=16,
        pooled_projection_dim=16,
        axes_dims_rope=[4, 4, 8],
    )
    scheduler = FlowMatchEulerDiscreteScheduler()
    pipeline = FluxPipeline(scheduler, tiny_vae(), None, None, None, None, transformer)
    return pipeline, {
        "prompt_embeds": torch.randn(1, 5, 16),
        "pooled_prompt_embeds": torch.randn(1, 16),
        "latents": torch.randn(1, 16, 16),
    }


def draw(build, device, dtype, prepare=None):
    torch.manual_seed(0)
    pipeline, inputs = build()
    pipeline.to(device, dtype).set_progress_bar_config(disable=True)
    if prepare:
        prepare(pipeline)
    inputs = {name: tensor.to(device, dtype) for name, tensor in inputs.items()}
    return pipeline(**inputs, height=8, width=8, num_inference_steps=STEPS, output_type="pt").images


@pytest.mark.parametrize(
    ("build", "switch_on", "attention_layers"),
    [
        (stable_diffusion, lambda pipeline: pipeline.unet.enable_npu_flash_attention(), 8),
        (flux, lambda pipeline: pipeline.transformer.set_attention_backend("_native_npu"), 2),
    ],
    ids=["stable diffusion", "flux"],
)
def test_npu_attention_draws_what_the_cpu_does(monkeypatch, build, switch_on, attention_layers):
    with npu_calls() as calls:
        image = draw(build, "npu", torch.float16, switch_on)
    assert calls["npu_fusion_attention"] == attention_layers * STEPS

    # diffusers calls npu_geglu wherever an npu exists, even on CPU tensors.
    monkeypatch.setattr("diffusers.models.activations.is_torch_npu_available", lambda: False)
    exact, plain = (draw(build, "cpu", dtype) for dtype in (torch.float32, torch.float16))
    assert relative_error(image, exact) < 2 * relative_error(plain, exact)
