// The current device, streams and events.
#pragma once

namespace npu {

void register_guard();

// Whether this thread is capturing an NPUGraph, or runs the backward pass of one that is. The flag
// is an object under this key of PyTorch's thread-local state, which autograd's threads inherit.
constexpr char kCaptureKey[] = "npu capture";
bool is_capturing();

} // namespace npu
