import gc
import warnings

import pytest
import torch
import torch.nn.functional as F

import torch_npu
from torch_npu._check.recorder import Recorder


def test_a_refusal_names_the_chip_the_rule_a_way_round_and_the_variable(configure):
    configure(TORCH_NPU_SOC="910A")
    with pytest.raises(RuntimeError, match=r"Ascend910A .*bfloat16.*Use float16.*TORCH_NPU_LIMITS"):
        torch.ones(1).npu().bfloat16()


@pytest.mark.parametrize("context", [torch.no_grad, torch.inference_mode])
def test_rules_hold_without_autograd(context):
    with context(), pytest.raises(RuntimeError, match="channels-last"):
        torch.ones(2, 3, 4, 4).npu().contiguous(memory_format=torch.channels_last)


def test_warn_carries_on(configure):
    configure(TORCH_NPU_LIMITS="warn")
    with pytest.warns(UserWarning, match="refuses float64"):
        assert torch.ones(1).double().npu().repeat_interleave(2).tolist() == [1, 1]


def test_float64_warns_once(configure):
    configure()
    with pytest.warns(UserWarning, match="float64 gives float32") as caught:
        torch.ones(1).npu().double().double()
    assert len(caught) == 1


@pytest.mark.filterwarnings("error")
def test_off_keeps_float64_and_refuses_nothing(configure):
    configure(TORCH_NPU_LIMITS="off")
    assert torch.ones(1).npu().double().repeat_interleave(2).dtype == torch.float64
    torch_npu.npu_rms_norm(torch.ones(2, 32).npu(), None)


def test_what_a_chip_accepts_is_not_refused(configure):
    configure(TORCH_NPU_SOC="910A")
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert "bfloat16" in repr(torch.ones(2).bfloat16().npu())
        assert torch.ones([2] * 9).npu().clone().view(-1).sum().item() == 512
        assert torch.ones([2] * 5).npu().repeat(1, 1, 3, 1, 1).sum().item() == 96
        image = torch.randn(2, 5, 5, 4, device="npu", requires_grad=True)
        F.group_norm(image.permute(0, 3, 1, 2)[:, :, 1:], 2).sum().backward()


def test_the_insides_of_references_are_not_judged(configure, findings):
    def second_derivative():  # runs the reference, and so `rsqrt`, on npu tensors
        y = torch_npu.npu_rms_norm(x, x)[0]
        torch.autograd.grad(y.sum(), x, create_graph=True)

    configure(TORCH_NPU_SOC="910A")
    x = torch.ones(32).bfloat16().npu().requires_grad_()
    lines = {finding.code for finding in findings(second_derivative) if finding.kind == "refused"}
    assert lines == {
        "y = torch_npu.npu_rms_norm(x, x)[0]",
        "torch.autograd.grad(y.sum(), x, create_graph=True)",
    }


def test_backward_findings_point_at_the_forward_line(findings):
    def train():
        x = torch.ones([2] * 9, device="npu", requires_grad=True)
        loss = x.sin().flatten().sum()
        loss.backward()

    in_backward = [finding for finding in findings(train) if finding.in_backward]
    assert in_backward
    assert {finding.code for finding in in_backward} == {"loss = x.sin().flatten().sum()"}


def test_manuals_give_unverified_findings_with_counts_and_inputs(findings):
    def program():
        for size in range(1, 10):
            torch.zeros(size, 2, dtype=torch.float64).npu().erfinv()
        assert torch.ones(1).double().npu().view(1).tolist() == [1]

    (found,) = findings(program)
    assert (found.kind, found.count) == ("unverified", 9)
    assert found.what == "aten::erfinv is not listed for float64"
    assert [example.partition("]")[0] for example in found.examples] == [
        f"float64[{size}, 2" for size in (1, 2, 3)
    ]


@pytest.mark.parametrize(
    ("id", "call"),
    [
        ("mixed-devices", lambda x: x + x.cpu()),
        ("mixed-devices", lambda x: x @ x.to("npu:1")),
        ("mixed-devices", lambda x: torch.cat([x, x.cpu()])),
        ("mixed-devices", lambda x: F.embedding(x.long().cpu(), x)),
        ("mixed-devices", lambda x: F.conv1d(x[None].cpu(), x[..., None])),
        ("mixed-devices", lambda x: x.cpu()[x.long()]),
        ("mixed-devices", lambda x: torch_npu.npu_rms_norm(x, x[0].cpu())),
        ("device-index", lambda x: torch.zeros(1, device="npu:7")),
        ("no-kernel", lambda x: x.long().softmax(0)),
    ],
)
def test_an_error_that_a_chip_raises_too_is_a_finding(id, call, findings):
    def program():
        with pytest.raises(RuntimeError):
            call(torch.ones(2, 2).npu())

    (found,) = findings(program)
    assert (found.rule, found.kind, found.count) == (id, "refused", 1)
    assert "lambda x" in found.code


@pytest.mark.parametrize("product", [torch.mm, torch.matmul, torch.sparse.mm])
def test_a_sparse_product_is_refused(product, findings):
    dense = torch.eye(2)
    (found,) = findings(lambda: product(dense.to_sparse().npu(), dense.npu()))
    assert (found.rule, found.count) == ("sparse-compute", 1)


def test_errors_on_the_cpu_are_not_findings(findings):
    def program():
        with pytest.raises(IndexError):
            torch.ones(2)[torch.tensor([2])]
        with pytest.raises(RuntimeError):
            torch.ones(2).long().softmax(0)

    assert findings(program) == []


_library = torch.library.Library("cases", "DEF")
_library.define("cpu_only(Tensor x) -> Tensor")
_library.impl("cpu_only", torch.clone, "CPU")
_library.impl("cpu_only", torch.clone, "CUDA")


def test_an_operator_of_another_library_falls_back(findings):
    (found,) = findings(lambda: torch.ops.cases.cpu_only(torch.ones(2).npu()))
    assert (found.kind, found.what.split()[0]) == ("differs", "cases::cpu_only")


def test_cpu_code_is_not_judged(configure, findings):
    configure(TORCH_NPU_SOC="910A")
    assert (
        findings(lambda: torch.ones([2] * 9).bfloat16().double().long().mT @ torch.ones(2).long())
        == []
    )


def test_a_check_keeps_nothing_from_step_to_step(tmp_path):
    weight = torch.ones(2, device="npu", requires_grad=True)

    def live_objects_after(steps):
        for step in range(steps):
            (weight.expand(step + 1, 2).double() * 2).sum().backward()
        gc.collect()
        return len(gc.get_objects())

    with Recorder(tmp_path):
        early = live_objects_after(2500)  # until the records of recent work are full
        assert live_objects_after(500) - early < 100
