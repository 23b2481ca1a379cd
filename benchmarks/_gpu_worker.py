"""Times one side of the GPU benchmark: npu, or the peers on the native device."""

import dataclasses
import itertools
import json
import warnings
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TextIO

import click
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from benchmarks import _gpu_cases as cases
from benchmarks._timing import medians
from benchmarks.kernels import _copy, _Pass
from torch_npu._ops import OPERATORS
from torch_npu._ops._core.declaration import Arguments, Operator, parameters_of
from torch_npu._ops._core.samples import Make

Variants = dict[str, Callable[[], object]]
#: A section of the report, a row's name, its pass, and what to time for it.
Row = tuple[str, str, str, Variants]

PASSES = {"forward": False, "both": True}


@dataclasses.dataclass
class Side:
    device: str
    tiny: bool
    only: str

    def __post_init__(self) -> None:
        self.is_ours = self.device == "npu"
        self.sizes = cases.TINY if self.tiny else cases.LARGE
        self.liger = cases.liger_peers() if self.device == "cuda" else {}

    def time(self, variants: Variants) -> dict[str, float]:
        """Seconds a call, over a run of calls, so that the host's share counts as in a model."""
        rounds, calls = (1, 1) if self.tiny else (9, 20)

        def run_of(call: Callable[[], object]) -> Callable[[], None]:
            def run() -> None:
                for _ in range(calls):
                    call()
                torch.get_device_module(self.device).synchronize()

            return run

        times = medians({name: run_of(call) for name, call in variants.items()}, rounds)
        return {name: seconds / calls for name, seconds in times.items()}

    def rows(self) -> Iterator[Row]:
        return itertools.chain(self._operators(), self._attention(), self._models())

    def _operators(self) -> Iterator[Row]:
        for section, source, sizes in [
            ("large", cases.fused_operators, self.sizes),
            ("large", cases.group_norms, self.sizes),
            ("decode", cases.fused_operators, cases.TINY if self.tiny else cases.DECODE),
            ("library", cases.library_operators, self.sizes),
        ]:
            make = Make(torch.bfloat16)
            for name, build in source(make, sizes):
                if self.only not in name:
                    continue
                op = OPERATORS[name.partition(",")[0]]
                make.requires_grad = bool(op.differentiable) and section != "decode"
                sample = build()
                arguments = op.bind(sample.args, sample.kwargs)
                torch.compiler.reset()
                for label in PASSES if make.requires_grad else ["forward"]:
                    yield section, name, label, self._variants(op, arguments, label, section)

    def _variants(self, op: Operator, arguments: Arguments, label: str, section: str) -> Variants:
        def timed(function: Callable[..., Any], names: tuple[str, ...]) -> _Pass:
            moved = _copy({name: arguments[name] for name in names}, self.device)
            moved |= {name: arguments[name] for name in op.any_device if name in names}
            return _Pass(op, function, moved, PASSES[label])

        if self.is_ours:
            ours = timed(op.overload, op.argument_names)
            # A written argument counts twice, as it is both an argument and a result.
            shape = (2, ours.bytes_moved // 32 * 16)
            source, target = torch.randint(99, shape, dtype=torch.uint8, device=self.device)
            return {"npu": ours, "copy": lambda: target.copy_(source)}
        peers = {}
        backend = "eager" if self.tiny else "inductor"
        reference = op if op.call else op.reference  # which would take one object
        for index, peer in enumerate((reference, *op.peers, *cases.GPU_PEERS.get(op.name, ()))):
            names = op.argument_names if peer is op else parameters_of(peer)
            peers[f"eager {index}"] = peer, names
            if section != "decode":
                compiled = torch.compile(peer, dynamic=False, backend=backend)
                peers[f"compiled {index}"] = compiled, names
        if section != "decode" and (liger := self.liger.get(op.name)):
            peers["Liger"] = liger, parameters_of(liger)
        return _those_that_run(op.name, peers, lambda peer: timed(*peers[peer]))

    def _attention(self) -> Iterator[Row]:
        if self.only not in "npu_fusion_attention":
            return
        for label, backward in PASSES.items():
            run = cases.attention(self.sizes, self.device, backward)
            variants = {"npu": run} if self.is_ours else _on_each_back_end(run)
            yield "attention", "npu_fusion_attention", label, variants

    def _models(self) -> Iterator[Row]:
        for section, name, prepare, options in [
            ("step", "Llama", cases.llama_step, {}),
            ("step", "ResNet-50", cases.resnet_step, {}),
            ("fused step", "Llama", cases.llama_step, {"fused": self.is_ours}),
        ]:
            if self.only in name:
                step = prepare(self.sizes, self.device, **options)
                yield section, name, "both", {"npu" if self.is_ours else "eager": step}


def _on_each_back_end(run: Callable[[], object]) -> Variants:
    def pinned(name: str) -> Callable[[], object]:
        return sdpa_kernel(getattr(SDPBackend, f"{name.upper()}_ATTENTION"))(run)

    return _those_that_run("attention", ("cudnn", "flash", "efficient"), pinned)


def _those_that_run(
    work: str, peers: Iterable[str], prepare: Callable[[str], Callable[[], object]]
) -> Variants:
    """A peer may have no kernel for this device or dtype. It is named, and left out."""
    variants = {}
    for name in peers:
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                run = prepare(name)
                run()
        except RuntimeError as error:
            reason = str(error).partition("\n")[0]
            click.echo(f"Left out of {work}: {name}, which failed with: {reason}", err=True)
        else:
            variants[name] = run
    return variants


@click.command()
@click.argument("device")
@click.argument("output", type=click.File("w"))
@click.option("-k", "only", default="")
@click.option("--tiny", is_flag=True)
def main(device: str, output: TextIO, only: str, tiny: bool) -> None:
    torch.manual_seed(0)
    side = Side(device, tiny, only)
    json.dump([(*key, side.time(variants)) for *key, variants in side.rows()], output)


if __name__ == "__main__":
    main()
