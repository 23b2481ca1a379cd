"""`check --dry-run`: what it computes, what it reports, and what it leaves on disk."""

from pathlib import Path

import pytest
import torch

from tests.cli.support import check, read_json, write

pytestmark = pytest.mark.usefixtures("in_this_process")


def dry_run(*lines, options=()):
    """The script's third line is the first of `lines`."""
    start = ["import os, shutil, torch", "big = torch.ones(512, 512, device='npu')"]
    write("train.py", "\n".join([*start, *lines, ""]))
    result = check("--dry-run", "--json=report", *options, "train.py")
    return result, read_json("report")


def notes_of(report):
    return {(note["line"], note["what"].split()[1]) for note in report["dry_run_notes"]}


def test_it_runs_past_the_capacity_and_names_the_line():
    result, report = dry_run(
        "a = torch.randn(40, 2**28, device='npu')", "b = a * 2", "c = a + b", options=["--html=h"]
    )
    assert result.exit_code == 1
    assert [(f["rule"], f["line"]) for f in report["findings"]] == [("out-of-memory", 4)]
    assert max(report["memory"]["timeline"]) == 120 * 2**30 + 2**20
    assert [line["line"] for line in report["memory"]["lines"]] == [3, 4, 5, 2]
    assert "40,960.0 MiB  train.py:5: c = a + b" in result.output
    assert "<svg" in Path("h").read_text() and "<script" not in Path("h").read_text()


def test_an_ignored_overflow_raises():
    with pytest.raises(torch.OutOfMemoryError):
        dry_run("big.new_ones(2**35)", options=["--ignore=out-of-memory"])


def test_the_peak_is_broken_down():
    _, report = dry_run(
        "model = torch.nn.Linear(1024, 1024, bias=False).npu()",
        "optimizer = torch.optim.Adam(model.parameters())",
        "model(big.view(-1, 1024)).sum().backward()",
        "optimizer.step()",
    )
    parts = {part: size / 2**20 for part, size in report["memory"]["parts"].items()}
    assert parts.pop("optimizer temporaries") >= 4
    assert parts == {"parameters": 4, "gradients": 4, "optimizer state": 8, "activations": 1}


def test_small_tensors_are_real_and_stand_ins_are_noted():
    _, report = dry_run(
        "assert torch.arange(5).npu().cumsum(0).tolist() == [0, 1, 3, 6, 10]",
        "assert (big @ big).isfinite().all() and not big.isnan().any()",
        "assert 0 < (big.sum() * 2).cpu().item() < 9",
        "big[big[:, 0] > 0]",
        "big.argmax(1).tolist()",
        "assert big.sum(0).fill_(3)[0] == 3",
    )
    assert notes_of(report) == {(4, "branch"), (5, "stand-in"), (6, "shape"), (7, "stand-in")}


def test_programs_keep_going():
    dry_run(
        "for tokens in (512, 2**14):",
        "    router = torch.ones(tokens, 512, device='npu') @ big[:, :16]",
        "    counts = router.softmax(1).topk(2).indices.flatten().bincount(minlength=16)",
        "    assert counts.sum() == 2 * tokens and counts.min() > tokens / 16",
        "assert 0 <= torch.multinomial(big.softmax(1)[0], 1) < 512",
        "model = torch.nn.Linear(512, 512).npu()",
        "optimizer, scaler = torch.optim.Adam(model.parameters()), torch.amp.GradScaler('npu')",
        "with torch.autocast('npu', torch.float16):",
        "    loss = model(big).float().square().sum()",
        "scaler.scale(loss).backward()",
        "scaler.step(optimizer)",
        "assert optimizer.state",
    )


def test_no_rule_fires_on_a_stand_in():
    overflow = "{}.half() * 6e4 * 6e4"
    _, report = dry_run(
        overflow.format("big.sum(0)"),
        overflow.format("torch.ones(2).npu()"),
        options=["--soc=910A"],
    )
    assert [f["line"] for f in report["findings"] if f["rule"] == "float16-saturation"] == [4]


@pytest.mark.parametrize(
    "mistake",
    ["big @ big[:7]", "big @ big.half()", "torch.embedding(big, torch.tensor([512]).npu())"],
)
def test_mistakes_still_raise(mistake):
    with pytest.raises((RuntimeError, IndexError)):
        dry_run(mistake)


@pytest.mark.parametrize(
    "save",
    [
        "torch.save({'w': torch.nn.Parameter(big)}, NAME)",
        "torch.save(big.sum(0).cpu(), NAME)",
        "with open(NAME, 'wb') as file: torch.save(big, file)",
        "torch.save(big, 'partial'); os.replace('partial', NAME)",
        "from safetensors.torch import save_file; save_file({'w': big}, NAME)",
        "import torch.distributed.checkpoint as dcp; dcp.save({'w': big}, checkpoint_id='run')",
    ],
)
def test_stand_ins_are_not_saved(save):
    write("run/old.pt", "precious")
    _, report = dry_run("for NAME in ('run/old.pt', 'run/new.pt'):", f"    {save}")
    assert {path.name: path.read_text() for path in Path("run").iterdir()} == {"old.pt": "precious"}
    assert (4, "checkpoint") in notes_of(report)


def test_old_checkpoints_stay_and_real_values_are_saved():
    write("run/old.pt", "precious")
    dry_run("os.remove('run/old.pt')", "shutil.rmtree('run')", "torch.save(torch.ones(2), 'r.pt')")
    assert Path("run/old.pt").read_text() == "precious"
    assert torch.load("r.pt").tolist() == [1, 1]


@pytest.mark.parametrize("options", [["--ranks=2"], ["--dry-run", "--ranks=0"]])
def test_wrong_ranks_are_refused(options):
    write("train.py", "")
    result = check(*options, "train.py")
    assert result.exit_code == 2 and "--ranks" in result.output


def test_all_is_computed_again_afterwards():
    dry_run()
    assert torch.ones(512, 512).npu().sum().item() == 512 * 512
