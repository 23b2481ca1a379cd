import pytest
import torch

from tests.support import FLOAT_DTYPES, cpu_backing_only
from tests.tuning.helpers import convolve, dumped_calls, operators_run_by
from torch_npu._tuning import online, routes, tuner
from torch_npu._tuning.calls import CONVOLUTIONS, PRODUCTS
from torch_npu._tuning.routes import Route, routes_for, take_route

pytestmark = cpu_backing_only


@pytest.fixture
def call(tmp_path):
    return dumped_calls(tmp_path, convolve)[0]


def pretend_times(monkeypatch, **seconds):
    def time(self, route):
        return seconds.get(route.algorithm if route else "default", 1.0)

    monkeypatch.setattr(tuner._Trial, "_time", time)


def convolutions_and_products(dtype):
    x = torch.randn(2, 4, 7, 6).to("npu", dtype).requires_grad_()
    for options in ({"stride": 2, "padding": 1}, {"groups": 2}, {"dilation": 2, "bias": False}):
        layer = torch.nn.Conv2d(4, 4, (3, 2), **options).to("npu", dtype)
        layer(x).sum().backward()
    torch.nn.ConvTranspose2d(4, 2, 2).to("npu", dtype)(x)
    a, b = x[0].detach(), x[1].detach().mT
    torch.addmm(a[0] @ b[0], a[0], b[0], alpha=2)
    torch.baddbmm(a @ b, a, b, beta=0.5)


@pytest.mark.parametrize("dtype", FLOAT_DTYPES, ids=str)
def test_every_route_gives_the_default_result(tmp_path, dtype):
    calls = dumped_calls(tmp_path, lambda: convolutions_and_products(dtype))
    assert {call.operator for call in calls} == {*CONVOLUTIONS, *PRODUCTS}
    for call in calls:
        trial = tuner._Trial(call)
        for route in routes_for(call):
            if route.in_float32 or dtype == torch.float32:
                assert trial._is_right(route), (call, route)


def test_the_core_finds_the_key_of_every_operator(tmp_path, monkeypatch):
    monkeypatch.setitem(routes._ALGORITHMS, "found", lambda op, arguments: 1 / 0)
    for call in dumped_calls(tmp_path, lambda: convolutions_and_products(torch.float32)):
        take_route(call, Route("found", False, call.threads))
        with pytest.raises(ZeroDivisionError):
            call.overload(**call.make_arguments("npu"))


def test_a_route_serves_its_own_call_only(call):
    take_route(call, Route("onednn", False, call.threads))
    assert "aten::mkldnn_convolution" in operators_run_by(convolve)
    assert "aten::mkldnn_convolution" not in operators_run_by(lambda: convolve(padding=1))


def test_deterministic_programs_take_no_route(call):
    take_route(call, Route("onednn", False, call.threads))
    torch._C._set_deterministic_algorithms(True)
    try:
        assert "aten::mkldnn_convolution" not in operators_run_by(convolve)
    finally:
        torch._C._set_deterministic_algorithms(False)


@pytest.mark.parametrize("in_float32", [False, True])
def test_a_route_decides_the_precision(tmp_path, in_float32):
    x = torch.ones(16, 16, dtype=torch.bfloat16).npu()
    (call,) = dumped_calls(tmp_path, lambda: x @ x)
    take_route(call, Route("default", in_float32, call.threads))
    assert ("aten::_to_copy" in operators_run_by(lambda: x @ x)) == in_float32


def offer_algorithm(monkeypatch, name, algorithm):
    monkeypatch.setitem(routes._ALGORITHMS, name, algorithm)
    monkeypatch.setattr(routes, "_algorithms_for", lambda call: ["default", name])


def test_a_route_limits_the_threads_during_its_call(tmp_path, monkeypatch):
    seen, usual = [], torch.get_num_threads()

    def spy(op, arguments):
        seen.append(torch.get_num_threads())
        return op(**arguments)

    offer_algorithm(monkeypatch, "spy", spy)
    torch.set_num_threads(2)
    try:
        take_route(dumped_calls(tmp_path, convolve)[0], Route("spy", False, 1))
        convolve()
        assert (seen, torch.get_num_threads()) == ([1], 2)
    finally:
        torch.set_num_threads(usual)


def test_a_clear_winner_is_taken(call, monkeypatch):
    pretend_times(monkeypatch, onednn=0.5, gemm=0.6)
    outcome = tuner.tune(call)
    assert (outcome.winner.algorithm, *outcome[2:]) == ("onednn", 1.0, 0.5)
    assert "aten::mkldnn_convolution" in operators_run_by(convolve)


def test_a_narrow_winner_is_not(call, monkeypatch):
    pretend_times(monkeypatch, onednn=0.95)
    assert tuner.tune(call).winner is None
    assert "aten::mkldnn_convolution" not in operators_run_by(convolve)


@pytest.mark.parametrize(
    ("name", "spoil"),
    [
        ("inexact", lambda y: y * 1.001),
        ("not_a_number", lambda y: y * torch.nan),
        ("other_layout", lambda y: y.contiguous(memory_format=torch.channels_last)),
        ("failing", lambda y: y.view(7)),
    ],
)
def test_a_fast_route_with_a_wrong_result_loses(call, monkeypatch, name, spoil):
    offer_algorithm(monkeypatch, name, lambda op, arguments: spoil(op(**arguments)))
    pretend_times(monkeypatch, **{name: 0.1})
    assert tuner.tune(call).winner is None


def test_online_tuning_tunes_each_new_convolution_once(monkeypatch):
    pretend_times(monkeypatch, onednn=0.5)
    tuned = []
    tune = tuner.tune
    monkeypatch.setattr(tuner, "tune", lambda call: tuned.append(tune(call)))
    expected, states = convolve(), (torch.get_rng_state(), torch.npu.get_rng_state())
    online.tune_new_convolutions(True)
    torch.testing.assert_close([convolve(), convolve()], [expected] * 2)
    convolve(dtype=torch.float64)
    online.tune_new_convolutions(False)
    convolve(channels=3)
    assert len(tuned) == 1
    assert "aten::mkldnn_convolution" in operators_run_by(convolve)
    torch.testing.assert_close((torch.get_rng_state(), torch.npu.get_rng_state()), states)
