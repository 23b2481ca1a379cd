import json
import shutil

import hypothesis
import hypothesis.strategies as st
import pytest
import torch

from tests.tuning.helpers import convolve, dumped_calls
from torch_npu._tuning import dump
from torch_npu._tuning.calls import Call
from torch_npu._tuning.files import BadRecord


def records(folder, pattern="*"):
    return [json.loads(path.read_text()) for path in sorted(folder.glob(pattern))]


def test_a_dump_has_shapes_dtypes_and_attributes(tmp_path):
    torch.npu.set_aoe(tmp_path / "new" / "folder")
    convolve(dtype=torch.float16, stride=2, padding=1)
    (record,) = records(tmp_path / "new" / "folder", "aten._convolution.*")
    assert record["format_version"] == 1
    assert record["operator"] == "aten::_convolution.default"
    assert record["threads"] == torch.get_num_threads()
    arguments = record["arguments"]
    assert arguments["input"] == {
        "shape": [1, 4, 6, 6],
        "stride": [144, 36, 6, 1],
        "dtype": "float16",
        "device": "npu",
    }
    assert (arguments["bias"], arguments["stride"], arguments["padding"]) == (None, [2, 2], [1, 1])


def test_each_distinct_call_leaves_one_file(tmp_path):
    x = torch.ones(2, 3).npu()
    torch.npu.set_aoe(tmp_path)
    for step in range(2000):
        x.add(x, alpha=step / 2)
    assert len(records(tmp_path)) == 1
    x[0].add(x)
    x.t().add(x.t())
    x.softmax(0), x.softmax(1)
    assert len(records(tmp_path)) == 5


def test_backward_and_npu_operators_are_dumped(tmp_path):
    layer = torch.nn.Conv2d(2, 2, 1).npu()
    torch.npu.set_aoe(tmp_path)
    torch.ops.npu.fast_gelu(layer(torch.ones(1, 2, 3, 3).npu())).sum().backward()
    assert {record["operator"] for record in records(tmp_path)} >= {
        "aten::convolution_backward.default",
        "npu::fast_gelu.default",
        "npu::npu_fast_gelu_backward.default",
    }


def test_a_folder_that_has_gone_does_not_stop_the_program(tmp_path):
    x = torch.ones(2).npu()
    torch.npu.set_aoe(tmp_path / "dumps")
    shutil.rmtree(tmp_path / "dumps")
    with pytest.warns(UserWarning, match="set_aoe cannot write"):
        assert (x + x).tolist() == [2, 2]


def test_other_dtypes_are_left_untuned(tmp_path):
    x = torch.ones(2, 2, dtype=torch.complex64).npu()
    assert dumped_calls(tmp_path, lambda: x @ x) == []
    assert records(tmp_path, "aten.mm.*")


@pytest.fixture
def path(tmp_path):
    dumped_calls(tmp_path, convolve)
    return next(tmp_path.glob("aten._convolution.*"))


@pytest.mark.parametrize(
    ("old", "new", "reason"),
    [
        ("{", "", "not valid JSON"),
        ("{", "[" * 100_000, "not valid JSON"),
        ("format_version", "version", "did not write it"),
        ('"format_version": 1', '"format_version": 2', "format version"),
        ('"threads"', '"workers"', "thread count"),
        ("float32", "float33", "`input` is not a valid Tensor"),
        ('"groups": 1', '"groups": "1"', "`groups`"),
        ('"groups": 1', '"groups": 3', "do not fit together"),
        ("36,", f"{2**40},", "larger than the limit of 4 GiB"),
    ],
    ids=lambda text: text[:20],
)
def test_a_bad_dump_is_refused_with_the_reason(path, old, new, reason):
    path.write_text(path.read_text().replace(old, new, 1))
    with pytest.raises(BadRecord, match=reason):
        dump.read_dump(path).check_size()


def test_an_oversized_file_is_not_read(path):
    with path.open("r+b") as file:
        file.truncate(dump.MAX_FILE_BYTES + 1)
    with pytest.raises(BadRecord, match="larger than the limit"):
        dump.read_dump(path)


def test_any_value_in_any_field_is_read_or_refused(path):
    sound = path.read_text()
    leaves = st.none() | st.booleans() | st.integers(-1, 5) | st.floats() | st.text(max_size=2)

    @hypothesis.settings(max_examples=200)
    @hypothesis.given(st.data(), st.recursive(leaves, st.lists, max_leaves=5))
    def check(data, value):
        record = json.loads(sound)
        table = data.draw(
            st.sampled_from([record, record["arguments"], record["arguments"]["weight"]])
        )
        table[data.draw(st.sampled_from(sorted(table)))] = value
        path.write_text(json.dumps(record))
        try:
            if call := dump.read_dump(path):
                call.check_size()
                assert Call.from_key(call.key) == call
        except BadRecord:
            pass

    check()
