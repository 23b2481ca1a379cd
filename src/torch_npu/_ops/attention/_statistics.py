"""How a chip stores the maximum and the sum of each softmax."""

from collections.abc import Sequence

import torch
from torch import Tensor

from torch_npu._ops._core.checks import fail

#: Each value is stored this many times, to fill 32 bytes.
REPEATS = 8


def repeated(statistic: Tensor) -> Tensor:
    return statistic.unsqueeze(-1).expand(*statistic.shape, REPEATS).contiguous()


def heads_first(statistic: Tensor, lengths: Sequence[int]) -> Tensor:
    """[tokens, heads] in the same shape, but with each sequence stored as [heads, tokens]."""
    positions = _positions(statistic, lengths).flatten()
    stored = statistic.new_empty(statistic.numel()).scatter_(0, positions, statistic.flatten())
    return stored.view(statistic.shape)


def tokens_first(stored: Tensor, lengths: Sequence[int]) -> Tensor:
    """Undo `heads_first`."""
    return stored.take(_positions(stored, lengths))


def _positions(statistic: Tensor, lengths: Sequence[int]) -> Tensor:
    """Where `heads_first` stores each token's value for each head."""
    (tokens, heads), device = statistic.shape, statistic.device
    if sum(lengths) > tokens:
        fail(f"actual_seq_qlen ends at {sum(lengths)}, but there are {tokens} tokens")
    # What depends on the token alone is quick to work out on the host, and saves a dozen launches.
    sizes = torch.tensor([*lengths, tokens - sum(lengths)], device="cpu")
    spans = torch.stack([(sizes.cumsum(0) - sizes) * (heads - 1), sizes])
    per_token = spans.repeat_interleave(sizes, dim=1, output_size=tokens)
    per_token[0] += torch.arange(tokens, device="cpu")
    first_head, size = per_token.to(device, non_blocking=True).unsqueeze(-1)
    return torch.addcmul(first_head, torch.arange(heads, device=device), size)
