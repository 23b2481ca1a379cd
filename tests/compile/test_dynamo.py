import io

import pytest
import torch

import torch_npu
from tests.support import needs_torch, run_python


@pytest.fixture(autouse=True)
def _nothing_compiled():
    torch.compiler.reset()


@pytest.mark.parametrize(
    "query",
    [
        lambda: torch.npu.is_available(),
        lambda: torch.npu.is_initialized(),
        lambda: torch.npu.is_bf16_supported(),
        lambda: torch.npu.is_jit_compile_false(),
        lambda: torch.npu.device_count(),
        lambda: torch_npu.npu.current_device(),
        lambda: torch.npu.get_soc_version(),
        lambda: len(torch.npu.get_device_name(0)),
        lambda: torch.npu.get_device_properties(0).total_memory // 2**30,
        lambda: torch.npu.current_stream() is not None,
    ],
)
def test_a_query_does_not_break_the_graph(query):
    compiled = torch.compile(lambda x: x + int(query()), backend="eager", fullgraph=True)
    assert compiled(torch.zeros(1).npu()).item() == query()


@needs_torch("2.12", "Dynamo cannot trace a subclass of autocast")
def test_tensor_methods_and_autocast_do_not_break_the_graph():
    def function(x):
        x = x.npu()
        with torch.npu.amp.autocast():
            return x @ x if x.is_npu else x

    result = torch.compile(function, backend="aot_eager", fullgraph=True)(torch.ones(2, 2))
    torch.testing.assert_close(result, torch.full((2, 2), 2, dtype=torch.float16, device="npu"))


def test_another_current_device_recompiles():
    compiled = torch.compile(lambda x: x + torch.npu.current_device(), backend="eager")
    for index in (0, 1):
        with torch.npu.device(index):
            assert compiled(torch.zeros(1)).item() == index


def test_an_exported_program_keeps_npu_operators_and_dynamic_shapes():
    class Norm(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.gamma = torch.nn.Parameter(torch.randn(8))

        def forward(self, x):
            x = torch_npu.npu_rms_norm(x, self.gamma)[0]
            return torch.nn.functional.scaled_dot_product_attention(x, x, x, is_causal=True)

    model, file = Norm().npu(), io.BytesIO()
    length = {"x": {2: torch.export.Dim("length")}}
    program = torch.export.export(model, (torch.ones(1, 2, 3, 8).npu(),), dynamic_shapes=length)
    torch.export.save(program.run_decompositions({}), file)
    loaded = torch.export.load(io.BytesIO(file.getvalue()))
    assert "npu.npu_rms_norm" in str(loaded.graph)
    x = torch.randn(1, 2, 5, 8).npu()
    torch.testing.assert_close(loaded.module()(x), model(x))


def test_dynamo_is_told_about_npu_only_once_it_is_imported():
    run_python(
        """
        import sys, torch, torch_npu
        assert "torch._dynamo" not in sys.modules
        import torch_npu._inductor
        interface = torch._dynamo.device_interface.get_interface_for_device("npu")
        assert interface.get_raw_stream(1) == torch.npu.current_stream(1).npu_stream
        assert {"npu", "npugraphs"} <= set(torch.compiler.list_backends())
        """
    )
