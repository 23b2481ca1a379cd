"""Writes the files beside it. Run it with the release, never with the working tree:

git worktree add ../release 50862fb
PYTHONPATH=../release/src TORCH_NPU_BACKING=cpu python tests/released/write.py
"""

import io
import json
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import surface
import torch
import torch.nn.functional as F
from torch import nn

import torch_npu
from torch_npu._tuning.bank import Bank
from torch_npu._tuning.dump import read_dump
from torch_npu._tuning.routes import Route
from torch_npu.contrib.module import DropoutWithByteMask, NpuDropPath

HERE = Path(__file__).parent
FOLDER = HERE / "0.1.0"


def checkpoints():
    model = nn.Sequential(nn.Linear(3, 2), NpuDropPath(0.25), DropoutWithByteMask(0.5)).npu().eval()
    optimizer = torch_npu.optim.NpuFusedAdam(model.parameters(), lr=0.1)
    x = torch.randn(4, 3).npu()

    def step():
        optimizer.zero_grad()
        model(x).square().sum().backward()
        optimizer.step()

    step()
    torch.npu.config.allow_internal_format = True
    values = torch.arange(6.0).view(2, 3).half().npu()
    state = {
        "x": x,
        "model": model.state_dict(),
        "optimizer": optimizer.state_dict(),
        "nz": torch_npu.npu_format_cast(values, torch_npu.Format.FRACTAL_NZ),
        "5hd": torch_npu.npu_format_cast(values.view(1, 2, 3, 1), torch_npu.Format.NC1HWC0),
        "generator": torch.npu.get_rng_state(),
    }
    torch.save(state, FOLDER / "checkpoint.pt")
    whole = {"model": model, "optimizer": optimizer, "format": torch_npu.Format.FRACTAL_NZ}
    torch.save(whole, FOLDER / "objects.pt")
    draws = torch.rand(3, device="npu")
    step()
    return {"next weight": model[0].weight.tolist(), "next draws": draws.tolist()}


class Fused(nn.Module):
    def forward(self, x):
        y = torch_npu.npu_rms_norm(x, torch.ones_like(x[0, 0, 0]))[0]
        return torch_npu.npu_swiglu(torch_npu.fast_gelu(y), 1)


def save_script(module, path):
    """As `module.save`, less the optional debug records, which hold the writer's own paths."""
    saved = zipfile.ZipFile(io.BytesIO(module.save_to_buffer()))
    with zipfile.ZipFile(path, "w") as kept:
        for entry in saved.infolist():
            if not entry.filename.endswith(".debug_pkl"):
                kept.writestr(entry.filename, saved.read(entry))


def graphs():
    x = torch.randn(1, 2, 2, 4).npu().permute(0, 3, 1, 2)
    layers = nn.Sequential(nn.GroupNorm(2, 4), nn.SiLU(), nn.GELU()).npu()
    scripted, optimized = torch.jit.script(Fused()), torch.jit.trace(layers, x)
    torch_npu.jit.optimize(optimized)
    assert "_group_norm_swish_nhwc" in str(optimized.graph)
    save_script(scripted, FOLDER / "scripted.pt")
    save_script(optimized, FOLDER / "optimized.pt")
    fx = torch.fx.symbolic_trace(lambda x: torch_npu.npu_swiglu(F.gelu(x), 1))
    torch_npu.jit.optimize(fx)
    torch.save(fx, FOLDER / "fx.pt")
    results = {"scripted": scripted(x), "optimized": optimized(x), "fx": fx(x)}
    return {"x": x.tolist(), **{name: y.tolist() for name, y in results.items()}}


def dumps_and_bank():
    torch.set_num_threads(1)
    x, weight = torch.ones(1, 4, 6, 6).npu(), torch.ones(2, 4, 3, 3).npu()
    matrix = torch.ones(2, 2).half().npu()
    torch.npu.set_aoe(str(FOLDER / "dumps"))
    F.conv2d(x, weight), matrix @ matrix, torch_npu.npu_swiglu(matrix)
    routes = {
        "aten::_convolution": Route("matmul", False, 1),
        "aten::mm": Route("default", True, 1),
    }
    bank = Bank(FOLDER / "bank")
    for call in filter(None, map(read_dump, sorted((FOLDER / "dumps").iterdir()))):
        bank.store(call, routes.get(call.operator))  # chosen here, as timings would vary
    bank.path.with_suffix(".lock").unlink()


def report():
    command = [sys.executable, "-c", "import _torch_npu_entry as e; e.main()", "check"]
    command += ["--soc=910A", f"--json={FOLDER / 'report.json'}", "program.py"]
    subprocess.run(command, cwd=HERE, check=False)
    text = (FOLDER / "report.json").read_text()
    (FOLDER / "report.json").write_text(text.replace(f"{HERE.resolve()}/", ""))


def names():
    objects = dict(surface.public_objects())
    lines = [
        name + "".join(f" ({','.join(form)})" for form in surface.call_forms(value))
        for name, value in sorted(objects.items())
    ]
    (FOLDER / "names.txt").write_text("\n".join(lines) + "\n")
    source = "".join(p.read_text() for p in Path(torch_npu.__file__).parents[1].rglob("*.py"))
    variables = re.findall(r'"((?:TORCH_NPU|PYTORCH_NPU|ASCEND|TUNE)_[A-Z_]+)"', source)
    return {
        "modules": [module.__name__ for module in surface.public_modules()],
        "pickled": {n: path for n, v in objects.items() if (path := surface.pickled_name(v))},
        "flags": surface.flags(),
        "variables": sorted(set(variables) - {"ASCEND_PROFILER_OUTPUT"}),  # that is a folder
    }


if __name__ == "__main__":
    assert not Path(torch_npu.__file__).is_relative_to(HERE.resolve().parents[1]), __doc__
    shutil.rmtree(FOLDER, ignore_errors=True)
    FOLDER.mkdir()
    torch.manual_seed(0)
    results = checkpoints() | graphs()
    (FOLDER / "results.json").write_text(json.dumps(results) + "\n")
    (FOLDER / "interface.json").write_text(json.dumps(names(), indent=1) + "\n")
    report()
    dumps_and_bank()
