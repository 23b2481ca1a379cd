"""Random changes of colour, as one affine map of each pixel on the host."""

import math
import random
from typing import Any

import numpy as np
from torch import nn

from torch_npu.contrib._shared import deprecated

Range = tuple[float, float]

#: NTSC's luma, and its two axes of chroma.
_RGB_TO_YIQ = np.array([[0.299, 0.587, 0.114], [0.596, -0.274, -0.322], [0.211, -0.523, 0.312]])


@deprecated("FusedColorJitter", "torchvision.transforms.ColorJitter")
class FusedColorJitter(nn.Module):
    """Takes a PIL image or a [height, width, channels] array of 0 to 255, and gives the same kind.

    Each setting is a (lowest, highest) factor, or the most by which the factor may differ from 1.
    `hue` is a part of a full turn instead, within half a turn of 0.
    """

    def __init__(
        self,
        brightness: float | Range = 0,
        contrast: float | Range = 0,
        saturation: float | Range = 0,
        hue: float | Range = 0,
    ) -> None:
        super().__init__()
        self.brightness = _range("brightness", brightness, 1, (0, math.inf))
        self.contrast = _range("contrast", contrast, 1, (0, math.inf))
        self.saturation = _range("saturation", saturation, 1, (0, math.inf))
        self.hue = _range("hue", hue, 0, (-0.5, 0.5))

    def forward(self, img: Any) -> Any:
        if not isinstance(img, np.ndarray):
            from PIL import Image

            return Image.fromarray(self.forward(np.asarray(img.convert("RGB"))))
        if img.ndim != 3 or img.shape[2] not in (1, 3, 4):
            raise ValueError(f"expected [height, width, 1, 3 or 4], but got {list(img.shape)}")
        brightness, contrast, saturation = (
            random.uniform(*bounds or (1, 1))
            for bounds in (self.brightness, self.contrast, self.saturation)
        )
        angle = math.tau * random.uniform(*self.hue or (0, 0))
        cos, sin = saturation * math.cos(angle), saturation * math.sin(angle)
        turn = np.array([[1, 0, 0], [0, cos, sin], [0, -sin, cos]])
        rgb = np.broadcast_to(img[..., :3], (*img.shape[:2], 3))
        rgb = rgb @ np.linalg.solve(_RGB_TO_YIQ, turn @ _RGB_TO_YIQ).T
        rgb = (brightness * (127.5 + contrast * (rgb - 127.5))).clip(0, 255)
        return (rgb if img.dtype.kind == "f" else rgb.round()).astype(img.dtype)

    def extra_repr(self) -> str:
        names = ("brightness", "contrast", "saturation", "hue")
        return ", ".join(f"{name}={getattr(self, name)}" for name in names)


def _range(name: str, given: float | Range, neutral: float, limits: Range) -> Range | None:
    """None if the setting changes nothing."""
    if isinstance(given, int | float):
        low, high = max(neutral - given, limits[0]), neutral + given
    else:
        low, high = given
    if not limits[0] <= low <= high <= limits[1]:
        raise ValueError(f"{name} must describe a range within {limits}, but got {given}")
    return None if low == high == neutral else (low, high)
