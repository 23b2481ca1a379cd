"""BERT's Adam step."""

from torch_npu._kernels.bert_adam import declare_bert_adam
from torch_npu._kernels.cpu import simd

declare_bert_adam("cpu", lambda *arguments: simd("adam", "adam_step")(*arguments))
