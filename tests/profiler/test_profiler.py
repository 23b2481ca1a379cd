import csv
import json

import pytest
import torch

import torch_npu
from tests.support import BACKING
from torch_npu import profiler


def table(folder, name):
    with (folder / "ASCEND_PROFILER_OUTPUT" / name).open(newline="") as file:
        return list(csv.DictReader(file))


def names_in(**config):
    with profiler.profile(experimental_config=profiler._ExperimentalConfig(**config)) as run:
        torch_npu.npu.mstx.mark("a mark")
        torch_npu.npu.mstx.mstx_range("decorated", domain="mine")(lambda: None)()
        assert [torch_npu.npu.mstx.range_push("pushed"), torch_npu.npu.mstx.range_pop()] == [0, 0]
    return {event.name for event in run.events()} & {"a mark", "decorated", "pushed"}


def test_writes_upstreams_layout_for_the_scheduled_steps(tmp_path):
    x = torch.ones(8, 4, device="npu:1")
    with profiler.profile(
        activities=[profiler.ProfilerActivity.CPU, profiler.ProfilerActivity.NPU],
        schedule=profiler.schedule(1, 2, warmup=1, repeat=1),
        on_trace_ready=profiler.tensorboard_trace_handler(str(tmp_path), "worker"),
        record_shapes=True,
        experimental_config=profiler._ExperimentalConfig(
            profiler_level=profiler.ProfilerLevel.Level1, mstx=True
        ),
    ) as run:
        for _ in range(6):
            with torch_npu.npu.mstx.annotate("=1+1"):
                torch_npu.npu_swiglu(x @ x.T)
            torch.ones(2).cos()
            run.step()

    (folder,) = tmp_path.glob("worker_*_ascend_pt")
    kernels = table(folder, "kernel_details.csv")
    assert [(row["Step Id"], row["Name"]) for row in kernels] == [
        (step, name) for step in "23" for name in ("aten::mm", "npu::npu_swiglu")
    ]
    assert (kernels[0]["Device_id"], kernels[0]["Input Shapes"]) == ("1", "8,4;4,8")
    assert kernels[0]["Accelerator Core"] == BACKING.upper()

    operators = {row["Name"]: row for row in table(folder, "operator_details.csv")}
    last_step = sum(float(row["Duration(us)"]) for row in kernels[2:])
    assert float(operators["'=1+1"]["Device Total Duration(us)"]) == pytest.approx(
        last_step, abs=0.01
    )
    assert float(operators["aten::cos"]["Device Total Duration(us)"]) == 0

    trace = json.loads((folder / "ASCEND_PROFILER_OUTPUT/trace_view.json").read_text())
    assert "not on an Ascend chip" in trace["times"]
    assert any(event.get("name") == "npu:1 aten::mm" for event in trace["traceEvents"])


def test_mstx_ranges_follow_the_configuration():
    assert names_in() == set()
    assert names_in(mstx=True) == {"a mark", "decorated", "pushed"}
    assert names_in(mstx=True, mstx_domain_include=["mine"]) == {"decorated"}
    assert names_in(msprof_tx=True, mstx_domain_exclude=["mine"]) == {"a mark", "pushed"}


def test_what_cannot_be_written_is_said():
    with pytest.warns(UserWarning, match="ExportType.Db is not available"):
        profiler._ExperimentalConfig(export_type=profiler.ExportType.Db)
    with pytest.raises(ValueError, match="worker_name must not be a path"):
        profiler.tensorboard_trace_handler(worker_name="../up")
