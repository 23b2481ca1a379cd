"""test_triton.py gives these a process of their own: the stand-in changes Triton for good."""

import pytest
import torch
import triton
import triton.language as tl
from triton.language.extra import libdevice
from triton.language.extra.cann import extension
from triton.runtime.errors import InterpreterError


@pytest.fixture(autouse=True, params=["compiled", "interpreted"])
def _each_way(request, monkeypatch):
    monkeypatch.setattr(triton.knobs.runtime, "debug", request.param == "interpreted")


@triton.jit
def apply(x_pointer, y_pointer, function: tl.constexpr, n: tl.constexpr):
    places = tl.arange(0, n)
    tl.store(y_pointer + places, function(tl.load(x_pointer + places)))


def applied(function, x, dtype=None):
    y = torch.empty_like(x, dtype=dtype).npu()
    apply[(1,)](x.npu(), y, function, len(x))
    return y.cpu()


def assert_equal(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize(
    ("function", "reference"),
    [
        (lambda x: x * x - x, lambda x: x * x - x),
        (lambda x: -x + 1.5, lambda x: -x + 1.5),
        (lambda x: tl.where(x < -0.5, x, 2.0), lambda x: torch.where(x < -0.5, x, 2.0)),
        (lambda x: x - tl.sum(x), lambda x: x - x.sum()),
        (lambda x: tl.cumsum(x), lambda x: x.float().cumsum(0).bfloat16()),
        (lambda x: tl.max(x) + tl.zeros_like(x), lambda x: x.max().expand_as(x)),
        (lambda x: (x * 9).to(tl.int32).to(tl.bfloat16), lambda x: (x * 9).int().bfloat16()),
        (lambda x: extension.sort(x, 0, True), lambda x: x.sort(descending=True).values),
        (
            lambda x: tl.dot(x.reshape(6, 6), x.reshape(6, 6)).reshape(36),
            lambda x: (x.view(6, 6).float() @ x.view(6, 6).float()).flatten().bfloat16(),
        ),
    ],
)
def test_bfloat16_in_blocks_of_any_size(function, reference):
    x = torch.randn(36).bfloat16()
    assert_equal(applied(function, x), reference(x))


@pytest.mark.parametrize(
    ("ours", "theirs"), [(tl.bfloat16, torch.bfloat16), (tl.float8e4nv, torch.float8_e4m3fn)]
)
def test_narrowing_rounds_to_even(ours, theirs):
    x = torch.cat([torch.arange(-1024, 1024) / 512, torch.tensor([torch.nan, 1e-40, 448])])
    assert_equal(applied(lambda x: x.to(ours).to(tl.float32), x), x.to(theirs).float())


def test_a_cast_saturates_when_asked():
    x = torch.tensor([-300.0, -3.7, 300.0])
    y = applied(lambda x: x.cast(tl.int8, overflow_mode="saturate"), x, torch.int8)
    assert y.tolist() == [-128, -3, 127]


def test_and_or_and_not_work_on_each_element():
    @triton.jit
    def choose(x):
        chosen = (x > 1 and x < 4) or not x < 6
        return chosen

    assert applied(choose, torch.arange(7), torch.int32).tolist() == [0, 0, 1, 1, 0, 0, 1]


def test_slices_and_elements():
    @triton.jit
    def shuffle(x):
        odd = extension.extract_slice(x, offsets=(1,), sizes=(3,), strides=(2,))
        start = tl.program_id(0) + 3
        with extension.scope(core_mode="vector"):
            y = extension.insert_slice(x, odd, (start,), (3,), (1,))
        return y + extension.get_element(x, (4,))

    assert applied(shuffle, torch.arange(6.0)).tolist() == [4, 5, 6, 5, 7, 9]
    with pytest.raises(InterpreterError, match="3 elements from 1, 2 apart, are not in 5"):
        applied(shuffle, torch.arange(5.0))


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda x: tl.extra.cann.libdevice.nearbyint(x), [-2, 0, 2]),
        (lambda x: libdevice.round(x), [-3, 1, 2]),
        (lambda x: libdevice.pow(x, 2), [6.25, 0.25, 2.25]),
        (lambda x: libdevice.isnan(libdevice.log1p(x)), [1, 0, 0]),
    ],
)
def test_libdevice(function, expected):
    assert applied(function, torch.tensor([-2.5, 0.5, 1.5])).tolist() == expected


@pytest.mark.parametrize(
    ("function", "name"), [(lambda x: libdevice.j0(x), "j0"), (lambda x: extension.copy, "copy")]
)
def test_what_is_missing_is_named(function, name):
    with pytest.raises(InterpreterError, match=f"{name} needs CANN.*stand-in"):
        applied(function, torch.ones(2))


def test_a_kernel_gets_the_tensors_own_memory():
    @triton.jit
    def note_address(pointer):
        tl.store(pointer, pointer.to(tl.int64))

    x = torch.zeros(1, dtype=torch.int64).npu()
    note_address[(1,)](x)
    assert x.item() == x.data_ptr()


def test_a_graph_replays_a_launch():
    x, y = torch.ones(3).npu(), torch.zeros(3).npu()
    with torch.npu.graph(graph := torch.npu.NPUGraph()):
        apply[(1,)](x + 1, y_pointer=y, function=lambda x: x * x, n=3)
    assert y.tolist() == [0, 0, 0]
    x.fill_(2)
    graph.replay()
    assert y.tolist() == [9, 9, 9]


def test_the_driver_describes_the_chip_and_the_autotuner_runs_one_choice():
    properties = triton.runtime.driver.active.utils.get_device_properties(0)
    assert properties == {"num_aicore": 20, "num_vectorcore": 40}
    tuned = triton.autotune([triton.Config({"n": n}) for n in (2, 3)], key=[])(apply)
    x = torch.zeros(3).npu()
    tuned[(1,)](x, x, lambda x: x + 1)
    assert x.tolist() == [1, 1, 0]
