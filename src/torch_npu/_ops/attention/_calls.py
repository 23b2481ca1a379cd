"""Declares operators that have dozens of arguments, in several versions that rename them.

Such a family has one dataclass with a field for each argument that it implements. Its functions
take an instance of that, in place of the arguments.
"""

import dataclasses
import inspect
import re
from collections.abc import Callable, Iterable
from typing import Any, ClassVar

from torch_npu._ops._core.declaration import Operator, operator


def taking(names: Iterable[str], function: Callable[..., Any]) -> Callable[..., Any]:
    """Make a function of `**arguments` ask the declaration for just these names."""
    parameters = [inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY) for name in names]
    function.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    return function


@dataclasses.dataclass
class Call:
    """The arguments of one call. `__post_init__` is the place to check them."""

    #: The field of each argument that some version spells differently.
    renamed: ClassVar[dict[str, str]] = {}

    #: The arguments by the names that the caller used.
    given: dict[str, Any] = dataclasses.field(default_factory=dict, kw_only=True, repr=False)

    def results_of(self, functional: Operator) -> Any:
        """For an `out=` operator: the results of its twin that returns new tensors.

        torch.compile runs the reference of an `out=` operator on npu tensors. It then records the
        twin as one call, which runs a kernel, in place of tracing the tiles.
        """
        arguments = {
            name: self.given[name] for name in functional.argument_names if name in self.given
        }
        traced = next(iter(arguments.values())).device.type == "npu"
        return (functional.overload if traced else functional)(**arguments)

    @classmethod
    def operator(
        cls, schema: str, *, fake: Callable[[Any], Any] | None = None, **options: Any
    ) -> Callable[[Callable[[Any], Any]], Operator]:
        """Like `declaration.operator`. An argument without a field is not implemented."""
        known = {field.name for field in dataclasses.fields(cls)}
        names = re.findall(r"[\w?\])] (\w+)(?=[=,)])", schema.rpartition("->")[0])
        fields = {name: cls.renamed.get(name, name) for name in names}
        fields = {name: field for name, field in fields.items() if field in known}

        def by_name(function: Callable[[Any], Any]) -> Callable[..., Any]:
            def run(**arguments: Any) -> Any:
                values = {fields[name]: value for name, value in arguments.items()}
                return function(cls(**values, given=arguments))

            run.__doc__, run.__module__ = function.__doc__, function.__module__
            return taking(fields, run)

        def declare(reference: Callable[[Any], Any]) -> Operator:
            declared = operator(schema, **options)(by_name(reference))
            if fake:
                declared.fake(by_name(fake))
            return declared

        return declare
