import os
import threading

import pytest
import torch

import torch_npu
from torch_npu import utils
from torch_npu.distributed.pipelining import pipeline
from torch_npu.utils import collect_env
from torch_npu.utils._error_code import ErrCode, ops_error


@pytest.mark.parametrize("nested", [False, True])
def test_affinity_is_set_and_restored(nested):
    before = os.sched_getaffinity(0)
    cores = [max(before)] * 2
    try:
        for _ in range(2):
            utils.set_thread_affinity([cores] if nested else cores)
        assert os.sched_getaffinity(0) == {max(before)}
    finally:
        utils.reset_thread_affinity()
    assert os.sched_getaffinity(0) == before


@pytest.mark.parametrize("cores", [[], [1], [2, 1], [[0, 1], [-1, 0]], "01", [99999, 99999]])
def test_bad_cores(cores):
    with pytest.raises(ValueError, match=r"first, last|none of the cores"):
        utils.set_thread_affinity(cores)


def test_combined_tensors_share_one_buffer():
    tensors = [torch.nn.Parameter(torch.ones(2, 2, device="npu")), torch.arange(3.0, device="npu")]
    combined = utils.npu_combine_tensors(tensors)
    utils.get_part_combined_tensor(combined, 3, 2).add_(5)
    assert [tensor.tolist() for tensor in tensors] == [[[1, 1], [1, 6]], [5, 1, 2]]
    assert utils.is_combined_tensor_valid(combined, tensors)
    assert not utils.is_combined_tensor_valid(combined, [tensors[1].clone()])
    with pytest.raises(RuntimeError, match=r"tensor 1 is torch\.float16"):
        utils.npu_combine_tensors([tensors[0], tensors[1].half()])


def test_save_async_keeps_the_values_of_the_moment(tmp_path):
    x = torch.ones(3, device="npu")
    utils.save_async({"x": x}, tmp_path / "x.pt")
    x.zero_()
    for thread in threading.enumerate():
        if thread.name == "save_async":
            thread.join()
    assert torch.load(tmp_path / "x.pt")["x"].tolist() == [1, 1, 1]
    with pytest.raises(FileNotFoundError):
        utils.save_async(x, tmp_path / "nowhere" / "x.pt")


def test_a_checksum_finds_and_mends_a_wrong_product():
    a, b = torch.randn(2, 32, 32, dtype=torch.bfloat16, device="npu")
    c = a @ b
    assert not torch_npu.matmul_checksum(a, b, c)
    c[3, 4] += 64
    assert torch_npu.matmul_checksum(a, b, c)
    assert torch.equal(c, a @ b)


def test_hifloat8_codes_can_stand_for_another_dtype():
    codes = torch_npu.HiFloat8Tensor.to_hifloat8(torch.tensor([1.5, -2]))
    values = codes.to_dtype(torch.float16).from_hifloat8()
    assert (values.dtype, values.tolist()) == (torch.float16, [1.5, -2])


class TwoLayers(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = torch.nn.Linear(2, 3), torch.nn.Linear(3, 1)

    def forward(self, x):
        return self.second(self.first(x))


def test_a_pipeline_has_its_stages():
    model = TwoLayers().npu()
    split = {"second": torch.distributed.pipelining.SplitPoint.BEGINNING}
    x = torch.ones(4, 2, device="npu")
    pipe = pipeline(model, (x,), split_spec=split)
    assert pipe.num_stages == 2
    torch.testing.assert_close(pipe(x)[0], model(x))


def test_the_environment_report(monkeypatch):
    monkeypatch.setattr("torch.utils.collect_env.run", lambda command: (0, "", ""))  # pip is slow
    lines = collect_env.get_pretty_env_info().splitlines()
    assert {f"torch_version: {torch.__version__}", "cann_version: not known"} <= set(lines)


def test_error_codes():
    assert "ERR01003 OPS" in ops_error(ErrCode.VALUE)
