"""What a declaration must get right, and that a rule holds however its call is spelt."""

import pytest
import torch
import torch.nn.functional as F

import torch_npu
from torch_npu._chip import declaration, verdicts
from torch_npu._chip.binding import bindings_of
from torch_npu._chip.declaration import When, rule
from torch_npu._chip.examples import Example
from torch_npu._chip.verdicts import ChipLimitError


@pytest.fixture
def add_rule():
    def add(operators, predicate, **options):
        example, words = Example("", ""), {"source": "a test", "fix": "None."}
        declare = rule(
            "test", operators=operators, kind="refused", example=example, **words, **options
        )
        return declare(predicate)

    yield add
    declaration.RULES.pop("test", None)
    verdicts.arm()


def half(*shape):
    return torch.ones(shape, dtype=torch.float16, device="npu")


CALLS = {
    "aten::matmul": lambda x: x @ x,
    "aten::linear": lambda x: F.linear(x, x),
    "aten::softmax": lambda x: x.softmax(0),
    "aten::_softmax": lambda x: x.softmax(0),
    "aten::view": lambda x: x.view(-1),
    "aten::clone": torch.clone,
    "aten::mul": lambda x: x.mul_(2),
    "npu_swiglu": torch_npu.npu_swiglu,
    "get_npu_format": torch_npu.get_npu_format,
}


@pytest.mark.parametrize("context", [torch.enable_grad, torch.inference_mode])
@pytest.mark.parametrize("operator", CALLS)
def test_a_dtype_rule_holds_for_any_kind_of_operator(operator, context, add_rule):
    def has_half(arguments):
        return next(iter(arguments.values())).dtype == torch.float16

    add_rule([operator], has_half, when=When([torch.float16]), always=True)
    CALLS[operator](half(2, 2))  # so that the core has a shortcut, where there is one
    verdicts.arm()
    with context():
        CALLS[operator](half(2, 2).float())
        with pytest.raises(ChipLimitError, match="test; a test"):
            CALLS[operator](half(2, 2))


def test_a_rule_keeps_other_calls_out_of_python(add_rule, monkeypatch):
    seen = []
    add_rule(["aten::mm"], lambda self: False, when=When([torch.float16]), always=True)
    verdicts.arm()
    monkeypatch.setattr(verdicts, "judge", lambda operator, *_: seen.append(operator) or [])
    x = half(2, 2)
    x + x, x.float() @ x.float(), x @ x
    assert seen == ["aten::mm"]


@pytest.mark.parametrize(
    ("operators", "predicate"),
    [
        (["aten::matmull"], lambda self: True),
        (["aten::add.Tensr"], lambda self: True),
        (["npu_swiglu", "apply_rotary_pos_emb"], lambda arguments: True),
        (["npu_swiglu"], lambda input: True),
        (["npu_swiglu"], lambda self, axis=None: True),
        (["hccl::reduction"], lambda op: True),
    ],
)
def test_a_misspelt_name_is_an_error(operators, predicate, add_rule):
    with pytest.raises(ValueError, match=r"test: (there is no operator|none of its operators)"):
        bindings_of(add_rule(operators, predicate))


def bfloat16(*shape):
    return torch.ones(shape).bfloat16().npu()


def scripted_norm(x):
    return torch.ops.npu.npu_rms_norm(x, x[0])[0]


SPELLINGS = {
    "wrapper": lambda x: torch_npu.npu_rms_norm(x, x[0]),
    "packet": lambda x: torch.ops.npu.npu_rms_norm(x, x[0]),
    "overload": lambda x: torch.ops.npu.npu_rms_norm.default(self=x, gamma=x[0]),
    "with a gradient": lambda x: torch_npu.npu_rms_norm(x.requires_grad_(), x[0]),
    "inference mode": torch.inference_mode()(lambda x: torch_npu.npu_rms_norm(x, x[0])),
    "vmap": lambda x: torch.vmap(lambda row: torch_npu.npu_rms_norm(row, x[0]))(x),
    "script": lambda x: torch.jit.script(scripted_norm)(x),
    "out": lambda x: torch.add(x, x, out=x),
    "to": lambda x: half(2).to(x),
    "type": lambda x: half(2).type(x.dtype),
    "copy": lambda x: x.copy_(half(2, 8)),
    "module": lambda x: torch.nn.Linear(1, 1).npu().bfloat16(),
    "dtype cast": lambda x: torch_npu.npu_dtype_cast(half(2), torch.bfloat16),
    "dtype number": lambda x: torch_npu.npu_dtype_cast(half(2), torch_npu.bfloat16),
    "private cast": lambda x: torch_npu._npu_dtype_cast(half(2), torch.bfloat16),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_every_spelling_gets_the_same_verdict(spelling, configure):
    SPELLINGS[spelling](bfloat16(2, 8))
    configure(TORCH_NPU_SOC="910A")
    with pytest.raises(RuntimeError, match="refuses casting to or computing in bfloat16"):
        SPELLINGS[spelling](bfloat16(2, 8))


@pytest.mark.parametrize(
    "convert",
    [
        lambda x: x.npu().contiguous(memory_format=torch.channels_last),
        lambda x: x.npu().to(torch.half, memory_format=torch.channels_last),
        lambda x: x.npu(memory_format=torch.channels_last),
        lambda x: x.npu().cpu(memory_format=torch.channels_last),
        lambda x: torch.nn.Conv2d(3, 8, 3).to("npu", memory_format=torch.channels_last),
        lambda x: torch.nn.Conv3d(2, 2, 2).npu().to(memory_format=torch.channels_last_3d),
    ],
)
def test_channels_last_is_found_once_in_any_conversion(convert, findings):
    (found,) = findings(lambda: convert(torch.ones(2, 3, 4, 4)))
    assert (found.rule, found.count) == ("channels-last", 1)
