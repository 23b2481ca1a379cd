// On the CPU backing, `_device.py` starts autograd before the device exists, and so with no thread
// for it: programs can go on forking. These mend the two gaps that this leaves.
#pragma once

namespace npu {

// For TorchScript and C++, which may ask for a pass on the device's threads. Python never does.
void start_autograd_threads_if_wanted();

// A child gets a new engine, which PyTorch does not start if the parent's was started. A deeply
// reentrant pass would then use a pool that does not exist.
void keep_autograd_whole_in_forks();

} // namespace npu
