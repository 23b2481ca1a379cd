"""The manual's samples run, its links lead somewhere, and its generated page is current."""

import re
import runpy
from pathlib import Path

import pytest

from tests.support import run_python

ROOT = Path(__file__).parent.parent
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])


def samples_in(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(), re.S | re.M)


@pytest.mark.parametrize("page", [p for p in PAGES if samples_in(p)], ids=lambda page: page.name)
def test_samples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for index, sample in enumerate(samples_in(page)):
        Path(f"sample{index}.py").write_text(sample)
        run_python(f"import runpy; runpy.run_path('sample{index}.py', run_name='__main__')")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


@pytest.mark.parametrize(
    ("tool", "name"), [("operator_table", "operators"), ("rule_table", "rules")]
)
def test_a_generated_page_is_current(tool, name):
    page = runpy.run_path(str(ROOT / f"tools/{tool}.py"))["page"]()
    assert (ROOT / f"docs/{name}.md").read_text() == page + "\n", "run `make generate`"
