from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from click.testing import CliRunner

from tests.support import cpu_backing_only, run_python
from tests.tuning.helpers import convolve, dumped_calls
from torch_npu._runtime.settings import settings
from torch_npu._tuning import bank, tuner
from torch_npu._tuning.bank import Bank
from torch_npu._tuning.routes import Route
from torch_npu.cli import cli

pytestmark = cpu_backing_only

ONEDNN = Route("onednn", False, torch.get_num_threads())


@pytest.fixture
def calls(tmp_path):
    return dumped_calls(tmp_path / "dumps", lambda: [convolve(width) for width in range(1, 5)])


@pytest.fixture
def stored(tmp_path, monkeypatch):
    """The bank that TUNE_BANK_PATH names."""
    monkeypatch.setenv("TUNE_BANK_PATH", str(tmp_path / "bank"))
    settings.cache_clear()
    yield Bank(tmp_path / "bank")
    settings.cache_clear()


@pytest.fixture
def aoe(tmp_path, stored, monkeypatch):
    """The command, on a machine where oneDNN is twice as fast as anything else."""
    monkeypatch.setattr(tuner._Trial, "_time", lambda self, route: 1.0 if route == ONEDNN else 2.0)
    flags = ["aoe", "--job_type=2", f"--model_path={tmp_path / 'dumps'}"]
    return lambda *more: CliRunner().invoke(cli, [*flags, *more], env={"COLUMNS": "120"})


def test_a_later_run_uses_the_bank_with_no_code_change(calls, stored):
    for call in calls:
        stored.store(call, ONEDNN)
    run_python(
        f"""
        import torch
        from tests.tuning.helpers import convolve, operators_run_by
        torch.set_num_threads({ONEDNN.threads})
        assert "aten::mkldnn_convolution" in operators_run_by(convolve)
        """
    )


def test_tuners_at_once_lose_nothing(calls, tmp_path):
    many = [call._replace(threads=threads) for call in calls for threads in range(1, 6)]
    route = ONEDNN._replace(threads=1)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda call: Bank(tmp_path).store(call, route), many))
    assert Bank(tmp_path).load() == dict.fromkeys(many, route)


def test_a_route_that_no_longer_wins_is_removed(calls, stored):
    stored.store(calls[0], ONEDNN)
    stored.store(calls[1], ONEDNN)
    stored.store(calls[0], None)
    assert stored.load() == {calls[1]: ONEDNN}


def test_another_torch_has_its_own_bank(calls, stored, monkeypatch):
    stored.store(calls[0], ONEDNN)
    monkeypatch.setattr(torch, "__version__", "3.0.0")
    assert Bank(stored.path.parent).load() == {}


@pytest.mark.parametrize(
    ("old", "new", "reason"),
    [
        ("}", "", "not valid JSON"),
        ('"onednn"', '"os.system"', "does not exist"),
        ("aten::_convolution", "aten::from_file", "not one that is tuned"),
        ('"hardware": "', '"hardware": "other ', "another machine"),
        ('"routes"', '"roads"', "no table of routes"),
    ],
)
def test_a_damaged_bank_warns_and_is_set_aside(calls, stored, old, new, reason):
    stored.store(calls[0], ONEDNN)
    damaged = stored.path.read_text().replace(old, new, 1)
    stored.path.write_text(damaged)
    with pytest.warns(UserWarning, match=f"ignores the tuning bank .*{reason}"):
        bank.activate()
    stored.store(calls[1], ONEDNN)
    assert stored.load() == {calls[1]: ONEDNN}
    assert stored.path.with_suffix(".damaged").read_text() == damaged


def test_the_command_fills_the_bank_and_names_what_it_skips(calls, stored, aoe, tmp_path):
    (tmp_path / "dumps" / "graph.pbtxt").write_text("node {}")
    done = aoe()
    assert done.exit_code == 0, done.output
    assert "graph.pbtxt: it is not valid JSON" in done.output
    row = next(line for line in done.output.splitlines() if "1x4x6x6" in line)
    assert row.split()[-4:] == ["2000.000", "1000.000", "2.00", "onednn"]
    assert stored.load() == dict.fromkeys(calls, ONEDNN)


def test_an_interrupted_command_keeps_what_it_finished(calls, stored, aoe, monkeypatch):
    run = tuner._Trial.run

    def interrupt_the_third(trial):
        if trial.call == calls[2]:
            raise KeyboardInterrupt
        return run(trial)

    monkeypatch.setattr(tuner._Trial, "run", interrupt_the_third)
    done = aoe()
    assert done.exit_code == 1 and "2 of 2 calls" in done.output
    assert stored.load() == dict.fromkeys(calls[:2], ONEDNN)


def test_the_command_explains_what_it_cannot_do(calls, stored, aoe, tmp_path):
    assert "only 2, operator tuning" in aoe("--job_type=1").output
    assert "invalid device npu:9" in aoe("--device=9").output
    assert "has no dump of a convolution" in aoe(f"--model_path={tmp_path}").output
    stored.path.parent.touch()
    assert "Set TUNE_BANK_PATH" in aoe().output
