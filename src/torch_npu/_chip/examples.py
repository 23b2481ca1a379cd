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
#: The name of an example's process group.
HCOM = "hccl().group.WORLD._get_backend(torch.device('npu')).get_hccl_comm_name(0)"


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


class OnSeveralRanks(Call):
    """A call that needs more ranks than an example has, so its near miss is a plain product."""

    def but(self, /, **changes: object) -> Example:
        unfused = "hccl().all_reduce(ones(16, 256) @ ones(256, 16))"
        return Example(str(self.using(**changes)), unfused)


def int8(*shape: int) -> str:
    return ones("int8", *shape)


def float32(*shape: int) -> str:
    return ones("float32", *shape)


def ones(dtype: str, *shape: int) -> str:
    """The source text of a tensor, for an example."""
    return f"ones({', '.join(map(str, shape))}, dtype='{dtype}')"


def numbers(*values: int, dtype: str = "int64") -> str:
    return f"torch.tensor({[*values]}, dtype=torch.{dtype}).npu()"


def with_formats(code: str) -> str:
    return f"torch.npu.config.allow_internal_format = True\n{code}"
