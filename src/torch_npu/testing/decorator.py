"""Turns one test method into a test for each dtype and format."""

import functools
import inspect
import itertools
from collections.abc import Callable
from typing import Any, TypeVar

import torch

__all__ = ["Dtypes", "Formats", "feed_data", "instantiate_tests"]

Method = TypeVar("Method", bound=Callable[..., Any])
Class = TypeVar("Class", bound=type)


class _Values:
    attribute: str

    def __init__(self, *args: Any) -> None:
        if not args:
            raise RuntimeError(f"{type(self).__name__} needs at least one value")
        self.args = args

    def __call__(self, method: Method) -> Method:
        setattr(method, self.attribute, self.args)
        return method


class Dtypes(_Values):
    """Lists the values of the method's parameter that has "dtype" in its name."""

    attribute = "dtypes"

    def __init__(self, *args: torch.dtype) -> None:
        super().__init__(*args)
        for arg in args:
            if not isinstance(arg, torch.dtype):
                raise RuntimeError(f"Dtypes takes torch dtypes, but got {arg!r}")


class Formats(_Values):
    """Lists the values of the method's parameter that has "format" in its name."""

    attribute = "formats"


def feed_data(
    func: Callable[..., Any], new_name: str, *args: Any, **kwargs: Any
) -> Callable[[Any], Any]:
    """A test method named `new_name` that calls `func` with these arguments."""

    @functools.wraps(func)
    def test(self: Any) -> Any:
        return func(self, *args, **kwargs)

    test.__name__ = new_name
    return test


def instantiate_tests(arg: Class) -> Class:
    """Replace each method of a class that has `@Dtypes` or `@Formats` by its variants.

    They are named like `test_add_float16_29`. A parameter named `device` gets "npu".
    """
    for name, method in list(vars(arg).items()):
        choices = {
            _parameter_for(word, method): getattr(method, f"{word}s")
            for word in ("dtype", "format")
            if hasattr(method, f"{word}s")
        }
        if not choices:
            continue
        delattr(arg, name)
        device = {"device": "npu"} if "device" in inspect.signature(method).parameters else {}
        for values in itertools.product(*choices.values()):
            variant = "_".join([name, *(str(value).removeprefix("torch.") for value in values)])
            arguments = dict(zip(choices, values, strict=True))
            setattr(arg, variant, feed_data(method, variant, **device, **arguments))
    return arg


def _parameter_for(word: str, method: Callable[..., Any]) -> str:
    matches = [name for name in inspect.signature(method).parameters if word in name]
    if len(matches) != 1:
        raise RuntimeError(
            f"{method.__name__} needs one parameter with {word!r} in its name, but has {matches}"
        )
    return matches[0]
