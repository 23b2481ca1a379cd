"""What passes: levels, ignores, settings and baselines."""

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

pytestmark = pytest.mark.usefixtures("in_this_process")

BASELINE = "--baseline=known.json"
UPDATE = (BASELINE, "--update-baseline")


@pytest.mark.parametrize(
    ("options", "statuses"),
    [
        ([], [1, 0, 0]),
        (["--fail-on= Differs"], [1, 1, 0]),
        (["--fail-on=unverified"], [1, 1, 1]),
        (["--strict"], [1, 1, 1]),
    ],
)
def test_levels(options, statuses):
    for line, status in zip((REFUSED, DIFFERS, UNVERIFIED), statuses, strict=True):
        script(line)
        assert check_910a(*options).exit_code == status, line


def test_a_failed_program_outranks_its_findings():
    script(REFUSED, "raise SystemExit(1)")
    assert check_910a().exit_code == 2


def test_running_out_of_memory_is_a_refusal_at_its_line():
    script("try: x.new_empty(2**36)", "except torch.OutOfMemoryError: pass")
    assert check_910a("--json=r").exit_code == 1
    assert [(f["rule"], f["line"]) for f in read_json("r")["findings"]] == [("out-of-memory", 3)]


@pytest.mark.parametrize(
    "lines",
    [
        "x.bfloat16()  # torch-npu: ignore[bfloat16]",
        "x.bfloat16()  # noqa  #Torch_NPU:IGNORE [ float64-cast,BFloat16 ] since it is old",
        "x.to(\n        torch.bfloat16,\n    )  # torch-npu: ignore[bfloat16]",
        "# torch-npu: ignore[bfloat16]\n    x.bfloat16()",
    ],
)
def test_an_ignored_refusal_raises_so_that_its_fallback_is_taken(lines):
    script("try:", f"    {lines}", "except RuntimeError:", "    open('fallback', 'w').close()")
    result = check_910a()
    assert (result.exit_code, Path("fallback").exists()) == (0, True)
    assert "0 refused, 0 differs, 0 unverified, 1 ignored" in result.output


def test_an_ignored_refusal_follows_the_limits_variable(monkeypatch):
    monkeypatch.setenv("TORCH_NPU_LIMITS", "off")
    script(REFUSED)
    assert check_910a("--ignore=bfloat16").exit_code == 0


def test_a_comment_covers_its_own_rule_and_statement_only():
    comment = "# torch-npu: ignore[float64-cast]"
    script(f"{DIFFERS}, {REFUSED}  {comment}", DIFFERS, f"{DIFFERS}, '{comment}'")
    check_910a("--json=r")
    found = [(f["rule"], f["line"]) for f in read_json("r")["findings"]]
    assert found == [("bfloat16", 3), ("float64-cast", 4), ("float64-cast", 5)]


@pytest.mark.parametrize(
    ("comment", "message"), [("ignore[flaot64-cast]", "no rule 'flaot64-cast'"), ("ignore", "name")]
)
@pytest.mark.parametrize("file", ["train.py", "helper.py"])
def test_a_wrong_comment_is_an_error(file, comment, message):
    write("train.py", "import runpy; runpy.run_path('helper.py')")
    script(f"{DIFFERS}  # torch-npu: {comment}", name=file)
    result = check_910a()
    assert result.exit_code == 2
    assert f"{file}:3: " in result.output
    assert message in result.output


def test_settings_as_windows_saves_them_hold_in_a_subfolder(monkeypatch):
    write("pyproject.toml", '\ufeff[tool.torch_npu]\r\nignore = [" Float64-Cast"]\r\nStrict = true')
    script(DIFFERS, UNVERIFIED, name="src/train.py")
    monkeypatch.chdir("src")
    result = check_910a()
    assert result.exit_code == 1
    assert "src/train.py:4" in result.output
    assert check_910a("--fail-on=differs").exit_code == 0
    assert check_910a("--ignore=COMPUTE-RANK").exit_code == 0


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("ignore = [", "cannot be read"),
        ("ignore = ['nothing']", "no rule 'nothing'"),
        ("ignore = [1]", "ignore must be a list of rule ids"),
        ("ignores = []", "has no 'ignores'"),
        ("fail-on = 'error'", "'error' is not one of"),
        ("strict = 'no'", "strict must be true or false"),
    ],
)
def test_a_damaged_setting_is_named(text, message):
    write("pyproject.toml", f"[tool.torch-npu]\n{text}")
    result = check_910a()
    assert result.exit_code == 2
    assert "pyproject.toml" in result.output
    assert message in result.output


def test_a_baseline_survives_moves_sizes_and_formatting():
    script("x.to(torch.bfloat16)", DIFFERS)
    assert check_910a(*UPDATE).exit_code == 0
    script("x = x[:3]", DIFFERS, "if True:", "    x.to(  # why", "torch.bfloat16,", ")")
    result = check_910a(BASELINE, "--fail-on=differs")
    assert result.exit_code == 0
    assert "0 refused, 0 differs, 0 unverified, 2 in the baseline" in result.output


@pytest.mark.parametrize("added", [REFUSED, "(x + 1).bfloat16()"], ids=["a copy", "another"])
def test_only_a_new_finding_fails(added):
    script(REFUSED)
    check_910a(*UPDATE)
    script(REFUSED, added)
    result = check_910a(BASELINE)
    assert result.exit_code == 1
    assert ("train.py:3" in result.output, "train.py:4" in result.output) == (False, True)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_baseline_as_windows_saves_it(encoding):
    write("pyproject.toml", "[tool.torch-npu]\nbaseline = 'known.json'")
    script(REFUSED, DIFFERS)
    check_910a("--update-baseline")
    text = Path("known.json").read_text().replace('"bfloat16"', '"BFLOAT16"')
    Path("known.json").write_text(text, encoding=encoding, newline="\r\n")
    script(REFUSED)
    result = check_910a()
    assert result.exit_code == 0
    assert "1 of the baseline's findings did not occur" in result.output


def test_a_failed_run_leaves_the_baseline_alone():
    script(REFUSED)
    check_910a(*UPDATE)
    before = read_json("known.json")
    script("raise SystemExit(1)")
    assert (check_910a(*UPDATE).exit_code, read_json("known.json")) == (2, before)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"torch_npu_baseline": 2}, "has version 2"),
        ({"findings": None}, "no list"),
        ({"findings": [{"rule": "bfloat16"}]}, "finding 1 needs"),
        ({"findings": [{"rule": "gone", "path": "a.py", "code": ""}]}, "no rule 'gone'"),
    ],
)
def test_a_damaged_baseline_is_named(change, message):
    write("known.json", json.dumps({"torch_npu_baseline": 1, "findings": []} | change))
    result = check(BASELINE, "train.py")
    assert result.exit_code == 2
    assert "known.json" in result.output
    assert message in result.output
