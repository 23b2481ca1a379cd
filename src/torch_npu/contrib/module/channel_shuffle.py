"""ShuffleNet's exchange of channels between two branches."""

import torch
from torch import Tensor, nn


class ChannelShuffle(nn.Module):
    """Joins two inputs, and interleaves the `groups` parts of the first `in_channels` channels.

    With `split_shuffle`, the result is a pair: a group's worth of channels, and the rest.
    """

    def __init__(self, in_channels: int, groups: int = 2, split_shuffle: bool = True) -> None:
        super().__init__()
        if groups < 1 or in_channels % groups:
            raise ValueError(f"{in_channels} channels do not divide into {groups} groups")
        self.in_channels = in_channels
        self.group_len = in_channels // groups
        self.split_shuffle = split_shuffle

    def forward(self, x1: Tensor, x2: Tensor) -> Tensor | tuple[Tensor, Tensor]:
        joined = torch.cat([x1, x2], 1).narrow(1, 0, self.in_channels)
        mixed = joined.unflatten(1, (-1, self.group_len)).transpose(1, 2).flatten(1, 2)
        if not self.split_shuffle:
            return mixed
        # Copies, so that an in-place activation may follow.
        return mixed[:, : self.group_len].clone(), mixed[:, self.group_len :].clone()
