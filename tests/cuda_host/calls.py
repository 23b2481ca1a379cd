"""What the stub was asked to do."""

import contextlib
import ctypes
import gc
from typing import NamedTuple

stub = ctypes.CDLL("libcuda.so.1")
stub.stub_end_log.restype = ctypes.c_char_p


class Call(NamedTuple):
    #: launch, graph, copy, nccl, wait (the host does), record (an event) or follow (a stream does)
    kind: str
    name: str
    gpu: int
    stream: int
    is_captured: bool


class Cost(NamedTuple):
    launches: int  #: copies within the GPU count too
    waits: int = 0
    uploads: int = 0  #: from pageable memory, which no CUDA graph can hold


class Log(list):
    def of(self, *kinds):
        return [call for call in self if call.kind in kinds]

    def names(self, *kinds):
        return [call.name for call in self.of(*kinds)]

    @property
    def cost(self):
        copies = self.names("copy")
        launches = len(self.of("launch", "graph")) + copies.count("gpu to gpu")
        return Cost(launches, len(self.of("wait")), copies.count("pageable to gpu"))


@contextlib.contextmanager
def logged():
    log = Log()
    gc.disable()  # freeing another test's tensors could record events
    stub.stub_start_log()
    try:
        yield log
    finally:
        gc.enable()
        for line in stub.stub_end_log().decode().splitlines():
            kind, name, gpu, stream, is_captured = line.split("\t")
            log.append(Call(kind, name, int(gpu), int(stream), is_captured == "1"))


def repeated(function, warmups=1):
    """The log of a call that is not the first."""
    for _ in range(warmups):
        function()
    with logged() as log:
        function()
    return log


@contextlib.contextmanager
def busy_gpu():
    """Nothing that the GPU is given finishes."""
    stub.stub_set_busy(True)
    try:
        yield
    finally:
        stub.stub_set_busy(False)
