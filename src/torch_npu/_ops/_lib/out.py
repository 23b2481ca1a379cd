"""The `out=` form of an operator that has one result."""

from typing import Any

from torch import Tensor

from torch_npu._ops._core import Make, Operator, Sample, Samples, operator
from torch_npu._ops._core.checks import check_dtype


def declare_out(op: Operator) -> None:
    """Declare `<op>.out`, which resizes `out` and copies the result into it."""
    arguments = op.schema_text.partition("(")[2].rpartition(") ->")[0]

    def reference(out: Tensor, **named: Any) -> Tensor:
        result = op(**named)
        check_dtype("out", out, [result.dtype])
        if out.shape != result.shape:
            out.resize_(result.shape)
        return out.copy_(result)

    reference.__doc__ = op.reference.__doc__
    schema = f"{op.name}.out({arguments}, *, Tensor(a!) out) -> Tensor(a!)"
    declared = operator(schema, ignored=op.ignored, lacks=op.lacks, arguments_of=op.reference)(
        reference
    )

    @declared.samples
    def _(make: Make) -> Samples:
        assert op.sample_source
        for sample in op.sample_source(make):
            result = op(*sample.args, **sample.kwargs)
            yield Sample(*sample.args, **sample.kwargs, out=result.new_zeros(result.shape))
