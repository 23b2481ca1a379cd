"""What each form of the report says."""

import json
from pathlib import Path

import pytest

from tests.cli.support import (
    DIFFERS,
    REFUSED,
    UNVERIFIED,
    check,
    check_910a,
    read_json,
    script,
    write,
)
from torch_npu._check.advice import advice_for
from torch_npu._check.report import Finding

pytestmark = pytest.mark.usefixtures("in_this_process")


def test_the_text_leads_with_the_gravest_and_folds_the_unverified():
    script(UNVERIFIED, DIFFERS, REFUSED)
    text = check_910a().output.lstrip()
    assert text.startswith("Ascend910A: 1 refused, 1 differs, ")
    assert text.index("train.py:5") < text.index("[bfloat16]") < text.index("train.py:4")
    assert "unverified. --show-all lists them" in text
    assert "train.py:3" not in text
    assert "train.py:3" in check_910a("--show-all").output
    assert "train.py:3" in check_910a("--strict").output


def test_several_chips():
    script(REFUSED, DIFFERS)
    result = check("--soc=910B3", "--soc=910a", "--soc=Ascend910A", "--json=r", "train.py")
    assert result.exit_code == 1
    table = """
            Ascend910B3  Ascend910A
train.py:3  -            refused
train.py:4  differs      differs
"""
    assert table in result.output
    report = read_json("r")
    (other,) = report["other_chips"]
    assert (report["chip"], len(report["findings"])) == ("Ascend910A", 2)
    assert (other["chip"], len(other["findings"])) == ("Ascend910B3", 1)


def test_a_finding_inside_torch_or_a_library_names_the_place():
    write("site-packages/shelf.py", "def cast(x):\n    return x.double()")
    script(
        "import os, runpy",
        "runpy.run_path(os.path.abspath('site-packages/shelf.py'))['cast'](x)",
        "weight = torch.ones(2).bfloat16().npu()",
        "torch.nn.init.zeros_(weight)",
    )
    text = check_910a().output
    assert "via:    shelf.py:2" in text
    assert "via:    torch/nn/init.py:" in text
    assert "inside shelf: apply the fix" in text
    assert "# torch-npu: ignore[float64-cast]" in text


@pytest.mark.parametrize(
    ("file", "via", "rule", "operator", "advice"),
    [
        ("a.py", "torch/optim/adam.py", "any", "aten::_foreach_add_.List", "foreach=False"),
        ("a.py", "torch/optim/adam.py", "any", "aten::add_.Tensor", "inside torch"),
        ("a.py", "transformers/masks.py", "bfloat16", "aten::mm", "in torch.float16"),
        ("/site-packages/server/main.py", "", "any", "aten::mm", "the settings of server"),
    ],
)
def test_advice_is_something_to_do_from_outside(file, via, rule, operator, advice):
    via = via and f"/site-packages/{via}:1"
    assert advice in advice_for(Finding(file, 1, via, "", "", "", "", False, 1, [], rule, operator))


def test_paths_and_code_stay_text():
    name = "<img src=x>\x1b[2J,%\n::error::.py"
    script(f"{REFUSED}, '</pre><script>alert(1)</script>'", name=name)
    text = check("--soc=910A,310P3", "--html=page", "--sarif=log", "--github", name).output
    page = Path("page").read_text()
    assert "&lt;script&gt;" in page
    assert not any(tag in page for tag in ("<script", "<img", "http"))
    assert "\x1b" not in text
    (annotation,) = (line for line in text.splitlines() if line.startswith("::"))
    assert annotation.startswith(r"::error file=<img src=x>\x1b[2J%2C%25\n%3A%3Aerror%3A%3A.py,")
    assert "%3Cimg%20src%3Dx%3E" in json.dumps(read_json("log"))


def test_sarif_and_annotations_count_paths_from_the_checkout(monkeypatch):
    write("part/pyproject.toml", "")
    monkeypatch.chdir("part")
    script(DIFFERS)
    check_910a("--baseline=known", "--update-baseline")
    script(DIFFERS, REFUSED, "x.double()[0]  # torch-npu: ignore[float64-cast]")
    text = check_910a("--baseline=known", "--sarif=log", "--github").output
    assert "\ntrain.py:4: " in text
    (annotation,) = (line for line in text.splitlines() if line.startswith("::"))
    assert annotation.startswith("::error file=part/train.py,line=4,title=bfloat16 on Ascend910A::")
    (run,) = read_json("log")["runs"]
    results = [(r["ruleId"], r["level"], r["baselineState"]) for r in run["results"]]
    assert results == [("bfloat16", "error", "new"), ("float64-cast", "warning", "unchanged")]
    assert [rule["id"] for rule in run["tool"]["driver"]["rules"]] == ["bfloat16", "float64-cast"]
    place = run["results"][0]["locations"][0]["physicalLocation"]
    assert (place["artifactLocation"]["uri"], place["region"]) == (
        "part/train.py",
        {"startLine": 4},
    )
