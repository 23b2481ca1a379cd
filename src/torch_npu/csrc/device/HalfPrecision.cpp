#include "HalfPrecision.h"

#include "Backing.h"
#include "Policy.h"

namespace npu {
namespace {

// Converting a matrix costs about as much as multiplying it by a few rows. PyTorch has a good
// half-precision kernel for rows times a transposed matrix, which is what `linear` asks for, and
// it stays ahead for longer once the converted matrix would fall out of the CPU's cache.
bool product_is_faster_in_float(const at::Tensor& left, const at::Tensor& right) {
  if (left.dim() < 2 || right.dim() < 2) {
    return false; // the kernel reports it
  }
  const int64_t few_rows = right.numel() > (2 << 20) ? 12 : 3;
  return left.size(-2) > few_rows || right.stride(-2) != 1;
}

} // namespace

bool is_slow_in(at::ScalarType dtype) {
  return (dtype == at::kHalf && config.slow_half) ||
      (dtype == at::kBFloat16 && config.slow_bfloat16);
}

HalfRoute::HalfRoute(const c10::OperatorName& name) {
  if (has_trait(name, "slow_product")) {
    kind_ = Kind::kProduct;
  } else if (has_trait(name, "slow_convolution")) {
    kind_ = Kind::kConvolution;
  } else if (has_trait(name, "slow_attention")) {
    kind_ = Kind::kAttention;
  }
}

bool HalfRoute::try_in_float(const c10::OperatorHandle& op, torch::jit::Stack& stack, bool always)
    const {
  const auto& schema = op.schema().arguments();
  const size_t first = stack.size() - schema.size();
  const at::ScalarType dtype = stack[first].toTensor().scalar_type();
  if (!always && !is_slow_in(dtype)) {
    return false;
  }

  c10::SmallVector<size_t, 8> halves;
  c10::SmallVector<const at::Tensor*, 8> inputs;
  at::Tensor destination;
  for (size_t i = 0; i < schema.size(); ++i) {
    if (!stack[first + i].isTensor() || !stack[first + i].toTensor().defined()) {
      continue;
    }
    const at::Tensor& tensor = stack[first + i].toTensor();
    if (tensor.scalar_type() == dtype) {
      halves.push_back(first + i);
    } else if (kind_ != Kind::kAttention) { // whose statistics and mask may be float32
      return false; // the kernel reports the mismatch
    }
    if (schema[i].alias_info()) {
      destination = tensor;
    }
    if (!schema[i].is_out()) {
      inputs.push_back(&tensor);
    }
  }
  if (!always && kind_ == Kind::kProduct &&
      !product_is_faster_in_float(*inputs.end()[-2], *inputs.back())) {
    return false;
  }

  for (const size_t i : halves) {
    stack[i] = stack[i].toTensor().to(at::kFloat);
  }
  op.redispatchBoxed(c10::DispatchKeySet(c10::DispatchKey::CPU), &stack);

  if (destination.defined()) {
    const at::Tensor& result = stack[first].toTensor();
    stack[first] = destination.resize_(result.sizes()).copy_(result);
    return true;
  }
  const auto& returns = op.schema().returns();
  for (size_t i = 0; i < returns.size(); ++i) {
    const at::Tensor& result = stack[first + i].toTensor();
    if (result.defined() && returns[i].name() != "logsumexp") {
      stack[first + i] = result.to(dtype);
    }
  }
  return true;
}

} // namespace npu
