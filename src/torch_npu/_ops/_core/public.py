"""What users call, with the signature that their tools show."""

import inspect
from collections.abc import Callable, Sequence
from inspect import Parameter, Signature
from types import GenericAlias
from typing import Any

import torch

from torch_npu._ops._core.declaration import OPERATORS, Operator

_PYTHON_TYPES = {
    "BoolType": bool,
    "FloatType": float,
    "GeneratorType": torch.Generator,
    "IntType": int,
    "NumberType": int | float,
    "ScalarTypeType": torch.dtype | int,
    "StringType": str,
    "SymIntType": int,
    "TensorType": torch.Tensor,
}
#: How upstream's `int` arguments end when they name a dtype.
_DTYPE_NAMES = ("dtype", "dst_type", "src_type")


def public_function(name: str) -> Callable[..., Any]:
    """What `torch_npu.<name>` is: the operator itself where possible, so a call costs no more."""
    overloads = overloads_of(name)
    op = next((op for op in overloads if op.public_wrapper), overloads[0])
    function: Any = op.public_wrapper or getattr(torch.ops.npu, name)
    doc = inspect.cleandoc(op.reference.__doc__ or "")
    if not op.public_wrapper:  # help() shows a signature only for a Python function
        doc = "\n".join([*(f"{name}{signature_of(one)}" for one in overloads), "", doc])
    if not op.public_wrapper or function.__code__.co_flags & inspect.CO_VARARGS:
        function.__signature__ = signature_of(overloads[0])
    function.__doc__ = doc
    return function


def overloads_of(name: str) -> list[Operator]:
    """The unnamed overload comes first."""
    return sorted((op for op in OPERATORS.values() if op.base_name == name), key=lambda op: op.name)


def signature_of(op: Operator) -> Signature:
    results = tuple(_python_type(result.real_type, list) for result in op.schema.returns)
    returned = GenericAlias(tuple, results) if len(results) > 1 else next(iter(results), None)
    return Signature(list(map(_parameter, op.schema.arguments)), return_annotation=returned)


def _parameter(argument: Any) -> Parameter:
    accepted = _python_type(argument.real_type, Sequence)
    if argument.N and "int" in str(argument.type):  # one number stands for all of an int[2]
        accepted = int | accepted
    if str(argument.type) in ("int", "Optional[int]") and argument.name.endswith(_DTYPE_NAMES):
        accepted = torch.dtype | accepted
    kind = Parameter.KEYWORD_ONLY if argument.kwarg_only else Parameter.POSITIONAL_OR_KEYWORD
    default = argument.default_value if argument.has_default_value() else Parameter.empty
    return Parameter(argument.name, kind, default=default, annotation=accepted)


def _python_type(schema_type: Any, container: type) -> Any:
    if schema_type.kind() == "OptionalType":
        return _python_type(schema_type.getElementType(), container) | None
    if schema_type.kind() == "ListType":
        return GenericAlias(container, _python_type(schema_type.getElementType(), container))
    return _PYTHON_TYPES[schema_type.kind()]
