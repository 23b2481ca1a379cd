"""Programs that use transformers, diffusers, accelerate and peft, on tiny random models."""

import inspect

import accelerate
import peft
import torch
from diffusers import (
    AutoencoderKL,
    DDIMScheduler,
    FluxTransformer2DModel,
    SD3Transformer2DModel,
    UNet2DConditionModel,
)
from peft.optimizers import create_lorafa_optimizer
from peft.utils.hotswap import hotswap_adapter
from transformers import AutoConfig, AutoModel, LlamaForCausalLM, Trainer, TrainingArguments
from transformers.models.auto.modeling_auto import MODEL_MAPPING_NAMES

ARCHITECTURES = ["beit", "bert", "clip", "gpt2", "mixtral", "qwen3", "swin", "t5", "vit"]
ALL_ARCHITECTURES = sorted(MODEL_MAPPING_NAMES)
_MOST_PARAMETERS = 20_000_000
_SIZES = {
    32: "hidden_size d_model n_embd embed_dim intermediate_size d_ff moe_intermediate_size "
    "encoder_ffn_dim decoder_ffn_dim image_size",
    16: "head_dim d_kv",
    4: "patch_size window_size",
    2: "num_hidden_layers num_layers n_layer encoder_layers decoder_layers num_attention_heads "
    "num_key_value_heads num_heads n_head encoder_attention_heads decoder_attention_heads",
}
_EXTRAS = {
    "beit": {"use_relative_position_bias": True},
    "swin": {"depths": [2], "num_heads": [2], "out_features": None, "out_indices": None},
}


def _shrink(config):
    for size, names in _SIZES.items():
        for name in names.split():
            if type(vars(config).get(name)) is int:
                setattr(config, name, size)
    if isinstance(vars(config).get("layer_types"), list):
        config.layer_types = config.layer_types[:2]
    for name in config.sub_configs:
        if part := getattr(config, name, None):
            _shrink(part)
    return config


def _stirred(model):
    """Biases start at zero, where losing one would not show."""
    for parameter in model.parameters():
        if parameter.is_floating_point():
            torch.nn.init.normal_(parameter, std=0.2)
    return model.eval()


def _architecture(kind):
    config = _shrink(AutoConfig.for_model(kind, **_EXTRAS.get(kind, {})))
    with torch.device("meta"):
        assert AutoModel.from_config(config).num_parameters() < _MOST_PARAMETERS
    model, tokens = _stirred(AutoModel.from_config(config)), torch.randint(3, 20, (2, 6))
    offered = {
        "input_ids": tokens,
        "decoder_input_ids": tokens,
        "pixel_values": torch.randn(2, 3, 32, 32),
        "input_values": torch.randn(2, 2000),
    }
    taken = inspect.signature(model.forward).parameters
    inputs = {name: value for name, value in offered.items() if name in taken}
    if "input_ids" in inputs:
        inputs["attention_mask"] = torch.ones(2, 6).tril(4).long()
    outputs = [value for value in model(**inputs).values() if isinstance(value, torch.Tensor)]
    assert outputs
    return outputs


def _llama():
    config = AutoConfig.for_model("llama", vocab_size=32, pad_token_id=0)
    return _stirred(LlamaForCausalLM(_shrink(config)))


def _tokens():
    return torch.randint(3, 32, (2, 6))


def llama_with_an_additive_mask():
    model, tokens, mask = _llama(), _tokens(), torch.randn(2, 1, 6, 6)
    compiled = torch.compile(model, backend="eager", fullgraph=True)
    return [run(tokens, attention_mask=mask, use_cache=False).logits for run in (model, compiled)]


def sampling():
    return _llama().generate(_tokens(), do_sample=True, max_new_tokens=4)


def trainer_told_to_use_the_cpu():
    arguments = TrainingArguments(
        "run", use_cpu=True, max_steps=2, save_steps=1, report_to=[], disable_tqdm=True
    )
    rows = [{"input_ids": row, "labels": row} for row in _tokens()]
    trainer = Trainer(_llama(), arguments, train_dataset=rows)
    trainer.train()
    trainer.train(resume_from_checkpoint="run/checkpoint-1")
    return trainer.model.state_dict()


def accelerate_told_to_use_the_cpu():
    accelerate.utils.set_seed(1)
    accelerator, model = accelerate.Accelerator(cpu=True, mixed_precision="bf16"), _llama()
    model, optimizer = accelerator.prepare(model, torch.optim.SGD(model.parameters(), 0.1))
    accelerator.backward(model(tokens := _tokens(), labels=tokens).loss)
    optimizer.step()
    accelerator.load_state(accelerator.save_state("state"))
    return model.state_dict(), torch.rand(2)


def _with_adapter(model):
    return peft.get_peft_model(model, peft.LoraConfig(r=2, init_lora_weights=False))


def loading_and_swapping_float64_adapters():
    for folder in ("first", "second"):
        _stirred(_with_adapter(_llama().double())).save_pretrained(folder)
    model = peft.PeftModel.from_pretrained(_llama().double(), "first")
    before = model(tokens := _tokens()).logits
    hotswap_adapter(model, "second", "default")
    return before, model(tokens).logits, model.merge_and_unload()(tokens).logits


def lora_fa_step():
    model = _with_adapter(_llama())
    optimizer = create_lorafa_optimizer(model, r=2, lora_alpha=8, lr=0.1)
    model(tokens := _tokens(), labels=tokens).loss.backward()
    optimizer.step()
    return [state["exp_avg_B"] for state in optimizer.state.values() if state]


def denoising_with_a_unet():
    unet = UNet2DConditionModel(
        block_out_channels=(8, 8),
        down_block_types=("CrossAttnDownBlock2D", "DownBlock2D"),
        up_block_types=("UpBlock2D", "CrossAttnUpBlock2D"),
        layers_per_block=1,
        norm_num_groups=4,
        cross_attention_dim=8,
        attention_head_dim=2,
    )
    scheduler, latents, text = DDIMScheduler(), torch.randn(1, 4, 8, 8), torch.randn(1, 3, 8)
    scheduler.set_timesteps(2)
    for step in scheduler.timesteps:
        latents = scheduler.step(unet(latents, step, text).sample, step, latents).prev_sample
    return latents


def autoencoder():
    model = AutoencoderKL(block_out_channels=(8,), norm_num_groups=4)
    return model(torch.randn(1, 3, 8, 8), sample_posterior=True).sample


_TRANSFORMER = {
    "num_layers": 1,
    "attention_head_dim": 8,
    "num_attention_heads": 2,
    "joint_attention_dim": 8,
    "pooled_projection_dim": 8,
    "in_channels": 4,
}


def stable_diffusion_3():
    model = SD3Transformer2DModel(
        **_TRANSFORMER, sample_size=8, caption_projection_dim=16, qk_norm="rms_norm"
    )
    inputs = torch.randn(1, 4, 8, 8), torch.randn(1, 3, 8), torch.randn(1, 8), torch.ones(1)
    return _stirred(model)(*inputs).sample


def flux():
    model = FluxTransformer2DModel(**_TRANSFORMER, num_single_layers=1, axes_dims_rope=(2, 2, 4))
    inputs = torch.randn(1, 4, 4), torch.randn(1, 3, 8), torch.randn(1, 8), torch.ones(1)
    return _stirred(model)(*inputs, torch.rand(4, 3), torch.rand(3, 3)).sample
