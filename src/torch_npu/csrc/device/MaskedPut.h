// For `x[mask] = 1.0`, PyTorch hands a GPU the value on the host, and then only fills. An npu gets
// it on the device, and for that the GPU's kernel would count the mask, which waits.
#pragma once

#include <ATen/core/stack.h>

namespace npu {

// Runs such a call of `_index_put_impl_` on backing tensors. Returns false for any other call.
bool put_by_mask(torch::jit::Stack& stack);

} // namespace npu
