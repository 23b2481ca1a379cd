// The current device, streams and events.
#pragma once

namespace npu {

void register_guard();

// Whether this thread is capturing an NPUGraph.
inline thread_local bool capturing = false;

} // namespace npu
