"""`torch-npu check` with programs in processes of their own."""

import json
import os
import sys
from pathlib import Path

import psutil
import pytest

from tests.cli.support import check, read_json, script, write
from torch_npu._check import program


def test_runs_to_the_end_and_reports_by_line(capfd):
    write(
        "train.py",
        """
        import sys, torch
        x = torch.ones(2**20, device="npu")
        for _ in range(3):
            x.bfloat16()
        x.double()
        print("finished with", *sys.argv[1:])
        """,
    )
    result = check("--soc", "910a", "--ignore=float64-cast", "--json", "-", "train.py", "--json")
    printed = capfd.readouterr()
    assert (result.exit_code, printed.out) == (1, "")
    assert "finished with --json" in printed.err
    assert "train.py:4: x.bfloat16()\n  refused: " in result.stderr
    assert "Peak device memory: 6.0 MiB of 32,768 MiB" in result.stderr
    assert "evidence, not proof" in result.stderr
    (found,) = json.loads(result.stdout)["findings"]
    assert (found["line"], found["count"], found["kind"]) == (4, 3, "refused")
    assert (found["file"], found["path"]) == (os.path.abspath("train.py"), "train.py")
    assert found["examples"] == ["bfloat16[1048576], float32[1048576]"]


def test_a_module_that_is_killed_keeps_its_findings():
    script("x.double()", "import os; os.kill(os.getpid(), 9)", name="job.py")
    result = check("-m", "job")
    assert result.exit_code == 2
    assert "job.py:3" in result.output
    assert "The program failed" in result.output


def test_a_program_that_skips_its_exit_handlers_still_used_npu():
    write("train.py", "import os, torch\nx = torch.ones(2**20).npu()\nos._exit(0)")
    result = check("--strict", "train.py")
    assert result.exit_code == 0
    assert "Peak device memory: at least 4.0 MiB" in result.output


def test_a_program_that_never_used_npu_is_told_so_first():
    write("train.py", "import torch\ntorch.ones(2).sum(), torch.npu.is_available()")
    result = check("--strict", "train.py")
    assert result.exit_code == 1
    assert "transfer_to_npu" in result.output.lstrip().splitlines()[0]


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


def launcher(name, text):
    write(name, text)
    os.chmod(name, 0o755)


@pytest.mark.parametrize(
    "words",
    [["./run.sh"], ["run.sh"], ["bin/go"], [sys.executable, "t.py"], ["./tool"], ["package"]],
)
def test_launchers_and_scripts_by_path(words):
    python = "open('ran', 'w').close()"
    write("t.py", python)
    write("package/__main__.py", python)
    launcher("tool", f"#!/no/such/python\n{python}")
    launcher("run.sh", "#!/bin/sh\n: > ran")
    launcher("bin/go", "#!/bin/sh\n: > ran")
    assert (check(*words).exit_code, os.path.exists("ran")) == (0, True)


def test_a_launcher_that_cannot_start_says_why():
    launcher("run.sh", "#!/bin/sh\r\ntrue\r\n")
    result = check("./run.sh")
    assert result.exit_code == 2
    assert "run.sh cannot be started" in result.output


@pytest.mark.parametrize("first", ["", "trap '' TERM"], ids=["obedient", "deaf"])
def test_sigterm_stops_every_process_and_still_reports(first, monkeypatch):
    monkeypatch.setattr(program, "_SECONDS_TO_STOP", 0.2)
    launcher("run.sh", f"#!/bin/sh\n{first}\nsleep 60 &\necho $! > pid\nkill $PPID\nwait")
    result = check("--soc=910A,910B3", "--json=report.json", "./run.sh")
    assert result.exit_code == 2
    assert "stopped by SIGTERM" in result.output
    assert read_json("report.json")["errors"][1] == "Not checked: Ascend910B3."
    pid = int(Path("pid").read_text())
    assert not (psutil.pid_exists(pid) and program._lives(psutil.Process(pid)))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--soc", "H100"], "'H100' is not one of Ascend910A"),
        (["missing.py"], "'missing.py' is not an option, a script or a command"),
        (["--html", "no/folder.html"], "No such file or directory"),
        (["--html", ".git"], "Is a directory"),
        (["--json", "a", "--sarif", "./a"], "--json and --sarif both name a"),
        (["--json", "-", "--html", "-"], "--json and --html both name -"),
        (["--ignore", "bfloat61"], "no rule 'bfloat61'. Did you mean bfloat16"),
        (["--fail-on", "all"], "'all' is not one of refused, differs, unverified"),
        (["--update-baseline"], "needs --baseline"),
        (["--baseline", "none.json"], "none.json cannot be read"),
        (["--json", "t.py"], "t.py is not a report"),
        (["--html", "data.json"], "data.json is not a report"),
        (["--sarif", "weights.pt"], "weights.pt is not a report"),
        (["--baseline", "t.py", "--update-baseline"], "t.py is not valid JSON"),
        (["--baseline", "data.json", "--update-baseline"], "data.json is not a baseline"),
    ],
)
def test_wrong_arguments_are_refused_before_anything_runs(arguments, message):
    files = {
        "t.py": b"open('ran', 'w')",
        "data.json": b'{"format_version": 1, "findings": []}',
        "weights.pt": b"\x80\xff\x00",
    }
    for name, content in files.items():
        Path(name).write_bytes(content)
    result = check(*arguments, "t.py")
    assert result.exit_code == 2
    assert message in result.output
    assert {path.name: path.read_bytes() for path in Path().iterdir() if path.is_file()} == files


def test_our_reports_and_empty_files_are_replaced():
    write("t.py", "")
    write("a", "")
    for a, b, c in ("abc", "bca"):
        assert check("--json", a, "--html", b, "--sarif", c, "t.py").exit_code == 0
    assert (read_json("b")["format_version"], read_json("a")["version"]) == (1, "2.1.0")


def test_what_the_program_wrote_is_not_replaced():
    write("t.py", "open('out.json', 'w').write('results')")
    result = check("--json", "out.json", "t.py")
    assert (result.exit_code, Path("out.json").read_text()) == (2, "results")
    assert "out.json is not a report" in result.output
