from click.testing import CliRunner

from tests.support import BACKING, run_python
from torch_npu.cli import cli


def test_build_then_info():
    assert "libraries are ready" in CliRunner().invoke(cli, "build").output
    result = CliRunner().invoke(cli, "info")
    rows = dict(line.split(maxsplit=1) for line in result.output.splitlines())
    assert result.exit_code == 0
    assert rows["chip"].startswith("Ascend910B3, 64 GiB")
    assert rows["backing"] == f"{BACKING}, 2 npu device(s)"
    built, _, total, _ = rows["compiled"].split()
    assert built == total


def test_info_reports_every_problem_where_the_device_cannot_start(tmp_path):
    code = "import sys, _torch_npu_entry; sys.argv[1:] = ['info']; _torch_npu_entry.main()"
    done = run_python(code, check=False, CXX="no-such-c++", XDG_CACHE_HOME=str(tmp_path))
    assert done.returncode == 1
    assert "chip      Ascend910B3" in done.stdout
    assert "compiler  problem: CXX names 'no-such-c++'" in done.stdout


def test_a_wrong_setting_is_a_message_and_not_a_traceback():
    code = "import sys, _torch_npu_entry; sys.argv[1:] = ['info']; _torch_npu_entry.main()"
    done = run_python(code, check=False, TORCH_NPU_SOC="H100")
    assert done.returncode == 1
    assert done.stderr.startswith("Error: TORCH_NPU_SOC='H100' is not one of")


def test_info_notices_upstreams_distribution(tmp_path, monkeypatch):
    (tmp_path / "torch_npu-2.13.0.dist-info").mkdir()
    (tmp_path / "torch_npu-2.13.0.dist-info/METADATA").write_text("Name: torch_npu\n")
    monkeypatch.syspath_prepend(tmp_path)
    result = CliRunner().invoke(cli, "info")
    assert result.exit_code == 1
    assert "Huawei's torch-npu is installed too" in result.output
