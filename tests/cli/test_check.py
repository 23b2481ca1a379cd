import json
import os
import subprocess
import sys
import textwrap

import pytest
from click.testing import CliRunner

from torch_npu._check.report import Finding, Report
from torch_npu._chip import CHIPS
from torch_npu.cli import cli


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(name, code):
    with open(name, "w") as file:
        file.write(textwrap.dedent(code).lstrip())


def check(*arguments):
    return CliRunner().invoke(cli, ["check", *arguments])


def report_of(*findings, **options):
    return Report(CHIPS[0], list(findings), 2**20, **options)


def finding(kind="refused", file="a.py"):
    return Finding(file, 1, "", kind, "what", "fix", "source", False, 1, [], "a-rule")


def test_runs_to_the_end_and_reports_by_line():
    write(
        "train.py",
        """
        import sys, torch
        x = torch.ones(2**20, device="npu")
        for _ in range(3):
            x.bfloat16()
        open(sys.argv[2], "w").close()
        """,
    )
    result = check("--soc", "910a", "--json", "report.json", "train.py", "--json", "finished")
    assert (result.exit_code, os.path.exists("finished")) == (1, True)
    assert "train.py:4: x.bfloat16()\n  refused: " in result.output
    assert "Peak device memory: 6.0 MiB of 32,768 MiB" in result.output
    assert "evidence, not proof" in result.output
    with open("report.json") as file:
        (found,) = json.load(file)["findings"]
    assert (found["line"], found["count"], found["kind"]) == (4, 3, "refused")
    assert found["examples"] == ["bfloat16[1048576], float32[1048576]"]


def test_a_module_that_is_killed_keeps_its_findings():
    write("job.py", "import os, torch\ntorch.ones(1).npu().double()\nos.kill(os.getpid(), 9)")
    result = check("-m", "job")
    assert result.exit_code == 2
    assert "job.py:2" in result.output
    assert "The program failed" in result.output


def test_findings_of_torchrun_workers_add_up():
    write("worker.py", "import torch\nfor _ in range(5): torch.ones(1).npu().double()")
    launch = [
        "torchrun",
        "--nproc-per-node=2",
        "--rdzv-backend=c10d",
        "--rdzv-endpoint=127.0.0.1:0",
    ]
    result = check(*launch, "--local-addr=127.0.0.1", "worker.py")
    assert result.exit_code == 0
    assert "differs: a cast to float64 gives float32 (10 times)" in result.output


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--soc", "H100", "-m", "this"], "'H100' is not one of Ascend910A"),
        (["missing.py"], "'missing.py' is not an option, a script or a command"),
        (["--html", "no/folder.html", "-m", "this"], "No such file or directory"),
    ],
)
def test_wrong_arguments_are_refused_before_anything_runs(arguments, message):
    result = check(*arguments)
    assert result.exit_code == 2
    assert message in result.output


def test_exit_status():
    assert report_of().exit_status(strict=True) == 0
    assert report_of(finding("differs")).exit_status() == 0
    assert report_of(finding("unverified")).exit_status(strict=True) == 1
    assert report_of(finding()).exit_status() == 1
    assert report_of(finding(), program_status=1).exit_status() == 2


def test_paths_and_code_stay_text():
    name = "<img src=x>\x1b[2J.py"
    write(name, "x = '</pre><script>alert(1)</script>'")
    report = report_of(finding(file=os.path.abspath(name)))
    assert "&lt;script&gt;" in report.as_html()
    assert not any(tag in report.as_html() for tag in ("<script", "<img", "http"))
    assert "\x1b" not in report.as_text()


def test_pytest_plugin():
    def pytest_run(*options):
        command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", *options]
        return subprocess.run(command, capture_output=True, text=True)

    write("test_inert.py", "import sys\ndef test_it(): assert 'torch' not in sys.modules")
    write("test_cast.py", "import torch\ndef test_it():\n    torch.ones(1).npu().bfloat16()")
    assert pytest_run("test_inert.py").returncode == 0
    checked = pytest_run("--npu-soc=310P3", "--npu-check", "test_cast.py")
    assert checked.returncode == 1
    assert "1 passed" in checked.stdout
    assert "test_cast.py:3" in checked.stdout
    assert "Ascend310P3: 1 refused" in checked.stdout
