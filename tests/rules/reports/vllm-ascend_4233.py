# vllm-project/vllm-ascend#4233 | Ascend910B3 (assumed) | a replay hung: its event was recorded again before the last replay ended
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
    graph.replay()
    with torch.npu.stream(update):
        ready.record(update)
