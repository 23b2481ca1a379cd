// Sends a matrix product on the CPU to the code that is fastest for its shape.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

#include <functional>

namespace npu {

// Written once, before the first npu tensor exists.
struct ProductPolicy {
  // Makes `npu_cpu::matmul` exist, or returns false. Empty where that kernel is not wanted.
  std::function<bool()> load_kernel;
  // For float32: the tallest input of a linear layer that our kernel takes, and of the remaining
  // products the tallest left operand for which oneDNN beats the BLAS.
  int64_t most_linear_rows = 0, most_onednn_rows = 0;
};
inline ProductPolicy product_policy;

// Runs `mm` or `addmm` on its backing arguments and returns true, if PyTorch's kernel is slower.
bool run_product(const c10::OperatorHandle& op, torch::jit::Stack& stack);

} // namespace npu
