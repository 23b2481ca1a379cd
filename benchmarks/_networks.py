"""The models that the fusion and tuning benchmarks share: each on npu, with one input."""

from collections.abc import Callable

import torch
from torch import Tensor, nn


class _FirstOutput(nn.Module):
    def __init__(self, model: nn.Module, *more: object) -> None:
        super().__init__()
        self.model, self.more = model, more

    def forward(self, x: Tensor) -> Tensor:
        return self.model(x, *self.more)[0]


def _smollm2() -> tuple[nn.Module, Tensor]:
    from transformers import AutoModelForCausalLM

    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32, use_cache=False)
    return _FirstOutput(model), torch.randint(model.config.vocab_size, (1, 128))


def _unet() -> tuple[nn.Module, Tensor]:
    from diffusers import UNet2DModel

    model = UNet2DModel(  # the shape of DDPM's model for CIFAR-10
        block_out_channels=(128, 256, 256, 256),
        down_block_types=("DownBlock2D", "AttnDownBlock2D", "DownBlock2D", "DownBlock2D"),
        up_block_types=("UpBlock2D", "UpBlock2D", "AttnUpBlock2D", "UpBlock2D"),
        attention_head_dim=None,
    )
    return _FirstOutput(model, 10), torch.randn(1, 3, 32, 32)


def _vae_decoder() -> tuple[nn.Module, Tensor]:
    from diffusers import AutoencoderKL

    model = AutoencoderKL(
        block_out_channels=(32, 64, 128),
        down_block_types=("DownEncoderBlock2D",) * 3,
        up_block_types=("UpDecoderBlock2D",) * 3,
    )
    return model.decoder, torch.randn(1, 4, 32, 32)


def _resnet50() -> tuple[nn.Module, Tensor]:
    from transformers import ResNetConfig, ResNetForImageClassification

    return _FirstOutput(ResNetForImageClassification(ResNetConfig())), torch.randn(1, 3, 224, 224)


NETWORKS: dict[str, Callable[[], tuple[nn.Module, Tensor]]] = {
    "ResNet-50, 224x224": _resnet50,
    "UNet, 32x32": _unet,
    "VAE decoder, 128x128": _vae_decoder,
    "SmolLM2-135M, 128 tokens": _smollm2,
}


def load(name: str) -> tuple[nn.Module, Tensor]:
    torch.manual_seed(0)
    model, x = NETWORKS[name]()
    return model.eval().npu(), x.npu()


def relative_error(result: Tensor, expected: Tensor) -> float:
    return ((result - expected).norm() / expected.norm()).item()
