# vllm-project/vllm-ascend#13902 | Ascend950DT_9582 (assumed) | worked with a copy into the old weight
import torch

layer, x, graph = (
    torch.nn.Linear(64, 64).half().npu(),
    torch.randn(8, 64).half().npu(),
    torch.npu.NPUGraph(),
)
with torch.no_grad(), torch.npu.graph(graph):
    y = layer(x)
layer.weight.data.copy_(torch.randn(64, 64).half().npu().T)
graph.replay()
