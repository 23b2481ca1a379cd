"""The names, inputs and attributes of upstream's ONNX nodes.

Most follow from the schema. `npu_rms_norm` is `npu::NPURmsNorm`, its tensors are the inputs, and
its other arguments are attributes, with an "s" after the name of a list.
"""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor

from torch_npu._ops._core.checks import check_choice
from torch_npu._ops._core.declaration import Arguments, Operator
from torch_npu._ops._lib.elements import dtype_name


class Node(NamedTuple):
    kind: str
    inputs: list[Tensor | None]
    attributes: dict[str, Any]


class Form(NamedTuple):
    """How a node departs from its operator's schema."""

    name: str = ""
    renamed: Mapping[str, str] = {}
    #: The arguments that the node has no place for. They must keep their defaults.
    without: str = ""
    #: The `Scalar` arguments that are integers. The others are floats.
    integers: str = ""
    #: The tensors that are written as empty ones when they are not given.
    empty: str = ""
    #: Gives the values to write, where they are not the arguments.
    adapt: Callable[[Arguments], Arguments] = lambda _: {}


#: CANN's numbers for dtypes.
_DTYPES = {"float32": 0, "float16": 1, "int8": 2, "int32": 3, "uint8": 4, "bfloat16": 27}
_DTYPES |= {"qint8": 2, "qint32": 3, "quint8": 4, "quint4x2": 29}


def _numbered(**defaults: Any) -> Callable[[Arguments], Arguments]:
    def adapt(arguments: Arguments) -> Arguments:
        numbers = {}
        for name, default in defaults.items():
            dtype = dtype_name(default if arguments[name] is None else arguments[name])
            check_choice(name, dtype, _DTYPES)
            numbers[name] = _DTYPES[dtype]
        return numbers

    return adapt


def _unless_given(arguments: Arguments, **neutral: Tensor) -> Arguments:
    return {name: value for name, value in neutral.items() if arguments[name] is None}


def _group_norm(arguments: Arguments) -> Arguments:
    ones = arguments["input"].new_ones(arguments["input"].shape[1])
    return _unless_given(arguments, weight=ones, bias=ones * 0)


def _dynamic_quant(arguments: Arguments) -> Arguments:
    x, dtype = arguments["input"], dtype_name(arguments["dst_type"] or torch.int8)
    check_choice("dst_type", dtype, ["int8", "quint4x2", "int4", "int32"])
    empty = {"smooth_scales": x.new_empty(0), "group_index": x.new_empty(0, dtype=torch.int32)}
    return _unless_given(arguments, **empty) | {"dst_type": 2 if dtype == "int8" else 3}


def _finalize_routing(arguments: Arguments) -> Arguments:
    """The second version of the node takes every tensor, in another order."""
    rows, scales = arguments["expanded_permuted_rows"], arguments["scales"]
    places, width = arguments["expanded_src_to_dst_row"], rows.shape[-1]
    tokens, picks = (places.shape[0], 1) if scales is None else scales.shape
    return _unless_given(
        arguments,
        skip1=rows.new_zeros(tokens, width),
        skip2=rows.new_zeros(tokens, width),
        bias=rows.new_zeros(1, width),
        scales=rows.new_ones(tokens, picks),
        export_for_source_row=places.new_zeros(tokens, picks),
    )


_AS_THE_SCHEMA = """
    anchor_response_flags batch_nms bounding_box_decode bounding_box_encode ciou deep_norm diou
    dropout_with_add_softmax fast_gelu fused_attention_score fused_attention_score_fwd giou
    grid_assign_positive gru ifmr iou masked_fill_range masked_softmax_with_rel_pos_bias mish
    nms_with_mask normalize_batch ps_roi_pooling rms_norm roi_align rotated_box_decode
    rotated_box_encode rotated_iou rotated_overlaps scaled_masked_softmax scatter scatter_nd_update
    sign_bits_pack slice softmax_cross_entropy_with_logits yolo_boxes_encode
"""
_DYNAMIC_QUANT = Form(without="quant_mode dst_type_max", adapt=_dynamic_quant)

FORMS = {f"npu_{name}": Form() for name in _AS_THE_SCHEMA.split()} | {
    "fast_gelu": Form(),
    "npu_add_rms_norm": Form("RmsNorm"),
    "npu_anti_quant": Form(adapt=_numbered(dst_dtype=torch.float16, src_dtype=torch.int8)),
    "npu_deformable_conv2d": Form(empty="bias"),
    "npu_dynamic_quant": _DYNAMIC_QUANT,
    "npu_dynamic_quant_asymmetric": _DYNAMIC_QUANT._replace(name="DynamicQuantV2"),
    "npu_format_cast": Form(without="input_dtype"),
    "npu_geglu": Form("GeGlu"),
    "npu_gelu": Form("GeluV2"),
    "npu_group_norm_silu": Form(adapt=_group_norm),
    "npu_group_quant": Form(
        renamed={"dst_dtype": "dst_type"}, adapt=_numbered(dst_dtype=torch.int8)
    ),
    "npu_indexing": Form(renamed={"strides": "strides"}),
    "npu_lstm": Form(renamed={"flag_seq": "flagSeq"}),
    "npu_lstm_cell": Form(empty="b_ih b_hh"),
    "npu_moe_compute_expert_tokens": Form(renamed={"num_expert": "num_experts"}),
    "npu_moe_finalize_routing": Form("MoeFinalizeRoutingV2", without="k", adapt=_finalize_routing),
    "npu_multi_head_attention": Form(empty="query_bias key_bias value_bias out_proj_bias"),
    "npu_nms_v4": Form(integers="max_output_size"),
    "npu_one_hot": Form(integers="on_value off_value"),
    "npu_ptiou": Form("Iou"),
    "npu_quantize": Form(adapt=_numbered(dtype=None)),
    "npu_rotary_mul": Form(without="rotate"),
    "npu_sign_bits_unpack": Form(adapt=_numbered(dtype=None)),
    "npu_stride_add": Form(integers="c1_len"),
    "npu_weight_quant_batchmatmul": Form(
        "WeightQuantBatchMatmulV2",
        without="inner_precise weight_dtype",
        empty="antiquant_offset quant_scale quant_offset bias",
        adapt=lambda given: {
            "dtype": _DTYPES["float16" if given["quant_scale"] is None else "int8"]
        },
    ),
}
_FINALIZE_V1 = Form("MoeFinalizeRouting", without="drop_pad_mode k", empty="skip2")


def node_for(op: Operator, arguments: Arguments) -> Node:
    form, order = FORMS[op.name], list(op.argument_names)
    if op.name == "npu_moe_finalize_routing":
        needed = ("skip1", "bias", "scales", "export_for_source_row")
        if not arguments["drop_pad_mode"] and all(arguments[name] is not None for name in needed):
            form = _FINALIZE_V1
        else:
            order.insert(1, order.pop(order.index("expanded_src_to_dst_row")))
    kind = f"npu::NPU{form.name or _in_capitals(op.name.removeprefix('npu_'))}"
    values = {name: arguments[name] for name in order} | form.adapt(arguments)
    for name in form.without.split():
        if not op.is_default(name, values.pop(name)):
            raise NotImplementedError(f"{op.name}: the ONNX node {kind} has no `{name}`")

    types = {argument.name: str(argument.type) for argument in op.schema.arguments}
    node = Node(kind, [], {})
    for name, value in values.items():
        if "Tensor" in types.get(name, ""):
            if value is None and name in form.empty.split():
                value = values[order[0]].new_empty(0, dtype=torch.float32)
            node.inputs.append(value)
        elif value is not None:
            if name in form.integers.split() and value != int(value):
                raise ValueError(f"{op.name}: {kind} needs an integer {name}, but got {value}")
            if types.get(name) in ("number", "float"):
                value = int(value) if name in form.integers.split() else float(value)
            plural = "s" if isinstance(value, list | tuple) else ""
            node.attributes[form.renamed.get(name, name + plural)] = value
    return node


def _in_capitals(name: str) -> str:
    return "".join(word.capitalize() for word in name.split("_"))
