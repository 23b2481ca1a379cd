#include "Products.h"

#include <atomic>

#include "HalfPrecision.h"

namespace npu {
namespace {

using at::Tensor;

// A smaller weight stays in the cache, and is not worth compiling a kernel for.
constexpr int64_t kLeastWeights = 1 << 15;
// oneDNN generates code for each new shape, which a smaller product would not repay.
constexpr int64_t kLeastWorkForOneDnn = 1 << 24;

bool is_dense_matrix(const Tensor& tensor, at::ScalarType dtype) {
  return tensor.defined() && tensor.dim() == 2 && tensor.scalar_type() == dtype &&
      tensor.numel() > 0 && (tensor.stride(0) == 1 || tensor.stride(1) == 1);
}

// The tallest left operand for which the libraries spend longer on rearranging the right one than
// they gain by it. A linear layer's weight, whose columns lie in memory, costs them the most.
int64_t most_rows_for_our_kernel(const Tensor& right) {
  const bool is_linear = right.stride(1) != 1;
  if (right.scalar_type() == at::kFloat) {
    return is_linear ? product_policy.most_linear_rows : 8;
  }
  return !is_slow_in(right.scalar_type()) ? 8 : is_linear ? 384 : 16;
}

bool has_our_kernel() {
  // No lock: loading takes the GIL, which a waiting thread may hold. Loading twice is harmless.
  static std::atomic<int> found{-1};
  if (found < 0) {
    found = product_policy.load_kernel && product_policy.load_kernel();
  }
  return found;
}

c10::OperatorHandle operator_named(const char* name) {
  return c10::Dispatcher::singleton().findSchemaOrThrow(name, "");
}

} // namespace

bool run_product(const c10::OperatorHandle& op, torch::jit::Stack& stack) {
  const auto arguments = torch::jit::last(stack, op.schema().arguments().size());
  const bool adds = arguments.size() > 2;
  const Tensor left = arguments[adds].toTensor(), right = arguments[adds + 1].toTensor();
  const at::ScalarType dtype = left.scalar_type();
  if ((dtype != at::kFloat && dtype != at::kHalf && dtype != at::kBFloat16) ||
      !is_dense_matrix(left, dtype) || !is_dense_matrix(right, dtype) ||
      left.size(1) != right.size(0) || right.numel() < kLeastWeights) {
    return false;
  }
  c10::IValue bias;
  if (adds) {
    const Tensor& self = arguments[0].toTensor();
    if (self.sizes() != at::IntArrayRef{right.size(1)} || self.scalar_type() != dtype ||
        !arguments[3].toScalar().equal(1) || !arguments[4].toScalar().equal(1)) {
      return false;
    }
    bias = self.contiguous();
  }

  if (left.stride(1) == 1 && left.size(0) <= most_rows_for_our_kernel(right) && has_our_kernel()) {
    static const auto kernel = operator_named("npu_cpu::matmul");
    torch::jit::drop(stack, arguments.size());
    torch::jit::push(stack, left, right, bias);
    kernel.callBoxed(stack);
    return true;
  }
  if (dtype == at::kFloat && left.size(0) <= product_policy.most_onednn_rows &&
      at::globalContext().userEnabledMkldnn() && left.size(0) * right.numel() >= kLeastWorkForOneDnn) {
    static const auto kernel = operator_named("mkldnn::_linear_pointwise");
    torch::jit::drop(stack, arguments.size());
    const c10::List<std::optional<at::Scalar>> no_scalars;
    const Tensor weight = right.stride(1) == 1 ? right.contiguous().t() : right.t().contiguous();
    torch::jit::push(stack, left, weight, bias, "none", no_scalars, "");
    kernel.callBoxed(stack);
    return true;
  }
  return false;
}

} // namespace npu
