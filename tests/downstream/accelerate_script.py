"""An ordinary accelerate training loop, which names no device. Each rank saves what it saw."""

import sys
from pathlib import Path

import torch
from accelerate import Accelerator
from torch.utils.data import DataLoader, TensorDataset

BATCH = 8


def problem(batch_size):
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(6, 16), torch.nn.GELU(), torch.nn.Linear(16, 1))
    inputs = torch.randn(4 * BATCH, 6)
    loader = DataLoader(TensorDataset(inputs, inputs.sum(1, keepdim=True)), batch_size)
    return model, torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9), loader


def main(folder):
    accelerator = Accelerator()
    model, optimizer, loader = accelerator.prepare(*problem(BATCH // accelerator.num_processes))

    def epoch():
        losses = []
        for inputs, targets in loader:
            loss = torch.nn.functional.mse_loss(model(inputs), targets)
            accelerator.backward(loss)
            accelerator.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
            optimizer.zero_grad()
            losses.append(accelerator.gather(loss.detach()).mean().item())
        return losses

    first = epoch()
    accelerator.save_state(folder / "state")
    accelerator.wait_for_everyone()
    second = epoch()
    accelerator.load_state(folder / "state")
    seen = {
        "setup": (str(accelerator.device), accelerator.distributed_type.value),
        "backend": str(torch.distributed.get_backend()),
        "losses": first + second,
        "resumed": epoch(),
    }
    torch.save(seen, folder / f"{accelerator.process_index}.pt")
    accelerator.end_training()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
