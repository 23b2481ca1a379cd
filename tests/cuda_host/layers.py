"""Common uses of ATen. Run as a program, it prints what each asks of the GPU on native CUDA."""

import json

import torch
import torch.nn.functional as F
from torch import nn

from tests.cuda_host.calls import repeated

BF16 = torch.bfloat16


def uses(device):
    def floats(*shape, dtype=BF16):
        return torch.empty(shape, dtype=dtype, device=device, requires_grad=True)

    def train(function, *inputs, autocast=False, **options):
        if isinstance(function, nn.Module):
            function.to(device, torch.float32 if autocast else inputs[0].dtype)

        def step():
            with torch.autocast(device, BF16, enabled=autocast):
                result = function(*inputs, **options)
            result = result[0] if isinstance(result, tuple) else result
            result.backward(torch.empty_like(result))

        return step

    def optimize(kind, **options):
        parameters = [floats(8, 8, dtype=torch.float32) for _ in range(20)]
        for parameter in parameters:
            parameter.grad = torch.empty_like(parameter)
        return kind(parameters, lr=0.1, **options).step

    rows, images, heads = floats(8, 64), floats(2, 16, 8, 8), floats(2, 8, 128, 64)
    labels = torch.zeros(8, dtype=torch.int64).to(device)
    encoder = nn.TransformerEncoderLayer(64, 4, 64, batch_first=True)
    attention = F.scaled_dot_product_attention
    return {
        "linear": train(nn.Linear(64, 64), rows, autocast=True),
        "convolution": train(nn.Conv2d(16, 16, 3), images),
        "depthwise convolution": train(nn.Conv2d(16, 16, 3, groups=16), images),
        "layer norm": train(nn.LayerNorm(64), rows),
        "rms norm": train(nn.RMSNorm(64), rows),
        "group norm": train(nn.GroupNorm(4, 16), images),
        "batch norm": train(nn.BatchNorm2d(16), floats(2, 16, 8, 8, dtype=torch.float32)),
        "dropout": train(nn.Dropout(), rows),
        "embedding": train(F.embedding, labels, rows),
        "gru cell": train(nn.GRUCell(64, 64), rows),
        "lstm cell": train(nn.LSTMCell(64, 64), rows),
        "encoder layer": train(encoder.to(device, BF16), floats(2, 128, 64)),
        "causal attention": train(attention, heads, heads, heads, is_causal=True),
        "masked attention": train(attention, heads, heads, heads, floats(128, 128).detach()),
        "cross entropy": train(F.cross_entropy, rows, labels),
        "softmax": train(F.softmax, rows, -1, dtype=torch.float32),
        "max pool": train(F.max_pool2d, images, 2),
        "average pool": train(F.avg_pool3d, images, 2),
        "bilinear resize": train(F.interpolate, images, scale_factor=2, mode="bilinear"),
        "trilinear resize": train(F.interpolate, floats(2, 2, 4, 4, 4), 8, mode="trilinear"),
        "gather": train(torch.Tensor.__getitem__, rows, labels),
        "top k": train(torch.topk, rows, 3),
        "arithmetic": train(lambda x: 1 - x * 1.5 / 3 + x**2, rows),
        "adamw": optimize(torch.optim.AdamW, foreach=True),
        "fused adamw": optimize(torch.optim.AdamW, fused=True),
        "sgd": optimize(torch.optim.SGD, momentum=0.9),
    }


def requests(device):
    logs = {name: repeated(use, warmups=2) for name, use in uses(device).items()}
    return {name: log.names("launch", "copy", "wait") for name, log in logs.items()}


if __name__ == "__main__":
    torch.backends.cuda.enable_cudnn_sdp(False)
    print(json.dumps(requests("cuda")))
