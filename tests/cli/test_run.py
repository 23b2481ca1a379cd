import json
import os
import subprocess
import sys

import psutil
import pytest
from click.testing import CliRunner

from _torch_npu_entry import ASCEND_HOME, check_variables, stand_in_variables
from tests.cli.support import write
from tests.support import cpu_backing_only
from torch_npu._chip import CHIPS
from torch_npu._runtime.settings import Settings
from torch_npu.cli import cli

TORCH_NPU = [sys.executable, "-c", "from _torch_npu_entry import main; main()"]


def npu_smi(*words):
    return CliRunner().invoke(cli, ["npu-smi", *words], catch_exceptions=False)


def fields(*words):
    lines = npu_smi("info", *words).stdout.splitlines()
    return dict(map(str.strip, line.split(":")) for line in lines)


@cpu_backing_only
def test_a_program_gets_the_stand_ins_its_arguments_and_its_status():
    write(
        "program.py",
        """
        import json, subprocess, sys
        import acl, torch
        source, copy = torch.arange(4.0).npu(), torch.zeros(4)
        acl.rt.memcpy(copy.data_ptr(), 16, source.data_ptr(), 12, 2)
        table = subprocess.check_output(["npu-smi", "info", "-m"], text=True).splitlines()
        ids = [row.split()[0] for row in table[1:]]
        capacity = torch.npu.get_device_properties().total_memory
        print(json.dumps([sys.argv[1:], copy.tolist(), ids, capacity, *torch.npu.mem_get_info()]))
        sys.exit(7)
        """,
    )
    done = subprocess.run(
        [*TORCH_NPU, "run", "program.py", "--help", "a b"],
        env={**os.environ, "ASCEND_RT_VISIBLE_DEVICES": "3,5"},
        capture_output=True,
    )
    assert done.returncode == 7, done.stderr
    arguments, copy, ids, capacity, free, total = json.loads(done.stdout)
    assert (arguments, copy, ids) == (["--help", "a b"], [0, 1, 2, 0], ["3", "5"])
    assert capacity == 64 * 2**30
    assert free + 16 == total <= psutil.virtual_memory().total // 4


def test_a_missing_program_is_named():
    done = CliRunner().invoke(cli, ["run", "trian.py"])
    assert done.exit_code == 2
    assert "'trian.py' is not" in done.output


def test_env_survives_a_shell_and_a_second_use(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", "/it's $(here)")
    script = CliRunner().invoke(cli, ["env"]).stdout + 'printf %s "$PYTHONPATH"'
    path = subprocess.check_output(["sh", "-c", script], text=True)
    assert path == f"{ASCEND_HOME}/python:/it's $(here)"
    monkeypatch.setenv("PYTHONPATH", path)
    assert stand_in_variables()["PYTHONPATH"] == path


def test_check_includes_the_stand_ins():
    assert stand_in_variables().items() <= check_variables("folder").items()


def test_deepspeeds_libraries_link():
    write("main.cpp", "int main() {}")
    subprocess.run(
        ["c++", "main.cpp", f"-L{ASCEND_HOME}/lib64", "-lascendcl", "-ltorch_npu"], check=True
    )


def test_what_a_module_lacks_is_named(monkeypatch):
    with pytest.raises(ModuleNotFoundError):
        import acl
    monkeypatch.syspath_prepend(ASCEND_HOME / "python")
    try:
        import acl
        from fla_npu.ops.ascendc import recurrent_kda
    finally:
        for name in [name for name in sys.modules if name.split(".")[0] in ("acl", "fla_npu")]:
            del sys.modules[name]
    with pytest.raises(AttributeError, match=r"acl\.rt\.get_context needs CANN.*stand-in"):
        acl.rt.get_context()
    with pytest.raises(NotImplementedError, match=r"recurrent_kda needs CANN.*stand-in"):
        recurrent_kda()


def test_npu_smi_says_what_it_is_and_gives_the_capacity(configure):
    configure(TORCH_NPU_MEMORY="3 GB")
    table = npu_smi("info").stdout
    assert "stand-in" in table
    assert [cell.strip() for cell in table.splitlines()[1].split("|")[2:5]] == [
        "910B3",
        "OK",
        "3072",
    ]
    assert fields("-i", "0", "-t", "health") == {"NPU ID": "0", "Health": "OK"}


@pytest.mark.parametrize("chip", [chip.name for chip in CHIPS])
def test_the_board_gives_the_chips_name(chip, configure):
    configure(TORCH_NPU_SOC=chip)
    board = fields("-t", "board", "-i", "1", "-c", "0")
    if "NPU Name" in board:
        assert f"{board['Chip Name']}_{board['NPU Name']}" == chip
    else:
        assert board["Chip Type"] + board["Chip Name"] == chip


@pytest.mark.parametrize(
    ("query", "named"),
    [("info -t power", "-t power"), ("set -t ecc", "set -t ecc"), ("info -i 99", "card 99")],
)
def test_npu_smi_refuses_by_name(query, named):
    done = npu_smi(*query.split())
    assert done.exit_code == 1
    assert named in done.stderr
    assert "stand-in" in done.stderr


@pytest.mark.parametrize(("text", "mib"), [("8GiB", 8192), (" 1.5 gb ", 1536), ("512M", 512)])
def test_sizes_as_people_type_them(text, mib):
    assert Settings.parse({"TORCH_NPU_MEMORY": text}).memory == mib * 2**20


@pytest.mark.parametrize("text", ["8", "0G", "-1G", "1,5G", "lots", "999999999T"])
def test_what_is_not_a_size_is_refused(text):
    with pytest.raises(ValueError, match=r"TORCH_NPU_MEMORY=.* such as 8GiB"):
        Settings.parse({"TORCH_NPU_MEMORY": text})
