"""Importing this tells Dynamo about npu: its runtime, its queries and upstream's backend names."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch._dynamo.device_interface import DeviceInterface, register_interface_for_device

from torch_npu import npu
from torch_npu._runtime.torch_versions import TRACES_ANY_CURRENT_STREAM


class NpuInterface(DeviceInterface):
    device = npu.device
    Event = npu.Event
    Stream = npu.Stream

    class Worker(DeviceInterface.Worker):
        set_device = staticmethod(npu.set_device)
        current_device = staticmethod(npu.current_device)
        get_device_properties: Any = staticmethod(npu.get_device_properties)

    current_device = staticmethod(npu.current_device)
    set_device = staticmethod(npu.set_device)
    device_count = staticmethod(npu.device_count)
    is_available = staticmethod(npu.is_available)
    is_bf16_supported = staticmethod(npu.is_bf16_supported)
    memory_allocated = staticmethod(npu.memory_allocated)
    synchronize = staticmethod(npu.synchronize)
    current_stream = staticmethod(npu.current_stream)
    set_stream = staticmethod(npu.set_stream)
    stream = staticmethod(npu.stream)

    @staticmethod
    def get_raw_stream(device_idx: int) -> int:
        return npu.current_stream(device_idx).npu_stream

    @staticmethod
    def exchange_device(device: int) -> int:
        previous = npu.current_device()
        npu.set_device(device)
        return previous

    maybe_exchange_device = exchange_device


def _register() -> None:
    for name in ("npu", *(f"npu:{index}" for index in range(npu.device_count()))):
        register_interface_for_device(name, NpuInterface)
    for query in (
        npu.get_amp_supported_dtype,
        npu.get_device_capability,
        npu.get_device_properties,
    ):
        torch._dynamo.assume_constant_result(query)
    if TRACES_ANY_CURRENT_STREAM:
        torch._dynamo.substitute_in_graph(npu.current_stream)(_current_stream)
    else:
        torch._dynamo.allow_in_graph(npu.current_stream)
    torch._dynamo.register_backend(_inductor_backend("default"), name="npu")
    torch._dynamo.register_backend(_inductor_backend("reduce-overhead"), name="npugraphs")
    torch._dynamo.register_backend(_npugraph_ex, name="npugraph_ex")


def _current_stream(device: Any = None) -> Any:
    # Dynamo's own handler takes no None.
    current = torch.accelerator.current_stream
    return current() if device is None else current(device)


def _npugraph_ex(graph: torch.fx.GraphModule, inputs: Sequence[Any], **keywords: Any) -> Any:
    from torch_npu._compile.air.backend import npugraph_ex_backend  # it imports Inductor

    return npugraph_ex_backend()(graph, inputs, **keywords)


def _inductor_backend(usual_mode: str) -> Callable[..., Any]:
    def backend(
        graph: torch.fx.GraphModule,
        inputs: Sequence[Any],
        mode: str = usual_mode,
        options: dict[str, Any] | None = None,
    ) -> Any:
        settings = {**torch._inductor.list_mode_options(mode), **(options or {})}
        return torch._inductor.compile(graph, list(inputs), settings)

    return backend


_register()
