#include "Widening.h"

#include <ATen/ops/result_type.h>

#include "Policy.h"

namespace npu {
namespace {

using at::Tensor;
using Kind = Widening::Kind;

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
  // Type promotion may leave the kernel no halves to compute in.
  if (op.hasTag(at::Tag::pointwise) && schema.size() > 1 && !schema[1].is_out() &&
      stack[first].isTensor() && stack[first + 1].isTensor() &&
      !is_half(at::result_type(stack[first].toTensor(), stack[first + 1].toTensor()))) {
    kinds &= ~Kind::kHalves;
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

  // Results take the dtype of the first widened argument that is not an index.
  const auto lead = std::ranges::find_if(
      copies, [](const Copy& copy) { return copy.wide.is_floating_point(); });
  for (size_t i = first; i < stack.size(); ++i) {
    if (!stack[i].isTensor() || !stack[i].toTensor().defined()) {
      continue;
    }
    const Tensor result = stack[i].toTensor();
    const auto destination = std::ranges::find_if(
        copies, [&](const Copy& copy) { return copy.written && copy.wide.is_same(result); });
    // Beside float32 parameters, only the first result goes with the half-precision input.
    const bool stays_wide = lead == copies.end() || (beside_float && i > first) ||
        op.schema().returns()[i - first].alias_info();
    if (destination != copies.end()) {
      stack[i] = destination->narrow;
    } else if (!stays_wide && result.dtype() == lead->wide.dtype()) {
      stack[i] = result.to(lead->narrow.scalar_type());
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

Widening::Widening(const c10::OperatorName& name)
    : from_library_(name.getNamespace() != "aten"),
      kinds_(
          Kind::kHalves * has_trait(name, "halves") | Kind::kIndices * has_trait(name, "indices") |
          Kind::kIntegers * has_trait(name, "integers") | Kind::kMixed * has_trait(name, "mixed")) {}

void Widening::run(
    const c10::OperatorHandle& op,
    torch::jit::Stack& stack,
    c10::function_ref<void()> kernel) const {
  if (!from_library_) {
    return run_widened(kinds_, op, stack, kernel) ? void() : kernel();
  }
  const size_t first = stack.size() - op.schema().arguments().size();
  const c10::SmallVector<c10::IValue, 8> arguments(stack.begin() + first, stack.end());
  try {
    kernel();
  } catch (const c10::Error& error) {
    stack.resize(first);
    stack.insert(stack.end(), arguments.begin(), arguments.end());
    // AT_DISPATCH raises this class for a dtype that it has no case for.
    const bool lacks_dtype = dynamic_cast<const c10::NotImplementedError*>(&error);
    // Through `run`, since a kernel may turn down its input first and its indices next.
    const auto again = [&] { run(op, stack, kernel); };
    if (!run_widened(lacks_dtype ? Kind::kHalves : Kind::kIndices, op, stack, again)) {
      throw;
    }
  }
}

void Widening::rethrow_for_npu(const c10::OperatorHandle& op, const c10::Error& error) {
  const size_t start = error.msg().find("not implemented for '");
  TORCH_CHECK_NOT_IMPLEMENTED(
      start == std::string::npos || error.msg().ends_with(" on npu"),
      '"', op.operator_name(), "\" ", error.msg().substr(start), " on npu");
  throw;
}

} // namespace npu
