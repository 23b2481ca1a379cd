// What PyTorch's device-generic code asks of an accelerator.
#pragma once

namespace npu {

void register_hooks();

} // namespace npu
