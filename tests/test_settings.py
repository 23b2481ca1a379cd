from pathlib import Path

import pytest

from torch_npu._backing import Cpu, Cuda, Off, choose
from torch_npu._chip import chip_in
from torch_npu._runtime.settings import Settings, cache_folder


def test_defaults():
    settings = Settings.parse({})
    assert (settings.backing, chip_in({"TORCH_NPU_SOC": " "}).name, settings.limits) == (
        None,
        "Ascend910B3",
        "error",
    )


@pytest.mark.parametrize("text", ["Ascend910A", "ASCEND910A", " ascend910a\r\n", "910a"])
def test_chip_names_as_people_type_them(text):
    assert chip_in({"TORCH_NPU_SOC": text}).soc_version == 102


def test_other_settings_as_people_type_them():
    typed = {"TORCH_NPU_BACKING": "CUDA ", "TORCH_NPU_LIMITS": "Warn", "TUNE_BANK_PATH": "~/bank\n"}
    settings = Settings.parse(typed)
    assert (settings.backing, settings.limits) == ("cuda", "warn")
    assert settings.tune_bank == Path.home() / "bank"


@pytest.mark.parametrize("text", ["/my cache", " /my cache ", "/my cache/\r\n"])
def test_the_cache_folder_as_people_type_it(monkeypatch, text):
    monkeypatch.setenv("XDG_CACHE_HOME", text)
    assert cache_folder() == Path("/my cache/torch-npu-anywhere")


@pytest.mark.parametrize(
    ("text", "ids"), [("3", (3,)), (" 0, 1,5 \r", (0, 1, 5)), ("0,1,", (0, 1)), ("", ())]
)
def test_visible_devices(text, ids):
    assert Settings.parse({"ASCEND_RT_VISIBLE_DEVICES": text}).visible_devices == ids


@pytest.mark.parametrize(
    ("variable", "text"),
    [
        ("TORCH_NPU_BACKING", "gpu"),
        ("TORCH_NPU_SOC", "Ascend910"),
        ("TORCH_NPU_LIMITS", "1"),
        ("LOCAL_WORLD_SIZE", "two"),
        ("ASCEND_RT_VISIBLE_DEVICES", "0-3"),
        ("ASCEND_RT_VISIBLE_DEVICES", "0,00"),
        ("ASCEND_RT_VISIBLE_DEVICES", ",".join(map(str, range(17)))),
    ],
)
def test_a_wrong_value_names_the_variable_and_the_value(variable, text):
    with pytest.raises(ValueError, match=f"{variable}='{text}'"):
        (chip_in if variable == "TORCH_NPU_SOC" else Settings.parse)({variable: text})


@pytest.mark.parametrize(
    ("variables", "gpus", "expected"),
    [
        ({}, 0, Cpu(1, (0,))),
        ({}, 2, Off(unasked=True)),
        ({"TORCH_NPU_BACKING": "off"}, 2, Off()),
        ({"TORCH_NPU_BACKING": "cpu"}, 2, Cpu(1, (0,))),
        ({"TORCH_NPU_BACKING": "cuda"}, 2, Cuda(2, (0, 1))),
        ({"TORCH_NPU_BACKING": "cuda", "LOCAL_WORLD_SIZE": "4"}, 2, Cuda(2, (0, 1, 2, 3))),
        ({"LOCAL_WORLD_SIZE": "4"}, 0, Cpu(1, (0, 1, 2, 3))),
        ({"LOCAL_WORLD_SIZE": "4", "ASCEND_RT_VISIBLE_DEVICES": "6,7"}, 0, Cpu(1, (6, 7))),
    ],
)
def test_choice_of_backing(variables, gpus, expected):
    assert choose(Settings.parse(variables), gpus) == expected


@pytest.mark.parametrize(
    ("ids", "gpus", "chosen"),
    [
        ((1,), 2, [1]),
        ((3, 0), 4, [3, 0]),
        ((5,), 4, [1]),
        ((0, 1, 2), 2, [0, 1, 0]),
        ((4, 6), 2, [0, 1]),  # as when CUDA_VISIBLE_DEVICES lists the same ids
    ],
)
def test_the_ids_choose_gpus(ids, gpus, chosen):
    assert [Cuda(gpus, ids).device(npu).index for npu in range(len(ids))] == chosen


def test_cuda_without_a_gpu_says_so():
    with pytest.raises(RuntimeError, match="sees no NVIDIA GPU"):
        choose(Settings.parse({"TORCH_NPU_BACKING": "cuda"}), gpus=0)
