# vllm-project/vllm-ascend#13902 | Ascend950DT_9582 (assumed) | a graph went on reading a weight that a reload had replaced
import torch

layer, x, graph = (
    torch.nn.Linear(64, 64).half().npu(),
    torch.randn(8, 64).half().npu(),
    torch.npu.NPUGraph(),
)
with torch.no_grad(), torch.npu.graph(graph):
    y = layer(x)
layer.weight.data = torch.randn(64, 64).half().npu().T.contiguous()
graph.replay()
