#include "Widening.h"

#include <string_view>
#include <unordered_map>

namespace npu {
namespace {

using at::Tensor;
using Kind = Widening::Kind;

constexpr std::string_view kNoKernel = "not implemented for '";

// What no error would tell us to widen.
const std::unordered_map<std::string_view, unsigned> kAlwaysWidened = {
    // In half precision, the CPU rounds coordinates or running sums. A chip keeps them in float32.
    {"aten::grid_sampler_2d", Kind::kHalves},
    {"aten::grid_sampler_2d_backward", Kind::kHalves},
    {"aten::grid_sampler_3d", Kind::kHalves},
    {"aten::grid_sampler_3d_backward", Kind::kHalves},
    {"aten::binary_cross_entropy_with_logits", Kind::kHalves},
    {"aten::native_layer_norm_backward", Kind::kHalves},
    {"aten::slow_conv_transpose2d", Kind::kHalves},
    {"aten::upsample_linear1d", Kind::kHalves},
    {"aten::upsample_linear1d_backward", Kind::kHalves},
    {"aten::upsample_trilinear3d", Kind::kHalves},
    {"aten::upsample_trilinear3d_backward", Kind::kHalves},
    // These refuse halves in words of their own.
    {"aten::_add_relu", Kind::kHalves},
    {"aten::_add_relu_", Kind::kHalves},
    {"aten::linalg_inv_ex", Kind::kHalves},
    // Most operators are right to refuse integers and mixed dtypes. On a chip, these do not.
    {"aten::addmv", Kind::kMixed},
    {"aten::hardsigmoid", Kind::kIntegers},
    {"aten::hardsigmoid_", Kind::kIntegers},
    {"aten::histc", Kind::kIntegers},
    {"aten::normal_", Kind::kIntegers},
};

bool mentions(const c10::Error& error, std::string_view text) {
  return error.msg().find(text) != std::string::npos;
}

Kind asked_for_by(const c10::Error& error) {
  if (mentions(error, "not implemented for 'Half'") ||
      mentions(error, "not implemented for 'BFloat16'")) {
    return Kind::kHalves;
  }
  for (const char* int64 : {"Long", "long", "int64"}) {
    if (mentions(error, int64)) {
      return Kind::kIndices;
    }
  }
  return Kind::kNothing;
}

bool is_half(at::ScalarType dtype) {
  return dtype == at::kHalf || dtype == at::kBFloat16;
}

at::ScalarType wider(at::ScalarType dtype, const c10::Argument& argument, unsigned kinds) {
  const std::string& name = argument.name();
  if ((kinds & Kind::kHalves) && is_half(dtype)) {
    return at::kFloat;
  }
  if ((kinds & Kind::kIndices) && dtype == at::kInt &&
      (name == "index" || name == "indices" || name == "target")) {
    return at::kLong;
  }
  if ((kinds & Kind::kIntegers) && c10::isIntegralType(dtype, true)) {
    return at::kDouble;
  }
  return dtype;
}

// Returns false, having done nothing, if no argument is of these kinds.
bool run_widened(
    unsigned kinds,
    const c10::OperatorHandle& op,
    torch::jit::Stack& stack,
    c10::function_ref<void()> kernel) {
  struct Copy {
    Tensor narrow;
    Tensor wide;
    bool written;
  };
  const auto& schema = op.schema().arguments();
  const size_t first = stack.size() - schema.size();
  const bool beside_float = std::any_of(stack.begin() + first, stack.end(), [](const auto& value) {
    return value.isTensor() && value.toTensor().defined() && value.toTensor().dtype() == at::kFloat;
  });
  if (kinds == Kind::kMixed && beside_float) {
    kinds = Kind::kHalves;
  }

  c10::SmallVector<Copy, 4> copies;
  for (size_t i = 0; i < schema.size(); ++i) {
    c10::IValue& value = stack[first + i];
    if (!value.isTensor() || !value.toTensor().defined()) {
      continue;
    }
    const Tensor narrow = value.toTensor();
    const at::ScalarType dtype = wider(narrow.scalar_type(), schema[i], kinds);
    if (dtype != narrow.scalar_type()) {
      const bool written = schema[i].alias_info() && schema[i].alias_info()->isWrite();
      copies.push_back({narrow, narrow.to(dtype), written});
      value = copies.back().wide;
    }
  }
  if (copies.empty()) {
    return false;
  }
  kernel();

  for (size_t i = first; i < stack.size(); ++i) {
    if (!stack[i].isTensor() || !stack[i].toTensor().defined()) {
      continue;
    }
    const Tensor result = stack[i].toTensor();
    const auto destination = std::ranges::find_if(
        copies, [&](const Copy& copy) { return copy.written && copy.wide.is_same(result); });
    // Beside float32 parameters, only the first result goes with the half-precision input.
    const bool stays_wide = kinds == Kind::kIndices || (beside_float && i > first) ||
        op.schema().returns()[i - first].alias_info();
    if (destination != copies.end()) {
      stack[i] = destination->narrow;
    } else if (!stays_wide && result.dtype() == copies[0].wide.dtype()) {
      stack[i] = result.to(copies[0].narrow.scalar_type());
    }
  }
  for (const auto& [narrow, wide, written] : copies) {
    if (written) {
      (narrow.sizes() == wide.sizes() ? narrow : narrow.resize_(wide.sizes())).copy_(wide);
    }
  }
  return true;
}

} // namespace

Widening::Widening(const c10::OperatorName& name) {
  if (const auto found = kAlwaysWidened.find(name.name); found != kAlwaysWidened.end()) {
    always_ = found->second;
  }
}

void Widening::run(
    const c10::OperatorHandle& op,
    torch::jit::Stack& stack,
    c10::function_ref<void()> kernel) const {
  if (always_ && run_widened(always_, op, stack, kernel)) {
    return;
  }
  const size_t first = stack.size() - op.schema().arguments().size();
  const c10::SmallVector<c10::IValue, 8> arguments(stack.begin() + first, stack.end());
  try {
    kernel();
  } catch (const c10::Error& error) {
    stack.resize(first);
    stack.insert(stack.end(), arguments.begin(), arguments.end());
    // Through `run`, since a loss may turn down its input first and its targets next.
    const auto again = [&] { run(op, stack, kernel); };
    if (!run_widened(asked_for_by(error), op, stack, again)) {
      throw;
    }
  }
}

void Widening::rethrow_for_npu(const c10::OperatorHandle& op, const c10::Error& error) {
  const size_t start = error.msg().find(kNoKernel);
  TORCH_CHECK_NOT_IMPLEMENTED(
      start == std::string::npos || mentions(error, " on npu"),
      '"', op.operator_name(), "\" ", error.msg().substr(start), " on npu");
  throw;
}

} // namespace npu
