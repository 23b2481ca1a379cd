"""Models after dumping and tuning against the same models untuned

Inference in float32, with a bank of the benchmark's own. The tuned time includes handing the bank's
routes to the core, which a program does only once.
"""

import tempfile
import time
from pathlib import Path

import torch

from benchmarks._networks import NETWORKS, load, relative_error
from benchmarks._timing import medians, print_header, print_row
from torch_npu._runtime.observers import set_observer
from torch_npu._tuning.bank import Bank
from torch_npu._tuning.dump import read_dump
from torch_npu._tuning.routes import take_route
from torch_npu._tuning.tuner import tune

forget_routes = torch.ops.npu_tuning.forget_choices


def main(only: str) -> None:
    print_header("Model", "Routes", "Tuning, s", "Error", "Untuned, ms", "Tuned, ms", "Speed-up")
    for name in NETWORKS:
        if only in name:
            with tempfile.TemporaryDirectory() as folder:
                _compare(name, Path(folder))
    forget_routes()


@torch.no_grad()
def _compare(name: str, folder: Path) -> None:
    model, x = load(name)
    torch.npu.set_aoe(folder / "dumps")
    model(x)
    set_observer("aoe", None)

    bank, started = Bank(folder), time.perf_counter()
    calls = list(filter(None, map(read_dump, (folder / "dumps").iterdir())))
    for call in calls:
        bank.store(call, tune(call).winner)
    seconds, routes = time.perf_counter() - started, bank.load()

    def run(tuned: bool) -> torch.Tensor:
        forget_routes()
        for call, route in routes.items() if tuned else ():
            take_route(call, route)
        return model(x)

    times = medians({"untuned": lambda: run(False), "tuned": lambda: run(True)})
    print_row(
        name,
        f"{len(routes)} of {len(calls)}",
        f"{seconds:.0f}",
        f"{relative_error(run(True), run(False)):.0e}",
        *(f"{1000 * time:.1f}" for time in times.values()),
        f"{times['untuned'] / times['tuned']:.2f}",
    )
