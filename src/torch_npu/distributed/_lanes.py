"""Where communication runs. A lane does its jobs in order, as a chip's HCCL stream does."""

import collections
import logging
import queue
import threading
import time
from collections.abc import Callable, Sequence
from concurrent import futures
from datetime import timedelta
from typing import Protocol

import torch
import torch.distributed as dist

from torch_npu._backing import backing
from torch_npu.distributed._agreement import reporting_disagreement

Job = Callable[[], None]
#: Told the error's text, or None on success.
Listener = Callable[[str | None], None]

_POLL_SECONDS = 0.001
_log = logging.getLogger("torch_npu.distributed")


class Transfer(Protocol):
    """A job that has been submitted. `csrc/hccl/backend.cpp` presents it as a c10d Work."""

    def wait(self, timeout: timedelta | None) -> None: ...
    def is_completed(self) -> bool: ...
    def has_failed(self) -> bool: ...
    def when_done(self, listener: Listener) -> None: ...


def _timed_out(timeout: timedelta | None) -> Exception:
    return dist.DistBackendError(f"hccl: timed out after waiting for {timeout}")


class HostTransfer:
    def __init__(self) -> None:
        self._future: futures.Future[None] = futures.Future()
        self._earlier: list[HostTransfer] = []
        self._is_heard = False

    def run(self, job: Job, failures: list["HostTransfer"]) -> None:
        """`failures` are the lane's that nobody has heard of. Waiting for this covers them too."""
        failures[:] = self._earlier = [failure for failure in failures if not failure._is_heard]
        try:
            job()
        except Exception as error:
            # The program may end without any wait, and then this is the only trace.
            _log.warning("an asynchronous hccl call failed: %s", error)
            self._earlier = []  # its own error comes first, and they are left to the next wait
            failures.append(self)
            self._future.set_exception(error)
        else:
            self._future.set_result(None)

    @reporting_disagreement()
    def wait(self, timeout: timedelta | None) -> None:
        try:
            error = self._future.exception(timeout.total_seconds() if timeout else None)
        except futures.TimeoutError:
            raise _timed_out(timeout) from None
        self._is_heard = True
        if error := error or _unheard_error(self._earlier):
            raise error

    def is_completed(self) -> bool:
        return self._future.done()

    def has_failed(self) -> bool:
        return self._future.done() and self._future.exception() is not None

    def when_done(self, listener: Listener) -> None:
        def report(future: futures.Future[None]) -> None:
            error = future.exception() or _unheard_error(self._earlier)
            listener(None if error is None else str(error))

        self._is_heard = True
        self._future.add_done_callback(report)


def _unheard_error(failures: Sequence[HostTransfer]) -> Exception | None:
    """The first one's error. All count as heard from now on, so that the group stays usable."""
    unheard = [failure for failure in failures if not failure._is_heard]
    for failure in unheard:
        failure._is_heard = True
    if not unheard:
        return None
    cause = unheard[0]._future.exception()
    return dist.DistBackendError(f"an earlier asynchronous hccl call failed: {cause}")


class Together:
    """Several transfers as one. With none, it stands for a job that has already run."""

    def __init__(self, parts: Sequence[Transfer] = ()) -> None:
        self._parts = parts

    def wait(self, timeout: timedelta | None) -> None:
        for part in self._parts:
            part.wait(timeout)

    def is_completed(self) -> bool:
        return all(part.is_completed() for part in self._parts)

    def has_failed(self) -> bool:
        return any(part.has_failed() for part in self._parts)

    def when_done(self, listener: Listener) -> None:
        if not self._parts:
            return listener(None)
        # By halves, so that the listeners nest only as deep as the logarithm of the count.
        first, second = self._parts[: len(self._parts) // 2], self._parts[len(self._parts) // 2 :]
        if not first:
            return second[0].when_done(listener)
        Together(first).when_done(
            lambda error: listener(error) if error else Together(second).when_done(listener)
        )


class ThreadLane:
    """A thread of its own, started by the first job that the caller does not wait for."""

    def __init__(self) -> None:
        self._jobs: queue.Queue[tuple[HostTransfer, Job] | None] = queue.Queue()
        # A daemon: a rank that fails with a receive outstanding must still be able to exit.
        self._thread = threading.Thread(target=self._serve, name="hccl", daemon=True)
        self._submitting = threading.Lock()
        self._failures: list[HostTransfer] = []

    def submit(self, job: Job, blocking: bool) -> Transfer:
        transfer = HostTransfer()
        if threading.current_thread() is self._thread:
            # From a future's callback, as in DDP's PowerSGD hook, which would wait on itself.
            transfer.run(job, self._failures)
            return transfer
        with self._submitting:
            if blocking:
                self._jobs.join()
                with reporting_disagreement():
                    job()  # even after a failure, since the other ranks may have heard of theirs
                self.drain()
                return Together()
            if self._thread.ident is None:
                self._thread.start()
            self._jobs.put((transfer, job))
        return transfer

    @reporting_disagreement()
    def drain(self) -> None:
        if threading.current_thread() is not self._thread:
            self._jobs.join()
            if error := _unheard_error(self._failures):
                raise error

    def close(self, grace: float) -> None:
        """End the thread after its jobs, waiting at most `grace` seconds for that."""
        if self._thread.is_alive():
            self._jobs.put(None)
            self._thread.join(grace)

    def _serve(self) -> None:
        while self._serve_one():
            self._jobs.task_done()
        self._jobs.task_done()

    def _serve_one(self) -> bool:
        # A function of its own, so that an idle thread holds no tensors of its last job.
        item = self._jobs.get()
        if item is not None:
            item[0].run(item[1], self._failures)
        return item is not None


class StreamTransfer:
    """It keeps its tensors alive until it has finished, or some stream waits for it.

    `record_stream` would do, but holds their memory for as long as the GPU is behind the host.
    """

    def __init__(self, stream: torch.Stream, tensors: Sequence[torch.Tensor]) -> None:
        self._stream = stream
        self._event = stream.record_event()
        self.held = tensors
        #: Whether every wait blocks the host, as a barrier's does. One with a timeout always does.
        self.holds_host = False

    def wait(self, timeout: timedelta | None) -> None:
        if timeout:
            deadline = time.monotonic() + timeout.total_seconds()
            while not self._event.query():
                if time.monotonic() > deadline:
                    raise _timed_out(timeout)
                time.sleep(_POLL_SECONDS)
        elif self.holds_host:
            self._event.synchronize()
        backing().runtime.current_stream(self._stream.device).wait_event(self._event)
        self.held = ()

    def is_completed(self) -> bool:
        return self._event.query()

    def has_failed(self) -> bool:
        return False  # NCCL's watchdog ends the process instead

    def when_done(self, listener: Listener) -> None:
        # A future records its events on the current stream, and its consumers wait for those.
        with backing().runtime.stream(self._stream):
            listener(None)


class StreamLane:
    """A GPU stream. Its jobs only enqueue kernels, so the host never waits."""

    def __init__(self, device: torch.device) -> None:
        self._stream = backing().runtime.Stream(device)
        self._holding: collections.deque[StreamTransfer] = collections.deque()

    def submit(self, job: Job, tensors: Sequence[torch.Tensor]) -> StreamTransfer:
        while self._holding and (not self._holding[0].held or self._holding[0].is_completed()):
            self._holding.popleft().held = ()
        self._stream.wait_stream(backing().runtime.current_stream(self._stream.device))
        with backing().runtime.stream(self._stream):
            job()
        self._holding.append(transfer := StreamTransfer(self._stream, tensors))
        return transfer
