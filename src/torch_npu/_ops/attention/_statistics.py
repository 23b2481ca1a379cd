"""How a chip stores the maximum and the sum of each softmax."""

from collections.abc import Sequence

import torch
from torch import Tensor

from torch_npu._ops.checks import fail

#: Each value is stored this many times, to fill 32 bytes.
REPEATS = 8


def repeated(statistic: Tensor) -> Tensor:
    return statistic.unsqueeze(-1).expand(*statistic.shape, REPEATS).contiguous()


def heads_first(statistic: Tensor, lengths: Sequence[int]) -> Tensor:
    """[tokens, heads] in the same shape, but with each sequence stored as [heads, tokens]."""
    parts = _sequences(statistic, lengths)
    return torch.cat([part.T.flatten() for part in parts]).view(statistic.shape)


def tokens_first(stored: Tensor, lengths: Sequence[int]) -> Tensor:
    """Undo `heads_first`."""
    return torch.cat([part.reshape(part.shape[::-1]).T for part in _sequences(stored, lengths)])


def _sequences(statistic: Tensor, lengths: Sequence[int]) -> Sequence[Tensor]:
    if sum(lengths) > len(statistic):
        fail(f"actual_seq_qlen ends at {sum(lengths)}, but there are {len(statistic)} tokens")
    return statistic.split([*lengths, len(statistic) - sum(lengths)])
