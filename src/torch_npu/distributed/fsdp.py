"""Upstream's path to FSDP2, which needs no changes here."""

from torch.distributed.fsdp import fully_shard

__all__ = ["fully_shard"]
