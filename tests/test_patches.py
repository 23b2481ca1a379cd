import runpy
import warnings
from pathlib import Path

import pytest
import torch

from torch_npu._patches import PATCHES

ROOT = Path(__file__).parents[1]


def test_the_manual_lists_every_patch():
    page = runpy.run_path(str(ROOT / "tools/patch_table.py"))["page"]()
    assert (ROOT / "docs/patches.md").read_text() == page + "\n"


def test_each_target_is_patched_once_and_has_a_reason():
    assert len({patch.target for patch in PATCHES}) == len(PATCHES)
    assert [patch.target for patch in PATCHES if not patch.declaration.__doc__] == []


def test_printing_and_comparing_are_not_judged():
    values = torch.arange(2.0**9).view([2] * 9) / 3  # one dimension more than a chip computes on
    tensor = values.npu()
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert "0.3333" in repr(tensor)
        torch.testing.assert_close(tensor, values.npu())
        with pytest.raises(AssertionError, match="Mismatched elements: 511 / 512"):
            torch.testing.assert_close(tensor, (2 * values).npu())


def test_dynamo_does_not_compile_a_patch():
    def show(x):
        return repr(x + 1)

    torch._dynamo.reset()
    torch.compile(show, backend="eager")(torch.ones(2))
    seen = [reference() for reference in torch._dynamo.convert_frame.input_codes.seen]
    files = {Path(code.co_filename) for code in seen if code}
    assert Path(__file__) in files
    assert [file for file in files if file.parent.name == "_patches"] == []
