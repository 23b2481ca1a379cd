import importlib.util
from pathlib import Path

from _torch_npu_entry import stand_in_variables
from tests.support import cpu_backing_only, run_python


@cpu_backing_only
def test_kernels_written_for_triton_ascend():
    cases = [str(file) for file in sorted(Path(__file__).parent.glob("*_cases.py"))]
    code = f"import pytest; raise SystemExit(pytest.main(['-q', *{cases!r}]))"
    done = run_python(code, check=False, **stand_in_variables())
    assert done.returncode == 0, done.stdout + done.stderr


def test_triton_is_left_alone_unless_asked():
    assert importlib.util.find_spec("triton.language.extra.cann") is None
