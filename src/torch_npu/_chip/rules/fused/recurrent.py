"""Limits of the recurrent layers that upstream offers beside PyTorch's."""

from torch_npu._chip.examples import Call
from torch_npu._chip.limits import Limits

_ONE_LAYER = {
    "input": "ones(2, 2, 16)",
    "has_biases": True,
    "num_layers": 1,
    "dropout": 0.0,
    "train": False,
    "bidirectional": False,
    "batch_first": False,
}
_STATE, _NO_LENGTHS = "ones(1, 2, 16)", "ones(0, dtype='int32')"

_lstm = Limits.of(
    "npu_lstm",
    call=Call(
        "torch_npu.npu_lstm",
        **_ONE_LAYER,
        weight="ones(32, 64)",
        bias="ones(64)",
        seq_mask=_NO_LENGTHS,
        h=_STATE,
        c=_STATE,
        flag_seq=False,
        direction=False,
    ),
)
_FIX = "Use torch.nn.LSTM."
_lstm.choices("num_layers", [1], 2, fix=_FIX)
_lstm.choices("dropout", [0.0], 0.5, fix=_FIX)
_lstm.choices("bidirectional batch_first", [False], True, fix=_FIX)

_gru = Limits.of(
    "npu_gru",
    call=Call(
        "torch_npu.npu_gru",
        **_ONE_LAYER,
        hx=_STATE,
        **dict.fromkeys(("weight_input", "weight_hidden"), "ones(16, 48)"),
        **dict.fromkeys(("bias_input", "bias_hidden"), "ones(48)"),
        seq_length=_NO_LENGTHS,
    ),
)
_gru.dtypes("weight_input weight_hidden", "float16", kind="unverified")
