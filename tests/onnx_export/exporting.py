"""Exports a call, and runs the result in onnxruntime."""

import io

import onnx
import onnxruntime
import pytest
import torch
from torch.utils._pytree import tree_flatten, tree_unflatten

from tests.support import move, tensors_in
from torch_npu._ops._core.samples import Make


class Call(torch.nn.Module):
    """Takes the tensors of one call. Gives its results, and the arguments that it writes to."""

    def __init__(self, op, sample):
        super().__init__()
        self.op = op
        self.leaves, self.layout = tree_flatten((sample.args, sample.kwargs))
        self.inputs = tuple(move(tensors_in(self.leaves), "npu"))

    def forward(self, *tensors):
        given = (t.clone() if self.op.schema.is_mutable else t for t in tensors)
        leaves = [next(given) if isinstance(leaf, torch.Tensor) else leaf for leaf in self.leaves]
        args, kwargs = tree_unflatten(leaves, self.layout)
        results, arguments = self.op.overload(*args, **kwargs), self.op.bind(args, kwargs)
        written = [arguments[a.name] for a in self.op.schema.arguments if a.is_write]
        return tuple(tensors_in([results, written]))


def calls_of(op):
    return [Call(op, sample).eval() for sample in op.sample_source(Make(torch.float32))]


def export(model, inputs, dynamo=True, **options):
    options["input_names"] = [f"input{index}" for index in range(len(inputs))]
    if dynamo:
        if torch.__version__ < "2.9":
            pytest.skip("before torch 2.9, only the TorchScript exporter works")
        return torch.onnx.export(model, inputs, dynamo=True, verbose=False, **options).model_proto
    torch.onnx.export(model, inputs, file := io.BytesIO(), dynamo=False, **options)
    return onnx.load_from_string(file.getvalue())


def run(exported, inputs):
    assert {node.domain for node in exported.graph.node} <= {""}
    session = onnxruntime.InferenceSession(exported.SerializeToString())
    feeds = {
        slot.name: inputs[int(slot.name.removeprefix("input").removesuffix("_orig"))].cpu().numpy()
        for slot in session.get_inputs()
    }
    return [torch.from_numpy(result) for result in session.run(None, feeds)]


def assert_matches(exported, model, inputs):
    with torch.no_grad():
        wanted = move(tensors_in(model(*inputs)), "cpu")
    for got, result in zip(run(exported, inputs), wanted, strict=True):
        tolerance = 2e-3 if result.dtype == torch.float16 else 1e-4
        torch.testing.assert_close(got, result, atol=tolerance, rtol=tolerance, equal_nan=True)
