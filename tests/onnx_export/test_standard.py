import pytest
import torch

from examples.tiny_llama import FusedOps, PlainOps, TinyLlama
from tests.onnx_export.exporting import assert_matches, calls_of, export, run
from torch_npu._ops import OPERATORS

pytestmark = pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning", "ignore:.*legacy")


@pytest.mark.parametrize("dynamo", [True, False])
def test_a_fused_llama_matches_the_plain_one_at_any_size(dynamo):
    plain, fused = (TinyLlama(ops(), 32, 2, depth=1).eval() for ops in (PlainOps, FusedOps))
    fused.load_state_dict(plain.state_dict())
    sizes = {"dynamic_shapes": [dict.fromkeys([0, 1], torch.export.Dim.DYNAMIC)]} if dynamo else {}
    exported = export(fused.npu(), (torch.randint(256, (2, 9)).npu(),), dynamo, **sizes)
    for shape in [(2, 9), (3, 40), (1, 1)] if dynamo else [(2, 9)]:
        tokens = torch.randint(256, shape)
        torch.testing.assert_close(run(exported, [tokens])[0], plain(tokens), atol=1e-5, rtol=1e-5)


@pytest.mark.parametrize(
    "name",
    ["npu_fusion_attention", "npu_dynamic_quant", "npu_format_cast", "npu_scatter_nd_update_"],
)
def test_an_operator_matches(name):
    call = calls_of(OPERATORS[name])[0]
    assert_matches(export(call, call.inputs), call, call.inputs)
