"""The CUDA backing against native CUDA

A backward pass through cuda tensors is impossible once npu is on, so the peers are timed in one
process and npu in another. Each figure is printed beside its target.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import click
import torch

from benchmarks._timing import print_header, print_row

#: Seconds for each variant, by section, name and pass.
Times = dict[tuple[str, str, str], dict[str, float]]

#: For each section: what it measures, the least speed-up of a row, and of their geometric mean.
SECTIONS = {
    "large": ("large input", 0.97, 1.2),
    "decode": ("decode-sized input", 1.0, None),
    "library": ("library operator", 1.0, 1.3),
    "attention": ("causal", 0.95, None),
    "step": ("training step", 1 / 1.03, None),
    "fused step": ("training step with fused operators", 1.15, None),
}


class Figure(NamedTuple):
    work: str
    against: str
    value: float
    target: float


def figures(ours: Times, peers: Times) -> Iterator[Figure]:
    for wanted, (title, least, least_mean) in SECTIONS.items():
        speedups = []
        for key in (key for key in ours if key[0] == wanted):
            _, name, label = key
            work, time = f"{name}: {title}, {label}", ours[key]["npu"]
            peer, peer_time = min(peers[key].items(), key=lambda item: item[1])
            speedups.append(peer_time / time)
            against = f"{peer}: {1000 * peer_time:.3g} ms to our {1000 * time:.3g}"
            yield Figure(work, against, speedups[-1], least)
            if wanted == "large" and label == "forward":
                share = 0.7 if name.endswith("one image") else 0.85
                yield Figure(work, "copy bandwidth", ours[key]["copy"] / time, share)
        if speedups and least_mean:
            mean = statistics.geometric_mean(speedups)
            yield Figure(f"geometric mean: {title}", "fastest peers", mean, least_mean)


def _measure(device: str, backing: str, options: list[str]) -> Times:
    with tempfile.NamedTemporaryFile("r") as output:
        subprocess.run(
            [sys.executable, "-m", "benchmarks._gpu_worker", device, output.name, *options],
            env={**os.environ, "TORCH_NPU_BACKING": backing},
            cwd=Path(__file__).parent.parent,
            check=True,
        )
        return {tuple(key): times for *key, times in json.load(output)}


def compare(only: str, rehearse: bool) -> list[Figure]:
    native, options = "cpu" if rehearse else "cuda", ["-k", only, *["--tiny"] * rehearse]
    peers = _measure(native, "off", options)
    results = list(figures(_measure("npu", native, options), peers))
    print("A rehearsal: these figures mean nothing." if rehearse else torch.cuda.get_device_name())
    print()
    print_header("Work", "Against", "Speed ratio", "Target", "Met")
    for work, against, value, target in results:
        print_row(
            work, against, f"{value:.2f}", f"{target:.2f}", "yes" if value >= target else "NO"
        )
    return results


def main(only: str) -> None:
    if torch.cuda.device_count():
        compare(only, rehearse=False)
    else:
        print("Skipped: this machine has no NVIDIA GPU.")


@click.command()
@click.option("-k", "only", default="", help="Run only the rows whose name contains this.")
@click.option("--rehearse", is_flag=True, help="Try the harness, with tiny sizes on the CPU.")
def command(only: str, rehearse: bool) -> None:
    """Time the CUDA backing against native CUDA, and fail if a figure misses its target."""
    if not (rehearse or torch.cuda.device_count()):
        raise click.ClickException("this machine has no NVIDIA GPU. --rehearse needs none.")
    results = compare(only, rehearse)
    if not results:
        raise click.ClickException(f"no row's name contains {only!r}")
    missed = sum(figure.value < figure.target for figure in results)
    if missed and not rehearse:
        raise click.ClickException(f"{missed} of {len(results)} figures missed their targets")


if __name__ == "__main__":
    command()
