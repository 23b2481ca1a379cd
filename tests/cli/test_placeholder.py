import subprocess
import sys
import zipfile

from click.testing import CliRunner

from torch_npu.cli import cli


def test_pip_takes_it_for_torch_npu_and_info_does_not(tmp_path, monkeypatch):
    with monkeypatch.context() as patched:
        patched.setenv("XDG_CACHE_HOME", str(tmp_path))
        wheel = CliRunner().invoke(cli, "placeholder 2.7.1.post2").output.strip()
    with zipfile.ZipFile("port-1-py3-none-any.whl", "w") as port:
        needs = (
            "Metadata-Version: 2.1\nName: port\nVersion: 1\nRequires-Dist: torch_npu==2.7.1.post2"
        )
        port.writestr("port-1.dist-info/METADATA", needs)
        port.writestr("port-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true")
        port.writestr("port-1.dist-info/RECORD", "")
    pip = [sys.executable, "-m", "pip", "--isolated", "install", "--no-index", "--target=site"]
    subprocess.run([*pip, port.filename, wheel], check=True)

    installed = sorted(path.name for path in (tmp_path / "site").iterdir())
    assert installed == ["port-1.dist-info", "torch_npu-2.7.1.post2.dist-info"]
    monkeypatch.syspath_prepend(tmp_path / "site")
    assert "package   torch-npu-anywhere" in CliRunner().invoke(cli, "info").output


def test_a_wrong_version_is_named():
    done = CliRunner().invoke(cli, "placeholder ../2.13")
    assert done.exit_code == 2
    assert "'../2.13' is not a version" in done.output
