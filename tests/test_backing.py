import ast
from pathlib import Path

import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensorMode

import torch_npu
from torch_npu._backing import Cpu, Cuda, backing, backing_of

PACKAGE = Path(torch_npu.__file__).parent
MAY_ASK = (
    *("_backing/", "_kernels/"),
    *("_runtime/settings.py", "contrib/transfer_to_npu.py"),  # they read "cuda" from the user
    "_runtime/torch_versions.py",  # it supplies what a newer torch.accelerator does itself
)


def questions(source):
    """The lines that depend on which backing there is. A table's `backing="cuda"` does not."""
    nodes = list(ast.walk(ast.parse(source)))
    rows = [node.value for node in nodes if isinstance(node, ast.keyword) and node.arg == "backing"]

    def asks(node):
        match node:
            case ast.Attribute(attr="is_cuda") | ast.Attribute(ast.Name("torch"), "cuda"):
                return True
            case ast.Constant("cuda") | ast.Name("Cpu" | "Cuda"):
                return node not in rows
            case ast.Compare(ast.Attribute(ast.Call(ast.Name("backing" | "backing_of")), "type")):
                return True
        return False

    return sorted({node.lineno for node in nodes if asks(node)})


def test_the_search_finds_each_way_to_ask():
    asking = ["x.is_cuda", "torch.cuda.init()", "kind == 'cuda'", "backing().type != 'cpu'"]
    others = ["override(backing='cuda')", "print(backing().type)"]
    assert questions("\n".join(asking + others)) == [1, 2, 3, 4]


def test_no_other_code_asks_which_backing_it_is_on():
    files = {path.relative_to(PACKAGE).as_posix(): path for path in PACKAGE.rglob("*.py")}
    found = [
        f"{name}:{line}"
        for name, path in files.items()
        if not name.startswith(MAY_ASK)
        for line in questions(path.read_text())
    ]
    assert found == []


def test_a_tensor_is_served_by_its_own_device_or_else_by_the_chosen_backing():
    assert isinstance(backing_of(torch.ones(1)), Cpu)
    assert backing_of(torch.ones(1, device="npu")) is backing()
    assert backing_of(torch.ones(1, device="meta")) is backing()
    with FakeTensorMode():
        assert isinstance(backing_of(torch.empty(1, device="cuda")), Cuda)


@pytest.mark.parametrize("kind", [Cpu, Cuda])
def test_integer_products_are_exact(kind):
    generator = torch.Generator().manual_seed(0)
    left, right = torch.randint(-128, 128, (2, 13, 1001), generator=generator, dtype=torch.int8)
    expected = left.long() @ right.long().T
    assert torch.equal(kind().integer_matmul(left, right.T).long(), expected)
    if kind is Cpu or torch.cpu._is_vnni_supported():  # here CUDA's padding feeds the CPU's kernel
        assert torch.equal(kind().int8_mm(left, right.T), expected.int())
