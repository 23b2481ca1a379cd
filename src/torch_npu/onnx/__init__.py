"""Once this is imported, `torch.onnx.export` writes the `npu::NPU*` nodes that CANN compiles.

Operators that upstream has no node for still become standard ONNX.
"""

from torch_npu._compile.onnx import special_forms as _special_forms
from torch_npu.onnx._emit import emit as _emit
from torch_npu.onnx._nodes import FORMS as _FORMS

_special_forms.update(dict.fromkeys(_FORMS, _emit))
