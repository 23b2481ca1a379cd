"""A program written against release 0.1.0 finds all that it names. `write.py` made the lists."""

import importlib.util
import json
import pkgutil
from pathlib import Path

import pytest

import torch_npu
from tests.released import surface

FOLDER = Path(__file__).parent / "0.1.0"
INTERFACE = json.loads((FOLDER / "interface.json").read_text())
#: Paths that other projects import, and that `surface` does not walk.
OTHER_MODULES = ["_C", "_inductor", "contrib.transfer_to_npu", "op_plugin.atb._atb_ops"]


def accepts(new, old):
    """Whether each call that fitted the parameters `old` means the same under `new`."""
    positional = [[p.rstrip("=") for p in form if p[0] != "*"] for form in (old, new)]
    names = [{p.strip("*=") for p in form} for form in (old, new)]
    required = [{p.strip("*") for p in form if p[-1] != "="} for form in (old, new)]
    in_order = positional[1][: len(positional[0])] == positional[0]
    return in_order and names[0] <= names[1] and required[1] <= required[0]


@pytest.mark.parametrize(
    ("new", "holds"),
    [
        ("a,b=,*c=", True),
        ("a=,b=,c=,d=", True),
        ("b,a=,*c=", False),
        ("a,*b=,*c=", False),
        ("a,b,*c=", False),
        ("a,b=", False),
        ("a,b=,*c=,*d", False),
    ],
)
def test_what_counts_as_a_break(new, holds):
    assert accepts(new.split(","), ["a", "b=", "*c="]) == holds


def test_modules():
    modules = [*INTERFACE["modules"], *(f"torch_npu.{name}" for name in OTHER_MODULES)]
    assert [name for name in modules if not importlib.util.find_spec(name)] == []


def test_names_and_their_parameters():
    broken = []
    for line in (FOLDER / "names.txt").read_text().splitlines():
        name, *forms = line.split()
        try:
            now = surface.call_forms(pkgutil.resolve_name(name))
        except (AttributeError, ImportError):
            broken.append(f"{name} is gone")
            continue
        for form in forms:
            old = list(filter(None, form.strip("()").split(",")))
            if not any(accepts(new, old) for new in now):
                broken.append(f"{name}{form} is now {now}")
    assert not broken, "\n".join(broken)


def test_the_private_paths_in_pickles_lead_to_the_same_objects():
    for public, private in INTERFACE["pickled"].items():
        assert pkgutil.resolve_name(private) is pkgutil.resolve_name(public), public


def test_a_refusal_has_a_public_name_and_keeps_its_old_one():
    assert "ChipLimitError" in torch_npu.__all__
    assert pkgutil.resolve_name("torch_npu._limits:ChipLimitError") is torch_npu.ChipLimitError


def test_flags():
    for command, flags in INTERFACE["flags"].items():
        assert set(flags) <= set(surface.flags()[command])


def test_flags_of_the_pytest_plugin(pytestconfig):
    assert {"npu_soc", "npu_check"} <= vars(pytestconfig.option).keys()


def test_the_source_still_names_each_variable():
    """What each one does is tested with its subject."""
    source = "".join(p.read_text() for p in Path(torch_npu.__file__).parents[1].rglob("*.py"))
    assert [name for name in INTERFACE["variables"] if f'"{name}"' not in source] == []
