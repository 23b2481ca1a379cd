"""Work that is put off until someone needs it."""

import os
import threading
from collections.abc import Callable

from torch_npu._runtime.untraced import keep_untraced


class Deferred:
    """Steps that run once, in the first thread that asks. Other threads wait until they have."""

    def __init__(self) -> None:
        self.steps: list[Callable[[], object]] = []
        self._running = False
        self._lock = lock = threading.RLock()
        # A child must not inherit a step that is half done.
        os.register_at_fork(
            before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release
        )

    def finish(self) -> None:
        """Run the steps that are left. One that raises is tried again by the next caller."""
        if not self.steps:
            return
        with self._lock:
            if self._running:  # a step is asking
                return
            self._running = True
            try:
                while self.steps:
                    self.steps[0]()
                    del self.steps[0]
            finally:
                self._running = False


keep_untraced(Deferred.finish, with_callees=True)
