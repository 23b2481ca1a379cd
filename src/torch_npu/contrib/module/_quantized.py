"""The parameters of quantized layers, which the user fills: `layer.weight.data = codes`."""

from typing import Any

import torch
from torch import nn


def slot(*shape: int, wanted: bool = True, **options: Any) -> Any:
    """A parameter that holds no values yet and gets no gradient, or None if it is not wanted."""
    return nn.Parameter(torch.empty(shape, **options), requires_grad=False) if wanted else None
