import subprocess
import sys
from pathlib import Path

from tests.support import printed


def test_a_cuda_script_trains_on_npu(tmp_path):
    script = Path(__file__).with_name("cuda_resnet.py")
    done = subprocess.run(
        [sys.executable, script, tmp_path / "store"], capture_output=True, text=True
    )
    assert printed(done) == ["trained"], done.stderr
