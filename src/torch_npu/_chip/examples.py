"""A rule's examples. They are source text, so that they also run where this package is absent."""

from typing import NamedTuple

#: What every example may use.
PRELUDE = """\
import torch, torch.distributed as dist, torch.nn.functional as F, torch_npu

def ones(*shape, dtype="float16"):
    return torch.ones(shape).to(getattr(torch, dtype)).npu()

def causal_mask(size=2048):
    return torch.ones(size, size).triu(1).bool().npu()

def hccl():
    if not dist.is_initialized():
        dist.init_process_group("hccl", store=dist.HashStore(), rank=0, world_size=1)
    return dist
"""


class Example(NamedTuple):
    breaks: str
    near_miss: str


class Call:
    """A call that a chip accepts. Its examples differ from it in an argument or two.

    `code` is a function to call with `arguments` as keywords, or statements that use them as
    variables. Each argument is a number, a list, or the source text of an expression.
    """

    def __init__(self, code: str, /, **arguments: object) -> None:
        self.code, self.arguments = code, arguments

    def using(self, /, **changes: object) -> "Call":
        return Call(self.code, **self.arguments | changes)

    def but(self, /, **changes: object) -> Example:
        """This call as the near miss of one that breaks a rule by `changes`."""
        return Example(str(self.using(**changes)), str(self))

    def __str__(self) -> str:
        if self.code.replace(".", "").isidentifier():
            keywords = (f"    {name}={value},\n" for name, value in self.arguments.items())
            return f"{self.code}(\n{''.join(keywords)})"
        return "".join(f"{name} = {value}\n" for name, value in self.arguments.items()) + self.code
