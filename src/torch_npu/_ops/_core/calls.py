"""The arguments of a call as one object, for operators with dozens of them in several versions."""

import dataclasses
from collections.abc import Iterable
from typing import Any, ClassVar

import torch
from typing_extensions import dataclass_transform


@dataclass_transform(field_specifiers=(dataclasses.field,))
class _Fields:
    def __init_subclass__(cls) -> None:
        # Every import makes these classes, so they go without the methods and text that cost time.
        cls.__doc__ = cls.__doc__ or Call.__doc__
        dataclasses.dataclass(cls, eq=False, repr=False)


class Call(_Fields):
    """A subclass has a field for each argument that it implements. `__post_init__` checks them."""

    #: The field of each argument that some version spells differently.
    renamed: ClassVar[dict[str, str]] = {}

    #: `Operator.lacks`, by field, for each operator that has the field.
    lacks: ClassVar[dict[str, str]] = {}

    #: The arguments by the names that the caller used.
    given: dict[str, Any] = dataclasses.field(default_factory=dict, kw_only=True, repr=False)

    @classmethod
    def implements(cls, names: Iterable[str]) -> set[str]:
        fields = {field.name for field in dataclasses.fields(cls)}
        return {name for name in names if cls.renamed.get(name, name) in fields}

    @classmethod
    def of(cls, given: dict[str, Any]) -> "Call":
        return cls(**{cls.renamed.get(name, name): v for name, v in given.items()}, given=given)

    def empty_gradients(self, names: Iterable[str]) -> tuple[torch.Tensor, ...]:
        """For a fake kernel. The first argument named is given; an absent one's has size 0."""
        inputs = [getattr(self, name) for name in names]
        return tuple(inputs[0].new_empty(0) if t is None else torch.empty_like(t) for t in inputs)
