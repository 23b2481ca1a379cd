"""Warnings that several of upstream's layers and functions need."""

import warnings

import torch
import typing_extensions


def deprecated(name: str, instead: str) -> typing_extensions.deprecated:
    """A decorator for what upstream means to remove. It warns as upstream does."""
    message = f"torch_npu.contrib.{name} is deprecated upstream. Use {instead}."
    return typing_extensions.deprecated(message, category=FutureWarning)


def warn_of_upstream(behaviour: str) -> None:
    """Tell of a trap that upstream's version leaves silent."""
    if not torch.compiler.is_compiling():
        warnings.warn(f"With Huawei's torch_npu, {behaviour}.", stacklevel=2)
