# vllm-project/vllm-ascend#4233 | Ascend910B3 (assumed) | worked with a wait before each replay
import torch

x, graph, update, ready = (
    torch.ones(4).npu(),
    torch.npu.NPUGraph(),
    torch.npu.Stream(),
    torch.npu.ExternalEvent(),
)
with torch.npu.graph(graph):
    ready.wait(torch.npu.current_stream())
    ready.reset(torch.npu.current_stream())
    x.add_(1)
for _ in range(2):
    torch.npu.synchronize()
    graph.replay()
    with torch.npu.stream(update):
        ready.record(update)
