"""A ResNet training script in the usual CUDA style. The import is its only mention of npu."""

import io
import sys

import torch
import torch.distributed as dist
from torch import nn

from torch_npu.contrib import transfer_to_npu  # noqa: F401


class Block(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.body = nn.Sequential(
            nn.Conv2d(width, width, 3, padding=1), nn.BatchNorm2d(width), nn.ReLU(inplace=True)
        )

    def forward(self, x):
        return x + self.body(x)


assert torch.cuda.is_available() and torch.cuda.device_count() == 2
dist.init_process_group("nccl", init_method=f"file://{sys.argv[1]}", rank=0, world_size=1)
device = torch.device("cuda", 1)
torch.cuda.set_device(device)
torch.cuda.manual_seed_all(0)
torch.manual_seed(0)
torch.backends.cudnn.benchmark = True

layers = [nn.Conv2d(3, 8, 3), Block(8), nn.AdaptiveAvgPool2d(1), nn.Flatten()]
model = nn.Sequential(*layers, nn.Linear(8, 2, device="cuda")).cuda()
model = nn.parallel.DistributedDataParallel(model, device_ids=[1])
optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
scaler = torch.cuda.amp.GradScaler(init_scale=64.0)
labels = torch.arange(16) % 2
data = torch.utils.data.TensorDataset(torch.randn(16, 3, 8, 8) + labels.view(-1, 1, 1, 1), labels)

start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
start.record()
losses = []
for _ in range(5):
    for images, targets in torch.utils.data.DataLoader(data, batch_size=8, pin_memory=True):
        with torch.autocast("cuda"):
            logits = model(images.cuda(non_blocking=True))
            loss = nn.functional.cross_entropy(logits, targets.to(device))
        optimizer.zero_grad()
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        losses.append(loss.item())
end.record()
torch.cuda.synchronize()
dist.destroy_process_group()

assert losses[-1] < losses[0] / 2, losses
assert start.elapsed_time(end) > 0 and torch.cuda.max_memory_allocated(device) > 0
assert (logits.dtype, logits.is_cuda, str(logits.device)) == (torch.float16, True, "npu:1")

file = io.BytesIO()
torch.save(labels, file)
file.seek(0)
generator = torch.Generator("cuda")
with torch.device("cuda:0"):
    by_default = torch.ones(1)
made = [
    by_default,
    torch.load(file, map_location="cuda:0"),
    torch.randn(1, device="cuda", generator=generator),
    torch.zeros_like(labels, device=device),
    labels.new_ones(1, device="cuda"),
    torch.cuda.FloatTensor([1.0]),
]
assert all(tensor.is_npu for tensor in made)
assert isinstance(torch.default_generator, torch.Generator) and not labels.is_cuda


@torch.jit.script
def scripted(x: torch.Tensor):
    return x + torch.ones(1, device=x.device)


assert scripted(by_default).item() == 2
compiled = torch.compile(
    lambda x: x + torch.ones(1, device="cuda:0"), backend="eager", fullgraph=True
)
assert compiled(by_default).item() == 2
print("trained")
