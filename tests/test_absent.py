"""What has no meaning without a chip says so."""

import importlib
import pkgutil
import re

import pytest

from torch_npu._runtime.absent import MODULES, NAMES


@pytest.mark.parametrize(("module", "reason"), MODULES.items(), ids=MODULES)
def test_a_module_raises_however_it_is_imported(module, reason):
    package, _, name = f"torch_npu.{module}".rpartition(".")
    for statement in (f"import {package}.{name}.part", f"from {package} import {name}"):
        with pytest.raises(ModuleNotFoundError, match=re.escape(reason)):
            exec(statement)


@pytest.mark.parametrize(("modules", "names", "reason"), NAMES, ids=[row[1][:30] for row in NAMES])
def test_a_name_exists_and_raises_when_called(modules, names, reason):
    for module in modules.split():
        for name in names.split():
            found = pkgutil.resolve_name(f"torch_npu.{module}:{name}")
            with pytest.raises(NotImplementedError, match=f"{name} is not.*{re.escape(reason)}"):
                found(1, option=2)


def test_other_packages_are_left_alone():
    with pytest.raises(ModuleNotFoundError, match="No module named"):
        importlib.import_module("torch.utils.profiler")
