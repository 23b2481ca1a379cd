"""The twin of an operator that writes to its arguments, which writes to copies of them."""

import re
from typing import Any

from torch import Tensor
from torch.utils._pytree import tree_map_only

from torch_npu._ops._core import Operator, operator

_WRITTEN = re.compile(r"Tensor\(\w!\)(\[\])? (\w+)")


def declare_functional(op: Operator) -> None:
    """Declare `<op>_functional`, or for `<op>_` `<op>`. The copies follow its own results."""
    arguments, _, returned = op.schema_text.partition("(")[2].rpartition(") -> ")
    written = {name: f"Tensor{brackets}" for brackets, name in _WRITTEN.findall(arguments)}
    own_results = [] if "!" in returned else re.findall(r"Tensor", returned)

    def reference(**named: Any) -> Any:
        copies = {name: tree_map_only(Tensor, Tensor.clone, named[name]) for name in written}
        results = op(**named | copies)
        results = (*(results if own_results else ()), *copies.values())
        return results if len(results) > 1 else results[0]

    names = ", ".join(f"`{name}`" for name in written)
    reference.__doc__ = f"`{op.name}` on copies of {names}, returned last."
    name = op.name[:-1] if op.name.endswith("_") else f"{op.name}_functional"
    types = [*own_results, *written.values()]
    returned = f"({', '.join(types)})" if len(types) > 1 else types[0]
    schema = f"{name}({re.sub(r'[(][a-z]![)]', '', arguments)}) -> {returned}"
    declared = operator(schema, ignored=op.ignored, arguments_of=op.reference)(reference)
    declared.sample_source = op.sample_source
