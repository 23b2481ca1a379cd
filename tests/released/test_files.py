"""What users stored with release 0.1.0 still opens, whole. `write.py` made the files with it."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from torch import nn

import torch_npu
from tests.support import cpu_backing_only
from tests.tuning.helpers import convolve, operators_run_by
from torch_npu import Format
from torch_npu._tuning import bank
from torch_npu._tuning.dump import read_dump
from torch_npu._tuning.routes import take_route
from torch_npu.contrib.module import DropoutWithByteMask, NpuDropPath

FOLDER = Path(__file__).parent / "0.1.0"
RESULTS = json.loads((FOLDER / "results.json").read_text())


def assert_as_released(tensor, name):
    assert tensor.is_npu
    torch.testing.assert_close(tensor.detach().cpu(), torch.tensor(RESULTS[name]))


def assert_training_resumes(model, optimizer, x):
    optimizer.zero_grad()
    model(x).square().sum().backward()
    optimizer.step()
    assert_as_released(model[0].weight, "next weight")


@pytest.fixture
def checkpoint(monkeypatch):
    monkeypatch.setattr(torch.npu.config, "allow_internal_format", True)
    return torch.load(FOLDER / "checkpoint.pt", weights_only=True)


def test_a_checkpoint_resumes_training(checkpoint):
    model = nn.Sequential(nn.Linear(3, 2)).npu()
    optimizer = torch_npu.optim.NpuFusedAdam(model.parameters())
    model.load_state_dict(checkpoint["model"])
    optimizer.load_state_dict(checkpoint["optimizer"])
    assert_training_resumes(model, optimizer, checkpoint["x"])


@pytest.mark.parametrize(("key", "format"), [("nz", Format.FRACTAL_NZ), ("5hd", Format.NC1HWC0)])
def test_a_checkpoint_keeps_internal_formats(checkpoint, key, format):
    assert torch_npu.get_npu_format(checkpoint[key]) == format
    assert checkpoint[key].cpu().flatten().tolist() == [0, 1, 2, 3, 4, 5]


@cpu_backing_only
def test_a_generator_goes_on_where_it_stopped(checkpoint):
    torch.npu.set_rng_state(checkpoint["generator"])
    assert_as_released(torch.rand(3, device="npu"), "next draws")


def test_pickled_objects(checkpoint):
    objects = torch.load(FOLDER / "objects.pt", weights_only=False)
    assert objects["format"] is Format.FRACTAL_NZ
    _, drop_path, dropout = objects["model"]
    assert (type(drop_path), drop_path.drop_prob) == (NpuDropPath, 0.25)
    assert (type(dropout), dropout.p) == (DropoutWithByteMask, 0.5)
    assert_training_resumes(objects["model"], objects["optimizer"], checkpoint["x"])


@pytest.mark.parametrize("name", ["scripted", "optimized", "fx"])
def test_graphs_give_the_same_results(name):
    path = FOLDER / f"{name}.pt"
    model = torch.load(path, weights_only=False) if name == "fx" else torch.jit.load(path)
    x = torch.tensor(RESULTS["x"]).contiguous(memory_format=torch.channels_last).npu()
    assert_as_released(model(x), name)


def test_dumps():
    calls = [read_dump(path) for path in sorted((FOLDER / "dumps").iterdir())]
    assert [call.describe() for call in calls] == [
        "convolution float32 1x4x6x6, 2x4x3x3",
        "mm float16 2x2, 2x2",
        "npu_swiglu float16 2x2",
    ]
    for call in calls:
        call.overload(**call.make_arguments("npu"))


@cpu_backing_only
def test_a_bank_is_found_and_used_on_the_machine_that_wrote_it(tmp_path):
    """Only torch's answers about the machine are replaced. The file's name derives from them."""
    shutil.copytree(FOLDER / "bank", tmp_path / "bank")
    (path,) = (tmp_path / "bank").iterdir()
    machine = json.loads(path.read_text())["machine"]
    name, capability = machine["hardware"].rsplit(", ", 1)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(torch, "__version__", machine["torch"])
        patch.setattr("torch_npu._backing.cpu.cpu_capabilities", lambda: {"cpu_name": name})
        patch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: capability)
        routes = bank.Bank(path.parent).load()
    assert {call.describe(): tuple(route) for call, route in routes.items()} == {
        "convolution float32 1x4x6x6, 2x4x3x3": ("matmul", False, 1),
        "mm float16 2x2, 2x2": ("default", True, 1),
    }

    threads = torch.get_num_threads()
    try:
        torch.set_num_threads(1)
        assert "aten::unfold" not in operators_run_by(convolve)
        for call, route in routes.items():
            take_route(call, route)
        assert "aten::unfold" in operators_run_by(convolve)
    finally:
        torch.set_num_threads(threads)
        torch.ops.npu_tuning.forget_choices()


def test_a_report_has_every_field_that_it_had():
    command = [
        sys.executable,
        "-c",
        "import _torch_npu_entry as e; e.main()",
        "check",
        "--soc=910A",
    ]
    command += ["--json=-", str(FOLDER.parent / "program.py")]
    done = subprocess.run(command, capture_output=True, text=True, timeout=900)
    assert done.returncode == 1, done.stderr
    old, new = json.loads((FOLDER / "report.json").read_text()), json.loads(done.stdout)
    (old_finding,) = old["findings"]
    (new_finding,) = (found for found in new["findings"] if found["line"] == old_finding["line"])
    for before, now in ((old, new), (old_finding, new_finding)):
        assert {key: type(now.get(key)) for key in before} == {k: type(before[k]) for k in before}
    for key in ("format_version", "chip", "capacity_bytes", "program_status"):
        assert new[key] == old[key]
    for key in ("kind", "count", "in_backward"):
        assert new_finding[key] == old_finding[key]
