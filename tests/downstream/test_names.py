"""Names off the beaten track that vllm-ascend, sglang and MindSpeed use."""

from datetime import timedelta

import pytest
import torch
from torch.testing import assert_close

import torch_npu
from torch_npu.npu import graphs
from torch_npu.profiler.profiler import analyse


def test_a_host_function_runs_in_its_turn_and_at_each_replay():
    x, host, seen = torch.zeros(1).npu(), torch.zeros(1).pin_memory(), []

    def step():
        host.copy_(x.add_(1), non_blocking=True)
        stream = torch.npu.current_stream()
        torch.npu._launch_host_func(stream, lambda tag: seen.append((tag, host.item())), "x")
        x.add_(10)

    step()
    with torch.npu.graph(graph := torch.npu.NPUGraph()):
        step()
    graph.replay()
    graph.replay()
    assert seen == [("x", 1), ("x", 12), ("x", 23)]


def test_a_handler_makes_an_operator_updatable(monkeypatch):
    monkeypatch.setattr(graphs, "_handled", set())

    @torch.npu.register_npu_graph_handler(["add.Tensor"])
    class Handler(torch.npu.NpuGraphOpHandler): ...

    x = torch.ones(1).npu()
    with torch.npu.graph(graph := torch.npu.NPUGraph(), auto_dispatch_capture=True):
        y = x + x
    graph.update([{"alpha": 5}])
    graph.replay()
    assert y.item() == 6


def test_a_borrowed_storage_shares_bytes_but_not_the_format(monkeypatch):
    monkeypatch.setattr(torch.npu.config, "allow_internal_format", True)
    weight = torch.ops.npu._npu_format_cast(torch.ones(16, 16, dtype=torch.half).npu(), 29)
    storage = torch_npu._C._construct_storage_from_data_pointer(
        weight.data_ptr(), weight.device, 512
    )
    layout = {"size": (16, 32), "stride": (32, 1), "storage_offset": 0, "npu_format": 2}
    view = torch_npu._C._construct_NPU_Tensor_From_Storage_And_Metadata(
        {"dtype": torch.uint8, **layout}, storage
    )
    view[1].zero_()
    assert weight.sum(1)[:3].tolist() == [16, 0, 16]
    assert list(map(torch_npu.get_npu_format, (weight, view))) == [29, 2]


def test_flops_are_counted_with_and_without_pauses():
    counter, x = torch_npu.utils.FlopsCounter(), torch.ones(4, 8).npu()
    query = torch.ones(1, 2, 3, 16, dtype=torch.half, device="npu", requires_grad=True)
    key = torch.ones(1, 2, 5, 16, dtype=torch.half, device="npu")
    counter.start()
    with torch.inference_mode():
        torch.nn.functional.linear(x, x)
    counter.pause()
    torch_npu.npu_fusion_attention(query, key, key, 2, "BNSD")[0].sum().backward()
    found = counter.get_flops()
    counter.stop()
    linear, product_of_attention = 2 * 4 * 8 * 4, 2 * (2 * 3 * 5 * 16)
    assert found == [linear, linear + 6 * product_of_attention]
    assert counter.get_flops() == [0, 0]


def test_hifloat8_tensor_rounds_on_each_write_and_passes_gradients():
    x = torch.tensor([[1.05, 3.3], [-0.5, 0.0]], device="npu", requires_grad=True)
    rounded = torch_npu.HiFloat8Tensor.to_hifloat8(x)
    (3 * rounded.float()).sum().backward()
    assert_close(x.grad, torch.full_like(x, 3))
    codes = rounded.detach()
    codes[1].copy_(torch.tensor([1.2, 2.1]))
    assert type(codes.float()) is torch.Tensor
    assert codes.float().tolist() == [[1, 3.25], [1.25, 2]]  # three bits of mantissa near 1
    assert codes._data.dtype == torch.uint8


def test_sglangs_way_to_profile(monkeypatch, tmp_path):
    monkeypatch.setattr(torch.profiler, "profile", torch.profiler.profile)
    torch_npu._apply_patches([["profiler.profile", torch_npu.profiler.profile]])
    with pytest.raises(FileNotFoundError, match="holds no trace"):
        analyse(str(tmp_path))
    handler = torch_npu.profiler.tensorboard_trace_handler(str(tmp_path))
    with torch.profiler.profile(on_trace_ready=handler):
        torch.ones(1).npu().sin()
    (folder,) = tmp_path.iterdir()
    analyse(str(folder))
    assert "aten::sin" in (folder / "ASCEND_PROFILER_OUTPUT/kernel_details.csv").read_text()


def test_upstreams_constants():
    options = torch_npu._C._distributed_c10d.ProcessGroupHCCL.Options()
    assert options.op_timeout == timedelta(seconds=10)
    assert torch.qint8 in torch_npu.unsupported_dtype


@pytest.mark.parametrize(
    ("function", "name"),
    [
        (torch_npu.distributed.reinit_process_group, "reinit_process_group"),
        (torch_npu.npu._get_uce_addr, "_get_uce_addr"),
        (torch_npu.npu._recovery.update_npu_storage_to_safe, "update_npu_storage_to_safe"),
        (torch_npu.utils.register_asd_hook, "register_asd_hook"),
    ],
)
def test_what_serves_a_chips_faults_raises_by_name(function, name):
    with pytest.raises(NotImplementedError, match=f"{name} is not available.*chip"):
        function(None, None)
