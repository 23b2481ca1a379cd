"""What a program can name in the `torch_npu` that is on the path."""

import importlib
import inspect
import pickle
import pkgutil
import re
from typing import TypeVar

import click
import torch

import torch_npu
from torch_npu.cli import cli

#: Importing the first changes torch.cuda for the whole process. The second is not a library.
NOT_IMPORTED = ("torch_npu.contrib.transfer_to_npu", "torch_npu.cli")
#: Our own helpers that lack an underscore. Neither upstream nor the manual has them.
INTERNAL = re.compile(
    r"distributed(\.patches|:register)|:(check_not_capturing|device_index|refuse_in_capture"
    r"|clear_flag|flag_is_set|StepByGroup|joint_norm|require_\w+|bytes_of|current_load)$"
)


def public_modules(package=torch_npu):
    yield package
    for found in pkgutil.iter_modules(getattr(package, "__path__", []), f"{package.__name__}."):
        if not ("._" in found.name or found.name in NOT_IMPORTED or INTERNAL.search(found.name)):
            yield from public_modules(importlib.import_module(found.name))


def is_ours(value):
    return str(getattr(value, "__module__", "")).startswith("torch_npu")


def public_objects():
    """By `module:name`. A module publishes what it lists or defines, a package all of ours."""
    for module in public_modules():
        listed = set(getattr(module, "__all__", ()))
        for name in dir(module):
            value = getattr(module, name)
            if isinstance(value, TypeVar) or INTERNAL.search(f"{module.__name__}:{name}"):
                continue
            is_defined_here = getattr(value, "__module__", None) == module.__name__
            is_gathered = hasattr(module, "__path__") and is_ours(value)
            is_operator = isinstance(value, torch._ops.OpOverloadPacket)
            is_found = not name.startswith("_") and (is_defined_here or is_gathered)
            is_constant = module is torch_npu and isinstance(value, int) and name[0] != "_"
            if name in listed or is_found or is_operator or is_constant:
                yield f"{module.__name__}:{name}", value
                if inspect.isclass(value) and is_ours(value):
                    for member in members(value):
                        yield f"{module.__name__}:{name}.{member}", getattr(value, member)


def members(cls):
    names = {name for base in cls.__mro__ if is_ours(base) for name in vars(base)}
    return sorted(name for name in names if not name.startswith("_") and hasattr(cls, name))


def call_forms(value):
    """For each overload its parameters: `*name` is keyword-only, and `name=` may be left out."""
    if isinstance(value, torch._ops.OpOverloadPacket):
        return [
            [
                "*" * a.kwarg_only + a.name + "=" * a.has_default_value()
                for a in getattr(value, overload)._schema.arguments
            ]
            for overload in value.overloads()
        ]
    own = value.__init__ if inspect.isclass(value) else value
    if not (inspect.isfunction(own) and is_ours(own)):
        return []
    if list(inspect.signature(value).parameters) == ["args", "kwargs"]:
        return []  # it passes them on, and says nothing of them
    return [
        [
            "*" * (p.kind is p.KEYWORD_ONLY) + p.name + "=" * (p.default is not p.empty)
            for p in inspect.signature(value).parameters.values()
            if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)
        ]
    ]


def pickled_name(value):
    """The private path that a pickle of this function or class holds, if it holds one."""
    if (inspect.isfunction(value) or inspect.isclass(value)) and is_ours(value):
        try:
            pickle.dumps(value)
        except (pickle.PicklingError, AttributeError):
            return None
        if "._" in value.__module__ and "." not in value.__qualname__:
            return f"{value.__module__}:{value.__qualname__}"
    return None


def flags():
    return {
        name: sorted(o for p in command.params if isinstance(p, click.Option) for o in p.opts)
        for name, command in cli.commands.items()
    }
