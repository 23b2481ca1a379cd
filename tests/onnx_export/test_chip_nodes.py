import importlib

import pytest
import torch
from onnx.helper import get_attribute_value

import torch_npu
from tests.onnx_export.exporting import calls_of, export
from torch_npu._compile.onnx import special_forms
from torch_npu._ops import OPERATORS

pytestmark = pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning", "ignore:.*legacy")


@pytest.fixture(autouse=True)
def _imported_for_one_test():
    importlib.reload(importlib.import_module("torch_npu.onnx"))
    yield
    special_forms.clear()


def chip_nodes(exported):
    return [
        (node.op_type, len(node.input), len(node.output), attributes(node))
        for node in exported.graph.node
        if node.domain == "npu"
    ]


def attributes(node):
    return {attribute.name: get_attribute_value(attribute) for attribute in node.attribute}


class Layers(torch.nn.Module):
    def forward(self, x, gamma):
        x = torch_npu.npu_rms_norm(x, gamma, 0.5)[0]
        x = torch_npu.npu_swiglu(torch_npu.npu_gelu(x + 1, approximate="tanh"))
        x = torch_npu.npu_slice(x, [0, 1], [2, 3])
        codes, scale = torch_npu.npu_dynamic_quant(x)
        return torch_npu.npu_anti_quant(codes, gamma[:3].float()), scale


@pytest.mark.parametrize("dynamo", [True, False])
def test_nodes_have_upstreams_names_and_the_rest_is_standard(dynamo):
    inputs = torch.randn(4, 8).half().npu(), torch.ones(8).half().npu()
    exported = export(Layers().eval(), inputs, dynamo)
    nodes = chip_nodes(exported)
    assert nodes[:4] == [
        ("NPURmsNorm", 2, 2, {"epsilon": 0.5}),
        ("NPUGeluV2", 1, 1, {"approximate": b"tanh"}),
        ("NPUSlice", 1, 1, {"offsetss": [0, 1], "sizes": [2, 3]}),
        ("NPUDynamicQuant", 3, 2, {"dst_type": 2}),
    ]
    assert nodes[4][::3] == ("NPUAntiQuant", {"dst_dtype": 1, "src_dtype": 2})
    assert "Sigmoid" in {node.op_type for node in exported.graph.node}


def test_every_form_writes_its_node():
    for name in special_forms.keys() & OPERATORS.keys():
        call = calls_of(OPERATORS[name])[0]
        [(kind, _, outputs, _)] = chip_nodes(export(call, call.inputs, dynamo=False))
        assert (kind[:3], outputs) == ("NPU", OPERATORS[name].return_count)


def test_an_argument_that_the_node_lacks_is_refused():
    class Rotate(torch.nn.Module):
        def forward(self, x, matrix):
            return torch_npu.npu_rotary_mul(x, x, x, rotate=matrix)

    with pytest.raises(NotImplementedError, match="NPURotaryMul has no `rotate`"):
        export(Rotate(), (torch.ones(1, 1, 1, 4).npu(), torch.eye(4).npu()), dynamo=False)
