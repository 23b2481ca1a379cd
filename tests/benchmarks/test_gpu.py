import pytest
from click.testing import CliRunner

from benchmarks import gpu
from tests.support import cpu_backing_only


def test_each_figure_is_against_the_fastest_peer_and_has_its_target():
    image, gelu = ("large", "norm, one image", "forward"), ("large", "gelu", "both")
    ours = {image: {"npu": 2.0, "copy": 1.5}, gelu: {"npu": 1.0, "copy": 0.5}}
    peers = {image: {"eager": 9.0, "Liger": 1.0}, gelu: {"eager": 8.0, "compiled": 9.0}}
    found = [(f.against.split(":")[0], f.value, f.target) for f in gpu.figures(ours, peers)]
    assert found == [
        ("Liger", 0.5, 0.97),
        ("copy bandwidth", 0.75, 0.7),
        ("eager", 8.0, 0.97),
        ("fastest peers", pytest.approx(2.0), 1.2),
    ]


@cpu_backing_only
def test_a_rehearsal_runs_both_processes():
    result = CliRunner().invoke(gpu.command, ["--rehearse", "-k", "npu_swiglu"])
    assert result.exit_code == 0, result.output
    assert result.output.count("| npu_swiglu") == 4
