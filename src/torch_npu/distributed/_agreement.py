"""Ranks compare what they are about to do. Unchecked, Gloo would give garbage or abort."""

import contextlib
from array import array
from collections.abc import Iterator, Sequence
from typing import NamedTuple, NoReturn

import torch
import torch.distributed as dist
from torch import Tensor

from torch_npu._chip.verdicts import report

# Gloo needs the same length from every rank.
_TEXT_BYTES = 80
_DISAGREE = "hccl: the ranks of the group disagree: "


class Intent(NamedTuple):
    #: The call, its dtype and its options, which must be the same on all ranks.
    call: str
    #: The number of elements for each peer, and from each.
    sends: Sequence[int]
    expects: Sequence[int]

    def encode(self) -> Tensor:
        return _encode(self.call, [*self.sends, *self.expects])

    @classmethod
    def decode(cls, encoded: Tensor) -> "Intent":
        call, counts = _decode(encoded)
        peers = len(counts) // 2
        return cls(call, counts[:peers], counts[peers:])


class Envelope(NamedTuple):
    """What goes ahead of a point-to-point message."""

    dtype: str
    numel: int
    nbytes: int

    @classmethod
    def of(cls, message: Tensor) -> "Envelope":
        return cls(str(message.dtype), message.numel(), message.nbytes)

    def encode(self) -> Tensor:
        return _encode(self.dtype, [self.numel, self.nbytes])

    @classmethod
    def decode(cls, encoded: Tensor) -> "Envelope":
        dtype, counts = _decode(encoded)
        return cls(dtype, *counts)


def check_collective(intents: Sequence[Intent]) -> None:
    """`intents` has one entry for each rank, so every rank comes to the same verdict."""
    for rank, intent in enumerate(intents):
        if intent.call != intents[0].call:
            _disagree(f"rank 0 calls {intents[0].call}, but rank {rank} calls {intent.call}")
    for sender, intent in enumerate(intents):
        for receiver, count in enumerate(intent.sends):
            if count != (expected := intents[receiver].expects[sender]):
                _disagree(
                    f"in {intent.call}, rank {sender} has {count} elements for rank {receiver}, "
                    f"which expects {expected}"
                )


def check_message(sender: int, sent: Envelope, receiver: int, wanted: Envelope) -> None:
    if sent != wanted:
        _disagree(
            f"rank {sender} sends {sent.numel} elements of {sent.dtype}, "
            f"but rank {receiver} expects {wanted.numel} of {wanted.dtype}"
        )


@contextlib.contextmanager
def reporting_disagreement() -> Iterator[None]:
    """Make it a finding in the thread that waits, which has the user's line."""
    try:
        yield
    except dist.DistBackendError as error:
        if how := str(error).partition(_DISAGREE)[2]:
            report("hccl-disagreement", f"ranks that disagree: {how}")
        raise


def _encode(text: str, counts: list[int]) -> Tensor:
    encoded = text.encode().ljust(_TEXT_BYTES)[:_TEXT_BYTES] + array("q", counts).tobytes()
    return torch.frombuffer(bytearray(encoded), dtype=torch.uint8)


def _decode(encoded: Tensor) -> tuple[str, Sequence[int]]:
    raw = bytes(encoded.tolist())
    return raw[:_TEXT_BYTES].decode().rstrip(), array("q", raw[_TEXT_BYTES:])


def _disagree(how: str) -> NoReturn:
    raise dist.DistBackendError(_DISAGREE + how)
