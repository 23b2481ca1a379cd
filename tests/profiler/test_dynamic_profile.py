import csv
import json

import pytest
import torch

from torch_npu.profiler import dynamic_profile


@pytest.fixture
def edit(tmp_path, monkeypatch):
    monkeypatch.setattr(dynamic_profile, "_watcher", dynamic_profile._Watcher())
    dynamic_profile.init(str(tmp_path))
    path = tmp_path / "profiler_config.json"
    template = json.loads(path.read_text()) | {"prof_dir": str(tmp_path), "record_shapes": True}
    return lambda **changes: path.write_text(json.dumps(template | changes), encoding="utf-8-sig")


def sizes_profiled(folder, sizes=range(1, 8)):
    for size in sizes:
        torch.ones(size, device="npu").sin()
        dynamic_profile.step()
    tables = folder.glob("*_ascend_pt/ASCEND_PROFILER_OUTPUT/operator_details.csv")
    rows = [row for table in tables for row in csv.DictReader(table.read_text().splitlines())]
    return sorted(int(row["Input Shapes"]) for row in rows if row["Name"] == "aten::sin")


@pytest.mark.parametrize(
    ("changes", "sizes"),
    [
        ({}, []),
        ({"start_step": 2, "warmup": 1, "active": 2}, [4, 5]),
        ({"start_step": -1, "metadata": {"run": 1}}, [2]),
        ({"start_step": -1, "is_rank": True, "rank_list": [1]}, []),
    ],
)
def test_an_edit_profiles_the_steps_that_it_names_once(edit, tmp_path, changes, sizes):
    edit(**changes)
    assert sizes_profiled(tmp_path) == sizes


def test_start_begins_at_once(edit, tmp_path):
    edit(active=2)
    dynamic_profile.start()
    assert sizes_profiled(tmp_path) == [1, 2]


@pytest.mark.parametrize(
    ("changes", "cause"), [({"active": 0}, "active must be"), ({"start_step": 3}, "has passed")]
)
def test_a_mistake_warns_and_the_run_goes_on(edit, tmp_path, changes, cause):
    dynamic_profile.set_state({"cur_step": 10})
    edit(**changes)
    with pytest.warns(UserWarning, match=cause):
        assert sizes_profiled(tmp_path) == []
