// The current device, streams and events.
#pragma once

namespace npu {

void register_guard();

} // namespace npu
