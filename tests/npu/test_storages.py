import collections
import io
import pickle
import pickletools
import zipfile

import pytest
import torch

import torch_npu

pytestmark = pytest.mark.filterwarnings("ignore:TypedStorage is deprecated")


def saved(value, **options):
    file = io.BytesIO()
    torch.save(value, file, **options)
    return io.BytesIO(file.getvalue())


def test_typed_tensors():
    x = torch.npu.LongTensor([[1, 2]], device=1)
    assert (x.tolist(), x.dtype, str(x.device)) == ([[1, 2]], torch.int64, "npu:1")
    assert isinstance(x, torch.npu.LongTensor)
    assert not isinstance(x, torch.npu.IntTensor) and not isinstance(x.cpu(), torch.npu.LongTensor)
    assert torch.npu.HalfTensor(2, 3).shape == (2, 3)
    assert torch.npu.FloatTensor().shape == (0,)
    assert torch.ones(2).type(torch.npu.HalfTensor).type() == "torch.npu.HalfTensor"


def test_typed_storages():
    storage = torch.npu.IntStorage([1, 2, 3])
    assert isinstance(storage, torch.npu.IntStorage) and not isinstance(storage, torch.IntStorage)
    assert (storage.device.type, storage.cpu().tolist()) == ("npu", [1, 2, 3])
    assert isinstance(torch.ones(2).storage().npu(), torch.npu.FloatStorage)


def test_a_storage_can_be_freed_and_regrown():
    x = torch.ones(4, device="npu")
    x.untyped_storage().resize_(0)
    x.untyped_storage().resize_(16)
    assert x.fill_(2).tolist() == [2] * 4


@pytest.mark.parametrize("export", [lambda x: x, torch.utils.dlpack.to_dlpack])
def test_dlpack_shares_memory(export):
    x = torch.zeros(2, 3, device="npu:1").T
    shared = torch.from_dlpack(export(x))
    shared += 1
    assert (shared.device, shared.stride()) == (x.device, x.stride())
    assert x.sum().item() == 6
    assert torch_npu.get_npu_format(shared) == torch_npu.Format.ND


def test_pickle():
    x = torch.arange(3.0, device="npu:1")
    torch.testing.assert_close(pickle.loads(pickle.dumps(x)), x)


@pytest.mark.parametrize("zipped", [True, False])
@pytest.mark.parametrize(
    ("source", "map_location", "target"),
    [
        ("npu:1", None, "npu:1"),
        ("npu:1", "cpu", "cpu"),
        ("npu:1", {"npu:1": "npu:0"}, "npu:0"),
        ("cpu", "npu:1", "npu:1"),
        ("cpu", torch.device("npu"), "npu:0"),
    ],
)
def test_map_location(source, map_location, target, zipped):
    file = saved(torch.arange(3, device=source), _use_new_zipfile_serialization=zipped)
    loaded = torch.load(file, map_location, weights_only=True)
    assert (str(loaded.device), loaded.tolist()) == (target, [0, 1, 2])


def test_a_checkpoint_names_nothing_of_ours(monkeypatch):
    monkeypatch.setattr(torch.npu.config, "allow_internal_format", True)
    weight = torch.nn.Parameter(torch_npu.npu_format_cast(torch.ones(2, 3).npu(), 29))
    with zipfile.ZipFile(saved(weight)) as archive:
        texts = {text for _, text, _ in pickletools.genops(archive.read("archive/data.pkl"))}
    assert not any("torch_npu" in str(text) for text in texts)
    # Upstream needs all of these to load a tensor that has any.
    assert {"npu_format_/FRACTAL_NZ", "base_sizes_/2/3/", "base_strides_/3/1/"} <= texts


class OldTensor:
    """Pickles as upstream did before 2.1: a CPU storage, and a format or a flag."""

    def __init__(self, info):
        self.info = info

    def __reduce__(self):
        geometry = torch.arange(5.0)._typed_storage(), 1, (2, 2), (2, 1)
        rebuild = torch_npu.utils.storage._rebuild_npu_tensor
        return rebuild, (*geometry, True, collections.OrderedDict(), self.info)


@pytest.mark.parametrize("info", [True, 2])
@pytest.mark.parametrize(
    ("map_location", "target"), [("cpu", "cpu"), (None, "npu:0"), ("npu:1", "npu:1")]
)
def test_upstreams_older_checkpoints(info, map_location, target):
    loaded = torch.load(saved(OldTensor(info)), map_location, weights_only=True)
    assert (str(loaded.device), loaded.tolist()) == (target, [[1, 2], [3, 4]])
    assert loaded.requires_grad and loaded.is_leaf


def test_safetensors(tmp_path):
    safetensors = pytest.importorskip("safetensors.torch")
    tensors = {"weight": torch.randn(2, 3, device="npu:1").bfloat16()}
    safetensors.save_file(tensors, tmp_path / "model")
    torch.testing.assert_close(safetensors.load_file(tmp_path / "model", device="npu:1"), tensors)
