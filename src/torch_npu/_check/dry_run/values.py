"""The values of stand-ins, chosen so that programs keep going."""

import torch
from torch import Tensor

from torch_npu._check.dry_run.shapes import Arguments
from torch_npu._check.dry_run.sizes import lies_in_large

_FLOATS = (torch.float16, torch.bfloat16, torch.float32, torch.float64)
#: Their results centre on zero, or else a router would favour the same experts for every token.
#: All others are positive, as losses, norms and probabilities must be.
_CENTRED = frozenset(
    ["mm", "bmm", "addmm", "baddbmm", "mv", "addmv", "_convolution", "index_select", "copy_"]
)
_RANKINGS = frozenset(["topk", "sort"])
_CHOICES = frozenset(["argmax", "argmin", "max", "min", "multinomial"])


class Values:
    def __init__(self) -> None:
        # The program's own generators must not notice.
        self._generator = torch.Generator().manual_seed(0)

    def fill(self, tensor: Tensor, operator: str, arguments: Arguments) -> None:
        """Give values to what a skipped call would have written. Large memory stays untouched."""
        if lies_in_large(tensor) or not tensor.numel() or 0 in tensor.stride():
            return
        if tensor.dtype in _FLOATS and operator in _CENTRED:
            tensor.normal_(generator=self._generator)
        elif tensor.dtype in _FLOATS:
            tensor.uniform_(0.5, 1, generator=self._generator)
        elif tensor.dtype == torch.int64 and operator in _RANKINGS | _CHOICES:
            self._choose(tensor, operator, arguments)
        elif tensor.dtype == torch.int32 and operator.startswith("npu_moe_gating_top_k"):
            self._deal(tensor, -1, arguments["x"].shape[-1])
        else:
            # `all` holds and `any` does not, so that a program's checks of its values pass.
            tensor.fill_(tensor.dtype == torch.bool and operator in ("all", "_is_all_true"))

    def _choose(self, indices: Tensor, operator: str, arguments: Arguments) -> None:
        source, dim = arguments["self"], arguments.get("dim", -1)
        count = source.numel() if dim is None else source.shape[dim]
        if operator in _RANKINGS or operator == "multinomial":
            self._deal(indices, dim, count)
        else:
            indices.random_(count, generator=self._generator)

    def _deal(self, indices: Tensor, dim: int, count: int) -> None:
        """Round robin: no row has an index twice, and all `count` are used alike."""
        rows = indices.movedim(dim, -1)
        start = int(torch.randint(count, (), generator=self._generator))
        rows.copy_(torch.arange(start, start + rows.numel()).remainder_(count).view(rows.shape))


def keep_finite(tensor: Tensor) -> None:
    """Arithmetic on made-up values can overflow where the real ones would not."""
    if tensor.dtype in _FLOATS and 0 not in tensor.stride() and not lies_in_large(tensor):
        tensor.nan_to_num_(nan=1.0, posinf=1.0)
