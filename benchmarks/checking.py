"""What `torch-npu check` adds to a model's time"""

import tempfile
from collections.abc import Callable
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM

from benchmarks._timing import medians, print_header, print_row
from benchmarks.overhead import cnn
from torch_npu._check.recorder import Recorder

Step = Callable[[], object]


def smollm2(training: bool) -> Step:
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32).npu()
    tokens = torch.randint(1000, (1, 64), device="npu")
    if not training:
        return lambda: model.generate(tokens[:, :8], min_new_tokens=8, max_new_tokens=8)
    optimizer = torch.optim.SGD(model.train().parameters(), lr=1e-5)

    def step() -> None:
        optimizer.zero_grad()
        model(tokens, labels=tokens).loss.backward()
        optimizer.step()

    return step


ROWS: dict[str, Callable[[], Step]] = {
    "CNN training": lambda: cnn("npu"),
    "SmolLM2-135M fine-tuning": lambda: smollm2(training=True),
    "SmolLM2-135M decoding": lambda: smollm2(training=False),
}


def _compare(name: str, step: Step, recorder: Recorder) -> None:
    def checked() -> None:
        with recorder:
            step()

    plain, slowed = medians({"plain": step, "checked": checked}, rounds=7).values()
    print_row(name, f"{1000 * plain:.0f}", f"{1000 * slowed:.0f}", f"{slowed / plain:.2f}")


def main(only: str) -> None:
    print_header("Work", "Plain, ms", "Checked, ms", "Checked / plain")
    with tempfile.TemporaryDirectory() as folder:
        for name, prepare in ROWS.items():
            if only in name:
                _compare(name, prepare(), Recorder(Path(folder)))
