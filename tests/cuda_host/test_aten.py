import json

import pytest
import torch

from tests.cuda_host import layers
from tests.cuda_host.calls import Cost, logged
from tests.cuda_host.samples import empty
from tests.support import run_python


def test_layers_launch_what_they_do_on_native_cuda():
    code = f"import runpy; runpy.run_module('{layers.__name__}', run_name='__main__')"
    native = json.loads(run_python(code, TORCH_NPU_BACKING="off").stdout)
    assert all(native.values())
    ours = layers.requests("npu")
    assert {name: ours[name] for name in ours if ours[name] != native[name]} == {}


@pytest.mark.parametrize("index", ["[rows]", "[whole]", "[:, columns]", "[..., columns]"])
def test_a_number_is_stored_under_a_mask_without_a_wait(index):
    shapes = {"rows": [4], "columns": [6], "whole": [4, 6]}
    names = {name: empty(*shape, dtype=torch.bool) for name, shape in shapes.items()}
    x = empty(4, 6)
    with logged() as log:
        exec(f"x{index} = 1.0", {"x": x, **names})
    assert log.cost == Cost(launches=2)  # the number's tensor, and the store


def test_a_mask_of_the_wrong_shape_is_refused():
    with pytest.raises(IndexError, match="shape of the mask"):
        empty(4, 6)[empty(1, 6, dtype=torch.bool)] = 1.0


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
@pytest.mark.parametrize(
    "function",
    # Without bounds, histc would read them from a kernel that the stub does not run.
    [lambda x: x.histc(min=0, max=1), lambda x: x.igamma(x), lambda x: x.igammac(x)],
    ids=["histc", "igamma", "igammac"],
)
def test_halves_are_widened_where_cuda_has_no_kernel(function, dtype):
    x = torch.empty(8, dtype=dtype, device="cuda")
    with pytest.raises(RuntimeError, match=r"not implemented for|not supported"):
        function(x)
    assert function(torch.zeros(8, dtype=dtype).npu()).dtype == dtype
