// Arithmetic and copies of small, contiguous tensors on the CPU backing, of which a decoding step
// has hundreds. Relabelling them and setting up a TensorIterator takes far longer than the loop.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

namespace npu {

// Replaces the npu arguments with the result and returns true, or does nothing. The result is that
// of PyTorch's kernel, to the bit.
using SmallKernel = bool (*)(torch::jit::Stack&);

// Null if the operator has none.
SmallKernel small_kernel_for(const c10::OperatorName& name);

} // namespace npu
