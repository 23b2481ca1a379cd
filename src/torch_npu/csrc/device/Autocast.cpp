#include "Autocast.h"

#include <ATen/core/dispatch/Dispatcher.h>
#include <torch/library.h>

#include "Relabel.h"

namespace at::autocast {
// From ATen/autocast_mode.h, which includes every ATen operator and doubles the time to compile.
TORCH_API ScalarType get_autocast_dtype(DeviceType device_type);
TORCH_API Tensor cached_cast(ScalarType to_type, const Tensor& arg, DeviceType device_type);
} // namespace at::autocast

namespace npu {
namespace autocast {
namespace {

constexpr auto kKey = c10::DispatchKey::AutocastPrivateUse1;
using Policy = void(const c10::FunctionSchema&, c10::IValue* arguments);

bool is_eligible(const c10::IValue& value) {
  return value.isTensor() && on_npu(value.toTensor()) && value.toTensor().is_floating_point() &&
      value.toTensor().scalar_type() != at::kDouble;
}

void cast_all(at::ScalarType dtype, const c10::FunctionSchema& schema, c10::IValue* arguments) {
  for (size_t i = 0; i < schema.arguments().size(); ++i) {
    c10::IValue& value = arguments[i];
    if (value.isTensor()) {
      value = at::autocast::cached_cast(dtype, value.toTensor(), kNpu);
    } else if (value.isTensorList()) {
      std::vector<at::Tensor> tensors = value.toTensorVector();
      for (at::Tensor& tensor : tensors) {
        tensor = at::autocast::cached_cast(dtype, tensor, kNpu);
      }
      value = tensors;
    }
  }
}

void to_lower_precision(const c10::FunctionSchema& schema, c10::IValue* arguments) {
  cast_all(at::autocast::get_autocast_dtype(kNpu), schema, arguments);
}

void to_float32(const c10::FunctionSchema& schema, c10::IValue* arguments) {
  cast_all(at::kFloat, schema, arguments);
}

void ask_for_float32(const c10::FunctionSchema& schema, c10::IValue* arguments) {
  c10::IValue& dtype = arguments[schema.argumentIndexWithName("dtype").value()];
  if (dtype.isNone() && is_eligible(arguments[0])) {
    dtype = at::kFloat;
  }
}

void to_widest(const c10::FunctionSchema& schema, c10::IValue* arguments) {
  at::ScalarType widest = at::autocast::get_autocast_dtype(kNpu);
  for (size_t i = 0; i < schema.arguments().size(); ++i) {
    if (is_eligible(arguments[i])) {
      widest = c10::promoteTypes(widest, arguments[i].toTensor().scalar_type());
    }
  }
  cast_all(widest, schema, arguments);
}

template <Policy* policy>
void cast_and_call(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  const c10::impl::ExcludeDispatchKeyGuard no_autocast(kKey);
  policy(op.schema(), stack->data() + stack->size() - op.schema().arguments().size());
  op.callBoxed(stack);
}

template <Policy* policy>
void add(torch::Library& aten, const std::vector<std::string>& names) {
  for (const std::string& name : names) {
    aten.impl(name.c_str(), torch::CppFunction::makeFromBoxedFunction<&cast_and_call<policy>>());
  }
}

} // namespace
} // namespace autocast

void register_autocast(
    const std::vector<std::string>& lower_precision,
    const std::vector<std::string>& float32,
    const std::vector<std::string>& float32_result,
    const std::vector<std::string>& widest) {
  static auto& all = *new torch::Library(torch::Library::IMPL, "_", autocast::kKey, __FILE__, 0);
  static auto& aten = *new torch::Library(torch::Library::IMPL, "aten", autocast::kKey, __FILE__, 0);
  all.fallback(torch::CppFunction::makeFallthrough());
  autocast::add<autocast::to_lower_precision>(aten, lower_precision);
  autocast::add<autocast::to_float32>(aten, float32);
  autocast::add<autocast::ask_for_float32>(aten, float32_result);
  autocast::add<autocast::to_widest>(aten, widest);
}

} // namespace npu
