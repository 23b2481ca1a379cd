"""A chip's capacity. The allocator enforces it in every run, and a check names the line."""

from torch_npu._chip.declaration import Rule, declare
from torch_npu._chip.examples import Call

OUT_OF_MEMORY = declare(
    Rule(
        "out-of-memory",
        "refused",
        "an allocation beyond the chip's memory",
        source="the chip's capacity, as torch.npu.get_device_properties() gives it",
        fix="Use a smaller batch, half precision or activation checkpointing, or shard the model.",
        example=Call("torch.empty(size, dtype=torch.uint8, device='npu')", size="2**20").but(
            size="2**40"
        ),
    )
)
